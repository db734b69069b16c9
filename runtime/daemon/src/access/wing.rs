//! `wing.yaml`: what holds for all callers but the command line.

use std::ops::RangeInclusive;
use std::time::Duration;

use airlock_base::StateDir;
use airlock_base::paths::real_path;
use airlock_base::state_dir::write_private;
use airlock_control::uplink::HostedRelay;
use airlock_policy::language::yaml::{Node, normal_key};
use airlock_policy::language::{MapKey, PolicyError, parse_bool, parse_duration, unknown, yaml};
use airlock_policy::state_file::{check_version, read_bytes};
use serde::{Serialize, Serializer};
use strum::{IntoStaticStr, VariantArray};

use super::direct_mcp::DirectMcp;
use super::parse_email;
use crate::Error;

pub const FILE: &str = "wing.yaml";
const USUAL_TTL: Duration = Duration::from_secs(12 * 3600);
const TTLS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Version,
    Paths,
    AllowUnsandboxed,
    AuthTtl,
    HostedRelay,
    DirectMcp,
    Admins,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum FolderKey {
    Path,
    Members,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Wing {
    /// Where sessions may start. `None` is beneath the home folder.
    pub paths: Option<Vec<Folder>>,
    pub allow_unsandboxed: bool,
    /// How long a passkey opens a locked wing.
    #[serde(serialize_with = "in_words")]
    pub auth_ttl: Duration,
    /// Only an uplink that starts reads it, so a reload does not put it in force.
    #[serde(skip)]
    pub hosted_relay: HostedRelay,
    pub direct_mcp: DirectMcp,
    /// Members of a shared wing who may do all that its owners may.
    pub admins: Vec<String>,
}

/// An entry of `paths`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Folder {
    Open(String),
    Tagged { path: String, members: Vec<String> },
}

impl Folder {
    /// From `/` or `~`.
    pub fn path(&self) -> &str {
        let (Self::Open(path) | Self::Tagged { path, .. }) = self;
        path
    }

    pub fn is_open_to(&self, member: &str) -> bool {
        match self {
            Self::Open(_) => true,
            Self::Tagged { members, .. } => members.iter().any(|tag| tag == member),
        }
    }

    fn parse(entry: &Node) -> Result<Self, PolicyError> {
        if !entry.is_map() {
            return entry.parse(parse_path).map(Self::Open);
        }
        let (mut path, mut members) = (None, None);
        for (key, value) in entry.fields()? {
            match key {
                FolderKey::Path => path = Some(value.parse(parse_path)?),
                FolderKey::Members => members = Some(value.each(parse_email)?),
            }
        }
        let path = path.ok_or_else(|| entry.error("this entry needs a `path`"))?;
        Ok(match members {
            Some(members) => Self::Tagged { path, members },
            None => Self::Open(path),
        })
    }
}

fn parse_relay(text: &str) -> Result<HostedRelay, String> {
    match text {
        "allow" => Ok(HostedRelay::Allow),
        "deny" => Ok(HostedRelay::Deny),
        other => Err(unknown("hosted_relay", other, ["allow", "deny"])),
    }
}

impl Default for Wing {
    fn default() -> Self {
        Self {
            paths: None,
            allow_unsandboxed: false,
            auth_ttl: USUAL_TTL,
            hosted_relay: HostedRelay::default(),
            direct_mcp: DirectMcp::default(),
            admins: Vec::new(),
        }
    }
}

impl Wing {
    pub fn parse(root: &Node) -> Result<Self, PolicyError> {
        let mut wing = Self::default();
        for (key, value) in root.fields()? {
            match key {
                Key::Version => check_version(value)?,
                Key::Paths => {
                    wing.paths = Some(value.list().iter().map(Folder::parse).collect::<Result<_, _>>()?)
                }
                Key::HostedRelay => wing.hosted_relay = value.parse(parse_relay)?,
                Key::DirectMcp => wing.direct_mcp = DirectMcp::parse(value)?,
                Key::Admins => wing.admins = value.each(parse_email)?,
                Key::AuthTtl => wing.auth_ttl = value.parse(parse_ttl)?,
                Key::AllowUnsandboxed => wing.allow_unsandboxed = value.parse(parse_bool)?,
            }
        }
        Ok(wing)
    }
}

pub(super) fn in_words<S: Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_duration(*time))
}

