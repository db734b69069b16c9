//! Adds a grant to the text of a policy file, and preserves the file's comments and layout.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::open_regular_no_symlinks_with;
use rustix::fs::OFlags;
use serde_json::json;

use crate::Error;
use crate::language::PolicyError;
use crate::language::yaml::{self, Node, Value, normalize_key};
use crate::spec::Grant;

/// A list in a policy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Paths,
    /// The list of this name in the `network` section.
    Network(&'static str),
}

const DOMAINS: List = List::Network("domains");

/// The line of `fs` that makes `folder` writable.
pub fn write_rule(folder: &AbsPath, home: &AbsPath) -> String {
    format!("rw:{}", rule_path(folder, &[("~", home)]))
}

/// `path` as a rule spells it: from the first of `folders` that has it, and with its wildcard characters escaped.
fn rule_path(path: &AbsPath, folders: &[(&str, &AbsPath)]) -> String {
    let text = match folders.iter().find(|(_, folder)| path.is_beneath(folder)) {
        Some((prefix, folder)) => format!("{prefix}/{}", path.relative_to(folder).display()),
        None => path.to_string(),
    };
    text.replace('*', "\\*").replace('?', "\\?")
}

/// What to suggest when a change of `path` was refused: the repository that has it, or else its folder. It is never the
/// home folder or a folder above. This call blocks.
pub fn folder_to_grant(path: &AbsPath, home: &AbsPath) -> AbsPath {
    let mut above = path.self_and_ancestors().skip(1).take_while(|folder| !home.is_within(folder)).peekable();
    let parent = above.peek().cloned();
    above.find(|folder| folder.join(".git").exists()).or(parent).unwrap_or_else(|| path.clone())
}

/// Returns the file's bytes with `grant` added. The result is parsed again, and is rejected if it differs from the
/// original in anything else.
pub fn with_grant(
    file_name: &str,
    bytes: &[u8],
    grant: &Grant,
    workspace: &AbsPath,
    home: &AbsPath,
) -> Result<Vec<u8>, PolicyError> {
    let folders = [(".", workspace), ("~", home)];
    let (list, value) = match grant {
        Grant::Host(_) => (DOMAINS, grant.value()),
        Grant::Read(path) => (List::Paths, format!("ro:{}", rule_path(path, &folders))),
        Grant::Write(path) => (List::Paths, format!("rw:{}", rule_path(path, &folders))),
        Grant::LocalPort(_) => (List::Network("local_ports"), grant.value()),
        Grant::Publish(_) => (List::Network("publish"), grant.value()),
    };
    let text = yaml::decode(file_name, bytes)?;
    let root = yaml::parse(file_name, bytes)?;
    // A string of JSON is also one of YAML.
    let item = if matches!(grant, Grant::LocalPort(_)) { value.clone() } else { json!(value).to_string() };
    let cannot_edit = || {
        let key = list.key_path().trim_start_matches('/').replace('/', ".");
        PolicyError::at(file_name, format!("cannot tell where it goes; add {item} to {key} yourself"))
    };

    let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut editor = Editor { text: text.chars().collect(), line_ending };
    editor.add(&root, list, &item).ok_or_else(cannot_edit)?;
    let bom = &bytes[..bytes.len() - text.len()];
    let edited = [bom, String::from_iter(editor.text).as_bytes()].concat();

    let mut expected = Contents::of(&root);
    expected.0.entry(list.key_path()).or_default().push(value);
    match yaml::parse(file_name, &edited) {
        Ok(edited_root) if Contents::of(&edited_root) == expected => Ok(edited),
        _ => Err(cannot_edit()),
    }
}

impl List {
    fn key_path(self) -> String {
        match self {
            Self::Paths => "/fs".to_owned(),
            Self::Network(key) => format!("/network/{key}"),
        }
    }
}

