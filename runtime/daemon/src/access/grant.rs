//! What a client can be allowed.

use std::str::FromStr;

use airlock_policy::language::unknown;
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    CapabilitiesRead,
    SandboxRead,
    TerminalRead,
    TerminalStart,
    TerminalSend,
    TerminalRename,
    TerminalStop,
    AgentRun,
    AgentRead,
    AgentStop,
}

impl Grant {
    #[rustfmt::skip]
    pub const ALL: [Self; 10] = [
        Self::CapabilitiesRead, Self::SandboxRead, Self::TerminalRead, Self::TerminalStart, Self::TerminalSend,
        Self::TerminalRename, Self::TerminalStop, Self::AgentRun, Self::AgentRead, Self::AgentStop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CapabilitiesRead => "capabilities.read",
            Self::SandboxRead => "sandbox.read",
            Self::TerminalRead => "terminal.read",
            Self::TerminalStart => "terminal.start",
            Self::TerminalSend => "terminal.send",
            Self::TerminalRename => "terminal.rename",
            Self::TerminalStop => "terminal.stop",
            Self::AgentRun => "agent.run",
            Self::AgentRead => "agent.read",
            Self::AgentStop => "agent.stop",
        }
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|grant| grant.name() == text)
            .ok_or_else(|| unknown("grant", text, Self::ALL.map(Self::name)))
    }
}

impl Serialize for Grant {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name())
    }
}
