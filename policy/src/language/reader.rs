//! What the parts of one file are read against, and the reading of paths and path rules.

use std::fmt::Display;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, Layer, PathRule, Source};

use super::error::unknown;
use super::yaml::{Node, Value};
use super::{PolicyError, Sourced};
use crate::setting::Setting;

const PREFIXES: [(&str, Access); 5] = [
    ("rw:", Access::ReadWrite),
    ("ro:", Access::ReadOnly),
    ("deny:", Access::Deny),
    ("deny-write:", Access::DenyWrite),
    ("deny-rename:", Access::DenyRename),
];

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub layer: Layer,
    /// How many `base` steps lead to this file.
    pub depth: u8,
    pub setting: &'a Setting,
}

impl Reader<'_> {
    pub fn source(&self, node: &Node) -> Source {
        Source { layer: self.layer, depth: self.depth, place: node.place() }
    }

    /// A single value, read by `parse`.
    pub fn value<T, E: Display>(
        &self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Sourced<T>, PolicyError> {
        Ok(Sourced { value: node.parse(parse)?, source: self.source(node) })
    }

    /// A list, each item read by `parse`.
    pub fn values<T, E: Display>(
        &self,
        list: &Node,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<Sourced<T>>, PolicyError> {
        list.list().iter().map(|item| self.value(item, &parse)).collect()
    }

    /// A path as a policy writes it.
    pub fn path(&self, written: &str) -> Result<AbsPath, String> {
        // Taken literally these would name nothing, and a denial would protect nothing.
        if written.contains('*') || written.starts_with(['$', '"', '\'', '{']) {
            return Err(format!(
                "{written}: a path takes no wildcard, variable or inner quotes; name the file or folder itself, with ~ for your home"
            ));
        }
        self.setting.path(Path::new(written), &self.setting.workspace)
    }

    pub fn path_rules(&self, list: &Node) -> Result<Vec<PathRule>, PolicyError> {
        let mut rules = Vec::new();
        for item in list.list() {
            // To YAML, `deny: ~/x` with a space is a map.
            if let Value::Map(_) = *item.value {
                for (prefix, paths) in item.entries()? {
                    let access = access_of(&format!("{}:", prefix.text()?))
                        .map_err(|problem| prefix.error(problem))?;
                    let paths = if let Value::List(paths) = &*paths.value {
                        paths
                    } else {
                        std::slice::from_ref(paths)
                    };
                    for path in paths {
                        rules.push(self.path_rule(access, path.text()?, path)?);
                    }
                }
                continue;
            }
            let text = item.text()?;
            let (access, path) = match text.find([':', '/']).filter(|end| text[*end..].starts_with(':')) {
                Some(end) => {
                    (access_of(&text[..=end]).map_err(|problem| item.error(problem))?, text[end + 1..].trim())
                }
                None => (Access::ReadWrite, check_bare(text).map_err(|problem| item.error(problem))?),
            };
            rules.push(self.path_rule(access, path, item)?);
        }
        Ok(rules)
    }

    fn path_rule(&self, access: Access, written: &str, node: &Node) -> Result<PathRule, PolicyError> {
        // A slip in the indentation, or a missing comma, joins two rules into one path that protects nothing.
        let starts_another = |word: &str| {
            word.starts_with("~/")
                || word.split_once(':').is_some_and(|(prefix, _)| access_of(&format!("{prefix}:")).is_ok())
        };
        if (node.is_folded && written.contains(' '))
            || written.split([' ', ',', ';']).skip(1).any(starts_another)
            || written.contains(", /")
            || written.contains(", ./")
        {
            return Err(node.error(format_args!(
                "{written:?} looks like several rules in one; give each its own line, with the dashes aligned"
            )));
        }
        let path = self.path(written).map_err(|problem| node.error(problem))?;
        Ok(PathRule { path, access, source: self.source(node) })
    }
}

fn access_of(prefix: &str) -> Result<Access, String> {
    let normal = prefix.to_lowercase().replace('_', "-").replace(' ', "");
    let found = PREFIXES.iter().find(|(known, _)| *known == normal);
    found.map(|(_, access)| *access).ok_or_else(|| unknown("rule", prefix, PREFIXES.map(|(known, _)| known)))
}

/// A bare path is writable, so a rule that lost its colon must not pass for one.
fn check_bare(text: &str) -> Result<&str, String> {
    let first = text.split([' ', '~', ';', '=']).next().unwrap_or_default();
    match access_of(&format!("{first}:")) {
        Ok(_) => Err(format!(
            "{text:?} lacks a colon; write \"{first}:\" in front of the path, or \"./\" if this is its name"
        )),
        Err(_) => Ok(text),
    }
}