/// Overwrites the policy file if it `exists`, and creates it otherwise. The file is written in place, because a
/// file that replaced it by rename would be writable in a running session that has no write broker.
pub fn save(path: &AbsPath, bytes: &[u8], exists: bool) -> Result<(), Error> {
    // A session may have created the symlink.
    if path.is_symlink() {
        let message = "this is a symlink, so nothing is saved through it; edit the file yourself";
        return Err(PolicyError::at(path, message).into());
    }
    let flags = if exists { OFlags::WRONLY } else { OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL };
    let write = || {
        // A running session's own new policy stays held.
        if airlock_held::replace_if_placeholder(path, bytes)? {
            return Ok(());
        }
        let mut file = open_regular_no_symlinks_with(path, flags)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    };
    Ok(write().context(format_args!("write {path}"))?)
}

fn find_entry<'a>(map: &'a Node, name: &str) -> Option<&'a (Node, Node)> {
    map.entries().ok()?.iter().find(|(key, _)| key.text().is_ok_and(|text| normalize_key(text) == name))
}

fn is_empty_or_none(value: &Node) -> bool {
    value.is_unset() || value.text().is_ok_and(|text| text.eq_ignore_ascii_case("none"))
}

/// The scalars of a document by their key paths, without its layout.
#[derive(Default, PartialEq)]
struct Contents(BTreeMap<String, Vec<String>>);

impl Contents {
    fn of(root: &Node) -> Self {
        let mut contents = Self::default();
        contents.collect(root, "");
        contents
    }

    fn collect(&mut self, node: &Node, key_path: &str) {
        match &*node.value {
            Value::Map(entries) => {
                for (key, value) in entries {
                    self.collect(
                        value,
                        &format!("{key_path}/{}", normalize_key(key.text().unwrap_or_default())),
                    );
                }
            }
            Value::List(items) => items.iter().for_each(|item| self.collect(item, key_path)),
            Value::Text(text) if !["/network", "/network/domains"].contains(&key_path) => {
                self.0.entry(key_path.to_owned()).or_default().push(text.clone());
            }
            Value::Text(text) if !is_empty_or_none(node) => {
                self.0.entry(DOMAINS.key_path()).or_default().push(text.clone());
            }
            Value::Text(_) | Value::Null(_) => {}
        }
    }
}

/// Edits YAML text at character offsets. Each method returns `None` if the text has an unexpected form.
struct Editor {
    text: Vec<char>,
    line_ending: &'static str,
}

impl Editor {
    fn add(&mut self, root: &Node, list: List, item: &str) -> Option<()> {
        let List::Network(key) = list else { return self.add_to_list(root, "fs", item) };
        match find_entry(root, "network") {
            Some((_, network)) if network.is_map() => self.add_to_list(network, key, item),
            _ if list == DOMAINS => self.add_to_list(root, "network", item),
            None => self.add_entry(root, &format!("network: {{{key}: [{item}]}}")),
            Some((name, domains)) => self.move_domains_into_map(name, domains, &format!("{key}: [{item}]")),
        }
    }

    fn add_to_list(&mut self, map: &Node, key: &str, item: &str) -> Option<()> {
        match find_entry(map, key) {
            Some((key, value)) => self.add_item(key, value, item),
            None => self.add_entry(map, &format!("{key}: [{item}]")),
        }
    }

