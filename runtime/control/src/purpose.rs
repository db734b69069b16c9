//! What a channel is for, and what its carrier says of it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::caller::Caller;
use crate::uplink::{Claim, HostedRelay};

const LONGEST_ID: usize = 64;

/// Each has messages of its own, and any other ends the channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Registering and signing in: all that a locked wing does for a stranger.
    Passkey,
    /// Cards, the feed, and calls of the operations.
    Control,
    /// The terminal of the session with this id.
    Terminal(String),
    /// An offer and its answer. The channel then goes on as [`Self::Mcp`] does, but only over the direct connection.
    Signal,
    /// An agent's calls of the tools.
    Mcp,
}

impl Purpose {
    /// One that a browser may ask for.
    pub fn of_page(name: Option<&str>, session: Option<String>) -> Result<Self, &'static str> {
        match (name, session) {
            (Some("passkey"), None) => Ok(Self::Passkey),
            (Some("control"), None) => Ok(Self::Control),
            (Some("terminal"), Some(id)) if id.len() <= LONGEST_ID => Ok(Self::Terminal(id)),
            _ => Err("the purpose is passkey, control, or terminal with a session"),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Passkey => "passkey",
            Self::Control => "control",
            Self::Terminal(_) => "terminal",
            Self::Signal => "signal",
            Self::Mcp => "mcp",
        }
    }

    /// Both ends mix this into the handshake, which fails if the carrier has told them different things.
    pub fn prologue(&self, machine: &str) -> String {
        let session = if let Self::Terminal(id) = self { id } else { "" };
        json!(["airlock channel 1", machine, self.name(), session]).to_string()
    }

    pub fn passes(&self, relay: HostedRelay) -> bool {
        relay == HostedRelay::Allow || matches!(self, Self::Passkey | Self::Signal)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Carriage {
    /// The process in whose place sessions are started.
    pub caller: Caller,
    pub user: String,
    /// That of the page.
    pub origin: String,
    pub purpose: Purpose,
    /// If it comes from the roost: what that says of the user, and the wing's setting as the uplink read it.
    pub relayed: Option<(Claim, HostedRelay)>,
}

pub const NO_RELAY: &str = "this wing has `hosted_relay: deny`; use `airlock mcp connect`";
