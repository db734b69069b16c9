//! Adds a host to the text of a policy, and leaves its comments and layout as they are.

use std::io::Write;

use airlock_base::{AbsPath, Context};
use airlock_proxy::HostPattern;
use airlock_sandbox::open_exact_for;
use rustix::fs::OFlags;

use super::yaml::{Node, Value, normal_key};
use super::{PolicyError, yaml};
use crate::Error;

/// The file's bytes with `host` among its domains. The result is read back, and must differ in that alone.
pub fn with_domain(name: &str, bytes: &[u8], host: &HostPattern) -> Result<Vec<u8>, PolicyError> {
    let (text, root) = (yaml::decode(name, bytes)?, yaml::parse(name, bytes)?);
    let mut editor =
        Editor { text: text.chars().collect(), line_end: if text.contains("\r\n") { "\r\n" } else { "\n" } };
    let item = format!("\"{host}\"");
    let edited = editor.add(&root, &item).map(|()| {
        let bom = &bytes[..bytes.len() - text.len()];
        [bom, editor.text.iter().collect::<String>().as_bytes()].concat()
    });
    let is_right = |edited: &Vec<u8>| {
        let (mut domains, rest) = contents(&root);
        domains.push(host.to_string());
        yaml::parse(name, edited).is_ok_and(|new| contents(&new) == (domains, rest))
    };
    edited.filter(is_right).ok_or_else(|| {
        PolicyError::at(
            name,
            format_args!("cannot tell where the host goes; add {item} to network.domains yourself"),
        )
    })
}

/// Writes in place: a file put there by rename would be writable inside until it is protected again.
pub fn save(path: &AbsPath, bytes: &[u8], exists: bool) -> Result<(), Error> {
    // The link may be a session's.
    if path.is_symlink() {
        return Err(PolicyError::at(
            path,
            "this is a symlink, so nothing is saved through it; add the host yourself",
        )
        .into());
    }
    let flags = if exists { OFlags::WRONLY } else { OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL };
    let written = open_exact_for(path, flags)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)));
    Ok(written.context(format_args!("write {path}"))?)
}

fn entry<'a>(map: &'a Node, wanted: &str) -> Option<&'a (Node, Node)> {
    map.entries().ok()?.iter().find(|(key, _)| key.text().is_ok_and(|text| normal_key(text) == wanted))
}

fn is_none(value: &Node) -> bool {
    value.is_unset() || value.text().is_ok_and(|text| text.eq_ignore_ascii_case("none"))
}

/// The domains, and all other values with the keys that lead to them.
fn contents(root: &Node) -> (Vec<String>, Vec<(String, String)>) {
    fn walk(node: &Node, keys: &str, found: &mut (Vec<String>, Vec<(String, String)>)) {
        match &*node.value {
            Value::Map(entries) => {
                let inner = |key: &Node| format!("{keys}/{}", normal_key(key.text().unwrap_or_default()));
                entries.iter().for_each(|(key, value)| walk(value, &inner(key), found));
            }
            Value::List(items) => items.iter().for_each(|item| walk(item, keys, found)),
            Value::Text(text) if !["/network", "/network/domains"].contains(&keys) => {
                found.1.push((keys.to_owned(), text.clone()))
            }
            Value::Text(text) if !is_none(node) => found.0.push(text.clone()),
            Value::Text(_) | Value::Null(_) => {}
        }
    }
    let mut found = Default::default();
    walk(root, "", &mut found);
    found
}

struct Editor {
    text: Vec<char>,
    line_end: &'static str,
}

impl Editor {
    fn add(&mut self, root: &Node, item: &str) -> Option<()> {
        match entry(root, "network") {
            None if root.is_map() => self.add_entry(root, &format!("network: [{item}]")),
            None => self.add_line(self.text.len(), &format!("network: [{item}]")),
            Some((_, network)) if network.is_map() => match entry(network, "domains") {
                Some((key, domains)) => self.add_item(key, domains, item),
                None => self.add_entry(network, &format!("domains: [{item}]")),
            },
            Some((key, domains)) => self.add_item(key, domains, item),
        }
    }

    fn add_entry(&mut self, map: &Node, entry: &str) -> Option<()> {
        let start = map.span.start;
        if self.text.get(start) == Some(&'{') {
            let comma = if map.entries().ok()?.is_empty() { "" } else { ", " };
            return self.replace(start + 1..start + 1, &format!("{entry}{comma}"));
        }
        let first = map.entries().ok()?.first()?.0.span.start;
        match self.before(first)? {
            indent if indent.is_empty() => self.add_line(self.text.len(), entry),
            indent => self.replace(first..first, &format!("{entry}{}{indent}", self.line_end)),
        }
    }

    fn add_item(&mut self, key: &Node, list: &Node, item: &str) -> Option<()> {
        let (start, is_list) = (list.span.start, matches!(*list.value, Value::List(_)));
        match list.list().last() {
            Some(none) if is_list && is_none(none) => self.replace(none.span.clone(), item),
            Some(last) if is_list && self.text.get(start) == Some(&'[') => {
                self.replace(last.span.end..last.span.end, &format!(", {item}"))
            }
            Some(last) if is_list => {
                self.add_line(last.span.end, &format!("{}{item}", self.before(last.span.start)?))
            }
            None if is_list => self.replace(start + 1..start + 1, item),
            _ if list.is_null() && list.raw_text().ok()?.is_empty() || list.span.is_empty() => {
                let colon =
                    key.span.end + self.text.get(key.span.end..)?.iter().position(|letter| *letter == ':')?;
                self.replace(colon + 1..colon + 1, &format!(" [{item}]"))
            }
            _ if is_none(list) => self.replace(list.span.clone(), &format!("[{item}]")),
            _ => self.replace(list.span.clone(), &format!("[{:?}, {item}]", list.text().ok()?)),
        }
    }

    /// What stands on the same line before `place`.
    fn before(&self, place: usize) -> Option<String> {
        Some(self.text.get(..place)?.rsplit(|letter| *letter == '\n').next()?.iter().collect())
    }

    /// Puts a line after the one that `place` is on.
    fn add_line(&mut self, place: usize, line: &str) -> Option<()> {
        let end = self
            .text
            .get(place..)?
            .iter()
            .position(|letter| *letter == '\n')
            .map_or(self.text.len(), |offset| place + offset + 1);
        let closing = if end == 0 || self.text[end - 1] == '\n' { "" } else { self.line_end };
        self.replace(end..end, &format!("{closing}{line}{}", self.line_end))
    }

    fn replace(&mut self, span: std::ops::Range<usize>, new: &str) -> Option<()> {
        self.text.get(span.clone())?;
        self.text.splice(span, new.chars());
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
    fn the_host_joins_every_form_of_network_and_the_rest_stays() {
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
    fn a_list_that_a_tool_shares_is_left_to_the_user() {
        let error = add("network: &hosts [a.test]\ntools: {t: {network: *hosts}}\n").unwrap_err();
        assert!(error.to_string().contains("yourself"));
    }
}