    /// Turns the short form of `network`, which has only `domains`, into a map with `entry`.
    fn move_domains_into_map(&mut self, key: &Node, domains: &Node, entry: &str) -> Option<()> {
        let after_colon = self.find(':', key.span.end)? + 1;
        let Value::List(items) = &*domains.value else {
            let hosts = domains.text().ok().filter(|_| !is_empty_or_none(domains));
            let hosts = hosts.map(|host| format!("domains: [{host:?}], ")).unwrap_or_default();
            let is_blank =
                domains.span.is_empty() || domains.raw_text().ok()?.is_empty() && domains.is_null();
            let end = if is_blank { after_colon } else { domains.span.end };
            return self.replace(after_colon..end, &format!(" {{{hosts}{entry}}}"));
        };
        if self.text.get(domains.span.start) == Some(&'[') {
            let last_item_end = items.last().map_or(domains.span.start, |last| last.span.end);
            self.insert(self.find(']', last_item_end)? + 1, &format!(", {entry}}}"))?;
            return self.insert(domains.span.start, "{domains: ");
        }
        // The items may start in the first column, so each of their lines is indented further.
        let lines = self.find('\n', after_colon)?..items.last()?.span.end;
        let indented = String::from_iter(self.text.get(lines.clone())?).replace('\n', "\n  ");
        self.replace(
            lines,
            &format!("\n  {entry}{}  domains:{}{}", self.line_ending, self.line_ending, &indented[1..]),
        )
    }

    fn add_entry(&mut self, map: &Node, entry: &str) -> Option<()> {
        if !map.is_map() {
            return self.add_line_after(self.text.len(), entry);
        }
        let entries = map.entries().ok()?;
        if self.text.get(map.span.start) == Some(&'{') {
            let comma = if entries.is_empty() { "" } else { ", " };
            return self.insert(map.span.start + 1, &format!("{entry}{comma}"));
        }
        let (first_key, _) = entries.first()?;
        let indent = self.line_prefix(first_key.span.start)?;
        if indent.is_empty() {
            self.add_line_after(self.text.len(), entry)
        } else {
            self.insert(first_key.span.start, &format!("{entry}{}{indent}", self.line_ending))
        }
    }

    /// Adds `item` to the value of `key`, which may be a list, a single value, `none` or empty.
    fn add_item(&mut self, key: &Node, value: &Node, item: &str) -> Option<()> {
        if let Value::List(items) = &*value.value {
            let has_brackets = self.text.get(value.span.start) == Some(&'[');
            return match items.last() {
                None => self.insert(value.span.start + 1, item),
                Some(last) if is_empty_or_none(last) => self.replace(last.span.clone(), item),
                Some(last) if has_brackets => self.insert(last.span.end, &format!(", {item}")),
                Some(last) => {
                    let dash = self.line_prefix(last.span.start)?;
                    self.add_line_after(last.span.end, &format!("{dash}{item}"))
                }
            };
        }
        if (value.is_null() && value.raw_text().ok()?.is_empty()) || value.span.is_empty() {
            let colon = self.find(':', key.span.end)?;
            self.insert(colon + 1, &format!(" [{item}]"))
        } else if is_empty_or_none(value) {
            self.replace(value.span.clone(), &format!("[{item}]"))
        } else {
            self.replace(value.span.clone(), &format!("[{:?}, {item}]", value.text().ok()?))
        }
    }

    /// The offset of the first `target` at or after `start`.
    fn find(&self, target: char, start: usize) -> Option<usize> {
        Some(start + self.text.get(start..)?.iter().position(|character| *character == target)?)
    }

    /// The text between the start of the line and `offset`.
    fn line_prefix(&self, offset: usize) -> Option<String> {
        Some(self.text.get(..offset)?.rsplit(|character| *character == '\n').next()?.iter().collect())
    }

    /// Inserts `line` after the line that contains `offset`.
    fn add_line_after(&mut self, offset: usize, line: &str) -> Option<()> {
        let end = self.find('\n', offset).map_or(self.text.len(), |newline| newline + 1);
        let missing_ending = if end == 0 || self.text[end - 1] == '\n' { "" } else { self.line_ending };
        self.insert(end, &format!("{missing_ending}{line}{}", self.line_ending))
    }

    fn insert(&mut self, offset: usize, text: &str) -> Option<()> {
        self.replace(offset..offset, text)
    }

