//! Adds a host to the text of a policy file, and preserves the file's comments and layout.

use std::io::Write;
use std::ops::Range;

use airlock_base::{AbsPath, Context};
use airlock_proxy::HostPattern;
use airlock_sandbox::open_regular_no_symlinks_with;
use rustix::fs::OFlags;

use crate::Error;
use crate::language::PolicyError;
use crate::language::yaml::{self, Node, Value, normalize_key};

/// Returns the file's bytes with `host` added to its domains. The result is parsed again, and is rejected if it
/// differs from the original in anything else.
pub fn with_domain(file_name: &str, bytes: &[u8], host: &HostPattern) -> Result<Vec<u8>, PolicyError> {
    let text = yaml::decode(file_name, bytes)?;
    let root = yaml::parse(file_name, bytes)?;
    let item = format!("\"{host}\"");
    let cannot_edit = || {
        let message = format!("cannot tell where the host goes; add {item} to network.domains yourself");
        PolicyError::at(file_name, message)
    };

    let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut editor = Editor { text: text.chars().collect(), line_ending };
    editor.add_domain(&root, &item).ok_or_else(cannot_edit)?;
    let bom = &bytes[..bytes.len() - text.len()];
    let edited = [bom, String::from_iter(editor.text).as_bytes()].concat();

    let mut expected = Contents::of(&root);
    expected.domains.push(host.to_string());
    match yaml::parse(file_name, &edited) {
        Ok(edited_root) if Contents::of(&edited_root) == expected => Ok(edited),
        _ => Err(cannot_edit()),
    }
}

/// Overwrites the policy file if it `exists`, and creates it otherwise. The file is written in place, because a
/// file that replaced it by rename would be writable in a running session that has no write broker.
pub fn save(path: &AbsPath, bytes: &[u8], exists: bool) -> Result<(), Error> {
    // A session may have created the symlink.
    if path.is_symlink() {
        let message = "this is a symlink, so nothing is saved through it; add the host yourself";
        return Err(PolicyError::at(path, message).into());
    }
    let flags = if exists { OFlags::WRONLY } else { OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL };
    let write = || {
        // A running session's own new policy stays held.
        airlock_held::remove_placeholder(path)?;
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

/// The scalars of a document, without its layout.
#[derive(Default, PartialEq)]
struct Contents {
    domains: Vec<String>,
    /// The key path and the text of each other scalar.
    others: Vec<(String, String)>,
}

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
                self.others.push((key_path.to_owned(), text.clone()));
            }
            Value::Text(text) if !is_empty_or_none(node) => self.domains.push(text.clone()),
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
    fn add_domain(&mut self, root: &Node, item: &str) -> Option<()> {
        match find_entry(root, "network") {
            None if root.is_map() => self.add_entry(root, &format!("network: [{item}]")),
            None => self.add_line_after(self.text.len(), &format!("network: [{item}]")),
            Some((_, network)) if network.is_map() => match find_entry(network, "domains") {
                Some((key, domains)) => self.add_item(key, domains, item),
                None => self.add_entry(network, &format!("domains: [{item}]")),
            },
            Some((key, domains)) => self.add_item(key, domains, item),
        }
    }

    fn add_entry(&mut self, map: &Node, entry: &str) -> Option<()> {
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

    /// Adds `item` to the value of `key`, which may be a list, a single host, `none` or empty.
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

    fn add(text: &str) -> Result<String, PolicyError> {
        with_domain("p.yaml", text.as_bytes(), &"new.test".parse().unwrap())
            .map(|bytes| String::from_utf8(bytes).unwrap())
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