fn parse_ttl(text: &str) -> Result<Duration, String> {
    let refusal = || format!("auth_ttl cannot be {text:?}; use a time from 1s to 30d");
    parse_duration(text).ok().filter(|time| TTLS.contains(time)).ok_or_else(refusal)
}

fn parse_path(text: &str) -> Result<String, String> {
    let is_whole = (text == "~" || text.starts_with("~/") || text.starts_with('/')) && !text.contains('*');
    is_whole
        .then(|| text.to_owned())
        .ok_or_else(|| format!("{text:?} is not a whole path; start it with / or ~/, and use no wildcard"))
}

/// Sets keys, all or none, and leaves the file's other lines as they are.
pub fn set(state: &StateDir, settings: &[(String, String)]) -> Result<(), Error> {
    let _turn = state.lock_config()?;
    let path = state.path.join(FILE);
    let (name, bytes) = (path.to_string(), read_bytes(state, FILE)?.unwrap_or_default());
    let mut text = yaml::decode(&name, &bytes)?.to_owned();
    for (key, value) in settings {
        text = with_entry(&name, &text, key, value)?;
    }
    Wing::parse(&yaml::parse(&name, text.as_bytes())?)?;
    Ok(write_private(&real_path(&path)?, text.as_bytes())?)
}

/// A list is written with commas, or as in the file.
fn with_entry(name: &str, text: &str, key: &str, value: &str) -> Result<String, PolicyError> {
    let key = Key::parse(key).map_err(|problem| PolicyError::at("wing config set", problem))?;
    let (is_list, key) = (matches!(key, Key::Paths | Key::Admins), key.name());
    let entry = if is_list && !value.starts_with('[') {
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        format!("{key}: {}", serde_json::Value::from_iter(items))
    } else {
        format!("{key}: {value}")
    };
    let alone = yaml::parse(key, entry.as_bytes())?;
    Wing::parse(&alone)?;
    let root = yaml::parse(name, text.as_bytes())?;
    let line_of = |key: &Node| text.chars().take(key.span.start).filter(|letter| *letter == '\n').count();
    let mut keys = root
        .entries()?
        .iter()
        .map(|(key, _)| key)
        .skip_while(|old| old.text().is_ok_and(|old| normal_key(old) != key));
    let mut lines: Vec<&str> = text.lines().collect();
    let [start, mut end] = [(); 2].map(|()| keys.next().map_or(lines.len(), line_of));
    // The comments above the next key are that key's.
    while end > start + 1 && lines[end - 1].trim_start().chars().next().is_none_or(|first| first == '#') {
        end -= 1;
    }
    lines.splice(start..end, [entry.as_str()]);
    let edited = lines.join("\n") + "\n";
    let names = |root: &Node| -> Option<Vec<String>> {
        let names = root.entries().ok()?.iter().map(|(name, _)| normal_key(name.text().unwrap_or_default()));
        Some(names.filter(|name| *name != key).collect())
    };
    let is_right = yaml::parse(name, edited.as_bytes())
        .is_ok_and(|new| names(&new).is_some_and(|new| Some(new) == names(&root)));
    is_right.then_some(edited).ok_or_else(|| {
        PolicyError::at(name, format_args!("cannot tell where {key} goes; edit the file yourself"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_a_key_keeps_the_rest_or_is_refused() {
        let before = "# é\npaths:\n  - /a\n  - /b\n\n# why\nallow_unsandboxed: no";
        let set = |text, key, value| with_entry(FILE, text, key, value).ok();
        assert_eq!(
            set(before, "paths", "~/x, /y z").unwrap(),
            "# é\npaths: [\"~/x\",\"/y z\"]\n\n# why\nallow_unsandboxed: no\n"
        );
        assert_eq!(set(before, "allow-unsandboxed", "true").unwrap(), before.replace("no", "true\n"));
        assert_eq!(set("# only\n", "paths", "").unwrap(), "# only\npaths: []\n");
        for (text, key, value) in [
            ("{paths: [/a], allow_unsandboxed: no}", "paths", "/b"),
            ("", "paths", "[/a]\nallow_unsandboxed: true"),
            ("", "paths", "relative"),
            ("", "allow_unsandboxed", "maybe"),
            ("", "path", "/a"),
        ] {
            assert_eq!(set(text, key, value), None, "{key}={value}");
        }
    }
}
