//! The `secrets` section.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::values::{parse_duration, parse_name};
use super::yaml::Node;
use super::{PolicyError, Reader, Sourced, tools};

pub const KEYS: [&str; 7] = ["env", "file", "command", "timeout", "refresh", "refresh_max_backoff", "fields"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The launcher's variable of this name.
    Env(String),
    /// Any other, as a map of its keys.
    Unenforced(Value),
}

impl SecretSource {
    /// The names by which tools and routes ask for the values of the secret `name`.
    pub fn names(&self, name: &str) -> Vec<String> {
        let fields = if let Self::Unenforced(keys) = self { keys["fields"].as_object() } else { None };
        match fields {
            Some(fields) => fields.keys().map(|field| format!("{name}.{field}")).collect(),
            None => vec![name.to_owned()],
        }
    }

    /// The variable that it is read from, if any.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Env(variable) => Some(variable),
            Self::Unenforced(keys) => keys["env"].as_str(),
        }
    }
}

pub fn parse(
    section: &Node,
    reader: Reader<'_>,
) -> Result<BTreeMap<String, Sourced<SecretSource>>, PolicyError> {
    let secret = |(name, value): &(Node, Node)| {
        Ok((
            name.parse(parse_name)?,
            Sourced { value: source(name, value, reader)?, source: reader.source(name) },
        ))
    };
    section.entries()?.iter().map(secret).collect()
}

fn source(name: &Node, section: &Node, reader: Reader<'_>) -> Result<SecretSource, PolicyError> {
    // What stands here may be the secret itself, so no error quotes it.
    let no_source = || {
        name.error("a secret needs one source, never its value; write {env: VARIABLE}, {file: PATH} or {command: [PROGRAM]}")
    };
    let mut keys = Map::new();
    for (key, value) in if section.is_map() { section.fields(&KEYS)? } else { Vec::new() } {
        let parsed: Value = match key {
            "env" => value.parse(parse_name).map_err(|_| no_source())?.into(),
            "file" => value.parse(|text| reader.path(text))?.to_string().into(),
            "command" => tools::command(value, reader)?.iter().map(|word| word.to_string_lossy()).collect(),
            "fields" => value.entries()?.iter().map(field).collect::<Result<Map<_, _>, _>>()?.into(),
            _ => humantime::format_duration(value.parse(parse_duration)?).to_string().into(),
        };
        keys.insert(key.to_owned(), parsed);
    }
    if ["env", "file", "command"].iter().filter(|key| keys.contains_key(**key)).count() != 1 {
        return Err(no_source());
    }
    Ok(match keys.get("env").and_then(Value::as_str) {
        Some(variable) if keys.len() == 1 => SecretSource::Env(variable.to_owned()),
        _ => SecretSource::Unenforced(keys.into()),
    })
}

fn field((name, pointer): &(Node, Node)) -> Result<(String, Value), PolicyError> {
    match pointer.text()? {
        text if text.starts_with('/') => Ok((name.parse(parse_name)?, text.into())),
        text => Err(pointer.error(format_args!("a field is a JSON pointer; write \"/{text}\""))),
    }
}
