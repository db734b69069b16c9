//! The `fs` list of a policy or of a tool.

use airlock_sandbox::{Access, PathRule};
use serde_json::{Map, Value, json};

use super::reader::Reader;
use super::schema;
use crate::language::syntax::error::{PolicyError, UnknownName};
use crate::language::syntax::yaml::{self, Node};

const PREFIXES: [(&str, Access); 6] = [
    ("rw:", Access::ReadWrite),
    ("ro:", Access::ReadOnly),
    ("deny:", Access::Deny),
    ("deny-write:", Access::DenyWrite),
    ("deny-rename:", Access::DenyRename),
    ("hold:", Access::Hold),
];

pub fn schema() -> Value {
    let mut properties = Map::new();
    for (prefix, _) in PREFIXES {
        properties.insert(prefix.trim_end_matches(':').to_owned(), schema::texts());
    }
    let as_text = json!({"type": "string", "examples": PREFIXES.map(|(prefix, _)| format!("{prefix}./"))});
    let as_map = json!({"type": "object", "additionalProperties": false, "properties": properties});
    schema::one_or_list(schema::either(as_text, as_map))
}

pub fn read(list: &Node, reader: Reader<'_>) -> Result<Vec<PathRule>, PolicyError> {
    let mut rules = Vec::new();
    for item in list.list() {
        if !item.is_map() {
            let (access, path) = split_rule(item)?;
            rules.push(path_rule(access, path, item, reader)?);
            continue;
        }
        // With a space after the colon, YAML parses `deny: ~/x` as a map.
        for (prefix, value) in item.entries()? {
            let access = prefix.parse(parse_access)?;
            // `Node::list` would drop a lone `~`, which is null in YAML but the home folder here.
            let paths = match &*value.value {
                yaml::Value::List(paths) => paths,
                _ => std::slice::from_ref(value),
            };
            for path in paths {
                rules.push(path_rule(access, path.text()?, path, reader)?);
            }
        }
    }
    Ok(rules)
}

/// Splits `PREFIX:PATH`. A path without a prefix is writable.
fn split_rule(item: &Node) -> Result<(Access, &str), PolicyError> {
    let text = item.text()?;
    if let Some((prefix, path)) = text.split_once(':')
        && !prefix.contains('/')
    {
        let access = parse_access(prefix).map_err(|error| item.error(error))?;
        return Ok((access, path.trim()));
    }
    // A denial with a forgotten colon must not become a writable path.
    let first_word = text.split([' ', '~', ';', '=']).next().unwrap_or_default();
    // A folder can be called `hold`.
    if parse_access(first_word).is_ok() && text != "hold" {
        return Err(item.error(format_args!(
            "{text:?} lacks a colon; write \"{first_word}:\" in front of the path, \
             or \"./\" if this is its name"
        )));
    }
    Ok((Access::ReadWrite, text))
}

/// Parses a prefix without its colon, ignoring case and spaces, and accepting `_` for `-`.
fn parse_access(name: &str) -> Result<Access, UnknownName> {
    let text = format!("{name}:");
    let normalized = text.to_lowercase().replace('_', "-").replace(' ', "");
    match PREFIXES.iter().find(|(prefix, _)| *prefix == normalized) {
        Some((_, access)) => Ok(*access),
        None => Err(UnknownName::new("rule", &text, PREFIXES.map(|(prefix, _)| prefix))),
    }
}

fn path_rule(access: Access, text: &str, node: &Node, reader: Reader<'_>) -> Result<PathRule, PolicyError> {
    if looks_like_several_rules(text, node) {
        return Err(node.error(format_args!(
            "{text:?} looks like several rules in one; give each its own line, with the dashes aligned"
        )));
    }
    reader.parse_rule(access, text, node).map_err(|error| node.error(error))
}

/// Wrong indentation or a missing comma joins two rules into one path, which protects nothing.
fn looks_like_several_rules(text: &str, node: &Node) -> bool {
    let starts_rule = |word: &str| {
        word.starts_with("~/") || word.split_once(':').is_some_and(|(prefix, _)| parse_access(prefix).is_ok())
    };
    (node.is_folded && text.contains(' '))
        || text.split([' ', ',', ';']).skip(1).any(starts_rule)
        || text.contains(", /")
        || text.contains(", ./")
}
