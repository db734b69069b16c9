//! `wing.yaml`: the settings that apply to all callers except the command line.

use std::time::Duration;

use airlock_control::uplink::HostedRelay;
use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, UnknownName, parse_bool};
use airlock_policy::state_file::check_version;
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::direct_mcp::DirectMcp;
use super::duration::{DurationKey, serialize_duration};
use super::email::parse_email_list;

pub const FILE: &str = "wing.yaml";
const DEFAULT_AUTH_TTL: Duration = Duration::from_secs(12 * 3600);
const AUTH_TTL: DurationKey =
    DurationKey { name: "auth_ttl", max: Duration::from_secs(30 * 24 * 3600), max_text: "30d" };

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Key {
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
enum PathEntryKey {
    Path,
    Members,
}

/// The contents of `wing.yaml`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct WingConfig {
    /// Where sessions may start. `None` means beneath the home folder.
    pub paths: Option<Vec<PathEntry>>,
    /// Whether callers may start, or type into, sessions that have no sandbox.
    pub allow_unsandboxed: bool,
    /// How long a passkey sign-in lasts on a locked wing.
    #[serde(serialize_with = "serialize_duration")]
    pub auth_ttl: Duration,
    /// Whether sessions may be used through the roost's relay. The uplink reads this key when it starts, so a reload
    /// does not apply it.
    #[serde(skip)]
    pub hosted_relay: HostedRelay,
    /// The rights of MCP clients on other machines.
    pub direct_mcp: DirectMcp,
    /// The members of a shared wing who may do everything that its owners may.
    pub admins: Vec<String>,
}

/// An entry of `paths`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum PathEntry {
    /// A folder that is open to all members.
    Open(String),
    /// A folder that is open only to some members.
    Restricted {
        /// The folder.
        path: String,
        /// The email addresses of those members.
        members: Vec<String>,
    },
}

#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("{}", UnknownName::new("hosted_relay", .0, ["allow", "deny"]))]
    HostedRelay(String),
    #[error("{0:?} is not an absolute path; start it with / or ~/, and use no wildcard")]
    Path(String),
}

impl Default for WingConfig {
    fn default() -> Self {
        Self {
            paths: None,
            allow_unsandboxed: false,
            auth_ttl: DEFAULT_AUTH_TTL,
            hosted_relay: HostedRelay::default(),
            direct_mcp: DirectMcp::default(),
            admins: Vec::new(),
        }
    }
}

impl WingConfig {
    pub(super) fn parse(root: &Node) -> Result<Self, PolicyError> {
        let mut config = Self::default();
        for (key, value) in root.fields()? {
            match key {
                Key::Version => check_version(value)?,
                Key::Paths => {
                    config.paths = Some(value.list().iter().map(PathEntry::parse).collect::<Result<_, _>>()?)
                }
                Key::HostedRelay => config.hosted_relay = value.parse(parse_hosted_relay)?,
                Key::DirectMcp => config.direct_mcp = DirectMcp::parse(value)?,
                Key::Admins => config.admins = parse_email_list(value)?,
                Key::AuthTtl => config.auth_ttl = value.parse(|text| AUTH_TTL.parse(text))?,
                Key::AllowUnsandboxed => config.allow_unsandboxed = value.parse(parse_bool)?,
            }
        }
        Ok(config)
    }

    /// The folders in which a caller may start sessions, as they are written in the file.
    pub(crate) fn paths_for(&self, member: Option<&str>) -> Vec<&str> {
        match (&self.paths, member) {
            (None, None) => vec!["~"],
            (None, Some(_)) => Vec::new(),
            (Some(entries), None) => entries.iter().map(PathEntry::path).collect(),
            (Some(entries), Some(member)) => {
                entries.iter().filter(|entry| entry.is_open_to(member)).map(PathEntry::path).collect()
            }
        }
    }
}

impl PathEntry {
    /// The folder as it is written. It starts with `/` or `~`.
    pub(super) fn path(&self) -> &str {
        let (Self::Open(path) | Self::Restricted { path, .. }) = self;
        path
    }

    pub(super) fn is_open_to(&self, member: &str) -> bool {
        match self {
            Self::Open(_) => true,
            Self::Restricted { members, .. } => members.iter().any(|listed| listed == member),
        }
    }

    fn parse(entry: &Node) -> Result<Self, PolicyError> {
        if !entry.is_map() {
            return entry.parse(parse_path).map(Self::Open);
        }
        let mut path = None;
        let mut members = None;
        for (key, value) in entry.fields()? {
            match key {
                PathEntryKey::Path => path = Some(value.parse(parse_path)?),
                PathEntryKey::Members => members = Some(parse_email_list(value)?),
            }
        }
        let path = path.ok_or_else(|| entry.error("this entry needs a `path`"))?;
        Ok(match members {
            Some(members) => Self::Restricted { path, members },
            None => Self::Open(path),
        })
    }
}

fn parse_hosted_relay(text: &str) -> Result<HostedRelay, ValueError> {
    match text {
        "allow" => Ok(HostedRelay::Allow),
        "deny" => Ok(HostedRelay::Deny),
        other => Err(ValueError::HostedRelay(other.to_owned())),
    }
}

fn parse_path(text: &str) -> Result<String, ValueError> {
    let is_absolute = text == "~" || text.starts_with("~/") || text.starts_with('/');
    if is_absolute && !text.contains('*') {
        Ok(text.to_owned())
    } else {
        Err(ValueError::Path(text.to_owned()))
    }
}
