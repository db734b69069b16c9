//! The `secrets` section.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::reader::Reader;
use super::table::{Key, read_section, section_schema};
use super::{schema, tools};
use crate::language::model::secret::{SecretRule, SecretSource};
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::values::{parse_duration, parse_name};
use crate::language::syntax::yaml::Node;
use crate::spec::{Refresh, TOOL_STATE};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(300);
/// With a shorter interval, a secret's command would run almost continuously.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The keys of one secret, before they are checked against each other.
struct SecretFields {
    /// The secret's name, as a node so that an error can cite its line.
    name: Node,
    sources: Vec<SecretSource>,
    json_fields: Vec<(String, String)>,
    timeout: Duration,
    every: Option<Duration>,
    expires: Option<String>,
    max_backoff: Option<Duration>,
}

const KEYS: &[Key<SecretFields>] = &[
    Key::new("env", "The launcher's variable that holds the secret.", schema::text, read_env).even_if_unset(),
    Key::new("file", "The file that holds the secret.", schema::text, read_file).even_if_unset(),
    Key::new("command", "The command that prints the secret.", schema::texts, read_command).even_if_unset(),
    Key::new("timeout", "How long the command may take.", schema::duration, |secret, value, _| {
        secret.timeout = value.parse(parse_duration)?;
        Ok(())
    }),
    Key::new("refresh", "How often the secret is read again.", schema::duration, |secret, value, _| {
        secret.every = Some(read_interval(value)?);
        Ok(())
    }),
    Key::new(
        "refresh_max_backoff",
        "The longest pause after a failed refresh.",
        schema::duration,
        |secret, value, _| {
            secret.max_backoff = Some(read_interval(value)?);
            Ok(())
        },
    ),
    Key::new(
        "fields",
        "JSON pointers to several values in the secret's text.",
        || schema::map_of(schema::text()),
        |secret, value, _| {
            for (name, pointer) in value.entries()? {
                secret.json_fields.push((name.parse(parse_name)?, read_json_pointer(pointer)?));
            }
            Ok(())
        },
    ),
    Key::new(
        "expires",
        "A JSON pointer to the time at which the secret expires. It is read again before then.",
        schema::text,
        |secret, value, _| {
            secret.expires = Some(read_json_pointer(value)?);
            Ok(())
        },
    ),
];

pub fn schema() -> Value {
    schema::map_of(section_schema(KEYS))
}

pub fn read(map: &Node, reader: Reader<'_>) -> Result<BTreeMap<String, Sourced<SecretRule>>, PolicyError> {
    let mut secrets = BTreeMap::new();
    for (key, section) in map.entries()? {
        let name = key.parse(parse_name)?;
        secrets
            .insert(name, Sourced { value: read_secret(key, section, reader)?, source: reader.source(key) });
    }
    Ok(secrets)
}

fn read_secret(name: &Node, section: &Node, reader: Reader<'_>) -> Result<SecretRule, PolicyError> {
    if !section.is_map() {
        return Err(source_error(name));
    }
    let mut secret = SecretFields {
        name: name.clone(),
        sources: Vec::new(),
        json_fields: Vec::new(),
        timeout: DEFAULT_TIMEOUT,
        every: None,
        expires: None,
        max_backoff: None,
    };
    read_section(KEYS, &mut secret, section, reader)?;
    let SecretFields { sources, json_fields, timeout, every, expires, max_backoff, .. } = secret;
    let [from] = <[SecretSource; 1]>::try_from(sources).map_err(|_| source_error(name))?;
    let refresh = if every.is_some() || expires.is_some() {
        Some(Refresh { every, expires, max_backoff: max_backoff.unwrap_or(DEFAULT_MAX_BACKOFF) })
    } else if max_backoff.is_some() {
        return Err(name.error(
            "refresh_max_backoff is for a secret that is refreshed; add `refresh` or `expires`, or remove it",
        ));
    } else {
        None
    };
    Ok(SecretRule { from, fields: json_fields, timeout, refresh })
}

/// The user may have written the secret's value instead of its source, so this error quotes nothing.
fn source_error(name: &Node) -> PolicyError {
    name.error(
        "a secret needs one source, never its value; \
         write {env: VARIABLE}, {file: PATH} or {command: [PROGRAM]}",
    )
}

fn read_env(secret: &mut SecretFields, value: &Node, _: Reader<'_>) -> Result<(), PolicyError> {
    let variable = value.parse(parse_name).map_err(|_| source_error(&secret.name))?;
    secret.sources.push(SecretSource::Env(variable));
    Ok(())
}

fn read_file(secret: &mut SecretFields, value: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    secret.sources.push(SecretSource::File(value.parse(|text| reader.parse_path(text))?));
    Ok(())
}

fn read_command(secret: &mut SecretFields, list: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    let argv = tools::read_command(list, reader)?;
    if argv.iter().any(|arg| arg.to_string_lossy().contains(TOOL_STATE)) {
        return Err(list.error("only a tool has a {tool_state}; name a folder of your own"));
    }
    secret.sources.push(SecretSource::Command(argv));
    Ok(())
}

fn read_interval(value: &Node) -> Result<Duration, PolicyError> {
    let interval = value.parse(parse_duration)?;
    if interval < MIN_INTERVAL {
        return Err(value.error(format_args!("{:?} is too short; write at least 100ms", value.text()?)));
    }
    Ok(interval)
}

fn read_json_pointer(value: &Node) -> Result<String, PolicyError> {
    let text = value.text()?;
    if !text.starts_with('/') {
        return Err(value.error(format_args!("a JSON pointer is needed here; write \"/{text}\"")));
    }
    Ok(text.to_owned())
}
