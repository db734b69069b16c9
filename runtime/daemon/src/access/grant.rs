//! The permissions that a client can be given.

use std::collections::BTreeSet;
use std::str::FromStr;

use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, UnknownName};
use serde::{Serialize, Serializer};
use strum::{IntoStaticStr, VariantArray};

/// The permission to use one group of MCP tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray, IntoStaticStr)]
pub enum Grant {
    /// See the caller's own grants, bounds and usage.
    #[strum(serialize = "capabilities.read")]
    CapabilitiesRead,
    /// See what a policy allows.
    #[strum(serialize = "sandbox.read")]
    SandboxRead,
    /// List sessions and read their terminals.
    #[strum(serialize = "terminal.read")]
    TerminalRead,
    /// Start a session with a terminal.
    #[strum(serialize = "terminal.start")]
    TerminalStart,
    /// Type into a terminal.
    #[strum(serialize = "terminal.send")]
    TerminalSend,
    /// Rename a session.
    #[strum(serialize = "terminal.rename")]
    TerminalRename,
    /// End a session.
    #[strum(serialize = "terminal.stop")]
    TerminalStop,
    /// Start an agent run, or add a prompt to one.
    #[strum(serialize = "agent.run")]
    AgentRun,
    /// Read the state and the output of an agent run.
    #[strum(serialize = "agent.read")]
    AgentRead,
    /// End an agent run.
    #[strum(serialize = "agent.stop")]
    AgentStop,
    /// Read what a session has changed.
    #[strum(serialize = "changes.read")]
    ChangesRead,
    /// Undo a session's changes, and redo them.
    #[strum(serialize = "changes.undo")]
    ChangesUndo,
}

/// A policy file names a grant that does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{}", UnknownName::new("grant", .0, Grant::VARIANTS.iter().map(|grant| grant.name())))]
pub struct UnknownGrant(String);

impl Grant {
    /// The grant's name in policy files.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn all() -> BTreeSet<Self> {
        Self::VARIANTS.iter().copied().collect()
    }

    /// Whether the tools of this grant change nothing.
    pub(crate) fn is_read_only(self) -> bool {
        matches!(
            self,
            Self::CapabilitiesRead
                | Self::SandboxRead
                | Self::TerminalRead
                | Self::AgentRead
                | Self::ChangesRead
        )
    }

    /// Whether the tools of this grant only end something.
    pub(crate) fn is_stop(self) -> bool {
        matches!(self, Self::TerminalStop | Self::AgentStop)
    }

    pub(super) fn parse_list(list: &Node) -> Result<BTreeSet<Self>, PolicyError> {
        list.list().iter().map(|item| item.parse(str::parse)).collect()
    }
}

impl FromStr for Grant {
    type Err = UnknownGrant;

    fn from_str(text: &str) -> Result<Self, UnknownGrant> {
        let grant = Self::VARIANTS.iter().find(|grant| grant.name() == text);
        grant.copied().ok_or_else(|| UnknownGrant(text.to_owned()))
    }
}

impl Serialize for Grant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
