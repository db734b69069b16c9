//! The `secrets` section.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_base::AbsPath;
use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantArray};

use super::values::{parse_duration, parse_name};
use super::yaml::Node;
use super::{PolicyError, Reader, Sourced, tools};
use crate::spec::{Refresh, TOOL_STATE};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(300);
/// More often than this, a source would be run without pause.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Key {
    Env,
    File,
    Command,
    Timeout,
    Refresh,
    RefreshMaxBackoff,
    Fields,
    Expires,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The launcher's variable of this name.
    Env(String),
    File(AbsPath),
    Command(Vec<OsString>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretRule {
    pub from: SecretSource,
    /// The name of each value in a JSON answer, and a pointer to it.
    pub fields: Vec<(String, String)>,
    pub timeout: Duration,
    pub refresh: Option<Refresh>,
}

impl SecretRule {
    /// The names by which tools and routes ask for the values of the secret `name`.
    pub fn names(&self, name: &str) -> Vec<String> {
        match &self.fields[..] {
            [] => vec![name.to_owned()],
            fields => fields.iter().map(|(field, _)| format!("{name}.{field}")).collect(),
        }
    }

    /// The variable that it is read from, if any.
    pub fn variable(&self) -> Option<&str> {
        if let SecretSource::Env(variable) = &self.from { Some(variable) } else { None }
    }

    /// The file that it is read from, if any.
    pub fn file(&self) -> Option<&AbsPath> {
        if let SecretSource::File(path) = &self.from { Some(path) } else { None }
    }

    /// Much as the policy writes it.
    pub fn describe(&self) -> Value {
        let mut keys = match &self.from {
            SecretSource::Env(variable) => json!({"env": variable}),
            SecretSource::File(path) => json!({"file": path.to_string()}),
            SecretSource::Command(argv) => {
                json!({"command": Value::from_iter(argv.iter().map(|word| word.to_string_lossy()))})
            }
        };
        if let Some(Refresh { every, expires, .. }) = &self.refresh {
            every
                .iter()
                .for_each(|every| keys["refresh"] = humantime::format_duration(*every).to_string().into());
            expires.iter().for_each(|pointer| keys["expires"] = json!(pointer));
        }
        self.fields.iter().for_each(|(field, pointer)| keys["fields"][field] = json!(pointer));
        keys
    }
}

pub fn parse(
    section: &Node,
    reader: Reader<'_>,
) -> Result<BTreeMap<String, Sourced<SecretRule>>, PolicyError> {
    let secret = |(name, value): &(Node, Node)| {
        Ok((
            name.parse(parse_name)?,
            Sourced { value: rule(name, value, reader)?, source: reader.source(name) },
        ))
    };
    section.entries()?.iter().map(secret).collect()
}

fn rule(name: &Node, section: &Node, reader: Reader<'_>) -> Result<SecretRule, PolicyError> {
    // What stands here may be the secret itself, so no error quotes it.
    let no_source = || {
        name.error("a secret needs one source, never its value; write {env: VARIABLE}, {file: PATH} or {command: [PROGRAM]}")
    };
    let (mut sources, mut fields, mut timeout, mut every, mut expires, mut max_backoff) =
        (Vec::new(), Vec::new(), DEFAULT_TIMEOUT, None, None, None);
    for (key, value) in if section.is_map() { section.fields()? } else { Vec::new() } {
        match key {
            Key::Env => sources.push(SecretSource::Env(value.parse(parse_name).map_err(|_| no_source())?)),
            Key::File => sources.push(SecretSource::File(value.parse(|text| reader.path(text))?)),
            Key::Command => sources.push(SecretSource::Command(command(value, reader)?)),
            _ if value.is_unset() => {}
            Key::Fields => fields = value.entries()?.iter().map(field).collect::<Result<_, _>>()?,
            Key::Expires => expires = Some(value.parse(json_pointer)?),
            Key::Timeout => timeout = value.parse(parse_duration)?,
            Key::Refresh => every = Some(value.parse(pause)?),
            Key::RefreshMaxBackoff => max_backoff = Some(value.parse(pause)?),
        }
    }
    let [from] = <[SecretSource; 1]>::try_from(sources).map_err(|_| no_source())?;
    let is_refreshed = every.is_some() || expires.is_some();
    if !is_refreshed && max_backoff.is_some() {
        return Err(name.error(
            "refresh_max_backoff is for a secret that is refreshed; add `refresh` or `expires`, or remove it",
        ));
    }
    let refresh = is_refreshed.then(|| Refresh {
        every,
        expires,
        max_backoff: max_backoff.unwrap_or(DEFAULT_MAX_BACKOFF),
    });
    Ok(SecretRule { from, fields, timeout, refresh })
}

fn command(list: &Node, reader: Reader<'_>) -> Result<Vec<OsString>, PolicyError> {
    let argv = tools::command(list, reader)?;
    if argv.iter().any(|word| word.to_string_lossy().contains(TOOL_STATE)) {
        return Err(list.error("only a tool has a {tool_state}; name a folder of your own"));
    }
    Ok(argv)
}

fn pause(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| *time >= SHORTEST_PAUSE)
        .ok_or_else(|| format!("{text:?} is too short; write at least 100ms"))
}

fn field((name, pointer): &(Node, Node)) -> Result<(String, String), PolicyError> {
    Ok((name.parse(parse_name)?, pointer.parse(json_pointer)?))
}

fn json_pointer(text: &str) -> Result<String, String> {
    let pointer = text.starts_with('/').then(|| text.to_owned());
    pointer.ok_or_else(|| format!("a JSON pointer is needed here; write \"/{text}\""))
}