    fn replace(&mut self, span: Range<usize>, text: &str) -> Option<()> {
        self.text.get(span.clone())?;
        self.text.splice(span, text.chars());
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_grant(text: &str, grant: &Grant) -> Result<String, PolicyError> {
        with_grant(
            "p.yaml",
            text.as_bytes(),
            grant,
            &AbsPath::from_root("/work"),
            &AbsPath::from_root("/home/me"),
        )
        .map(|bytes| String::from_utf8(bytes).unwrap())
    }

    fn add(text: &str) -> Result<String, PolicyError> {
        add_grant(text, &Grant::Host("new.test".parse().unwrap()))
    }

    #[test]
    fn a_port_is_added_to_every_form_of_network() {
        for (before, after) in [
            ("", "network: {@}\n"),
            ("network:\nenv: CI\n", "network: {@}\nenv: CI\n"),
            ("network: none # why\n", "network: {@} # why\n"),
            ("network: a.test\n", "network: {domains: [\"a.test\"], @}\n"),
            ("network: [a.test, b.test ] # x\n", "network: {domains: [a.test, b.test ], @} # x\n"),
            (
                "network: # x\r\n- a.test\r\n- b\r\n",
                "network: # x\r\n  @\r\n  domains:\r\n  - a.test\r\n  - b\r\n",
            ),
            ("network:\n  mode: ask\n", "network:\n  @\n  mode: ask\n"),
            ("network: {local_ports: [1]}", "network: {local_ports: [1, 5432]}"),
        ] {
            let expected = after.replace('@', "local_ports: [5432]");
            assert_eq!(add_grant(before, &Grant::LocalPort(5432)), Ok(expected), "{before:?}");
        }
    }

    #[test]
    fn a_path_is_added_from_the_home_folder_and_without_wildcards() {
        let grant = Grant::Write(AbsPath::from_root("/home/me/a \"b\"*"));
        assert_eq!(
            add_grant("fs:\n  - ro:x\n", &grant).unwrap(),
            "fs:\n  - ro:x\n  - \"rw:~/a \\\"b\\\"\\\\*\"\n"
        );
        let grant = Grant::Read(AbsPath::from_root("/data"));
        assert_eq!(add_grant("env: CI", &grant).unwrap(), "env: CI\nfs: [\"ro:/data\"]\n");
    }

    #[test]
    fn a_host_is_added_to_every_form_of_network_and_nothing_else_changes() {
        for (before, after) in [
            ("", "network: [@]\n"),
            ("# é\nenv: CI", "# é\nenv: CI\nnetwork: [@]\n"),
            ("{env: CI}", "{network: [@], env: CI}"),
            ("network:\nenv: CI\n", "network: [@]\nenv: CI\n"),
            ("network: none # why\n", "network: [@] # why\n"),
            ("network: ''\n", "network: [@]\n"),
            ("network: []\n", "network: [@]\n"),
            ("network: [none]\n", "network: [@]\n"),
            ("\u{feff}# é\nNetwork: a.test\n", "\u{feff}# é\nNetwork: [\"a.test\", @]\n"),
            ("network: ['a.test' ] # x\n", "network: ['a.test' , @] # x\n"),
            ("network:\r\n- a.test # x\r\nenv: CI\r\n", "network:\r\n- a.test # x\r\n- @\r\nenv: CI\r\n"),
            ("network:\n  domains:\n    - a.test", "network:\n  domains:\n    - a.test\n    - @\n"),
            (
                "network:\n  # x\n  local_ports: [1]\n",
                "network:\n  # x\n  domains: [@]\n  local_ports: [1]\n",
            ),
            ("network: {}\n", "network: {domains: [@]}\n"),
        ] {
            assert_eq!(add(before), Ok(after.replace('@', "\"new.test\"")), "{before:?}");
        }
    }

    #[test]
    fn a_list_that_a_tool_shares_by_alias_is_not_edited() {
        let error = add("network: &hosts [a.test]\ntools: {t: {network: *hosts}}\n").unwrap_err();
        assert!(error.to_string().contains("yourself"));
    }
}
