//! The request to open an end-to-end encrypted channel between a remote client and the daemon.
//!
//! The portal or the uplink sends the request on the client's behalf, and then forwards frames that it cannot decrypt.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::caller::Caller;
use crate::uplink::{HostedRelay, RoleClaim};

const MAX_SESSION_ID_LEN: usize = 64;

/// The error message for a channel that the wing's `hosted_relay` setting forbids.
pub const RELAY_DENIED: &str = "this wing has `hosted_relay: deny`; use `airlock mcp connect`";

/// Describes the channel to open, and the client that wants it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelRequest {
    /// The process whose environment is used for the sessions that the channel starts.
    pub caller: Caller,
    /// The user's email address, or [`LOCAL`](crate::caller::LOCAL) for the local portal.
    pub user: String,
    /// The web origin of the portal's page.
    pub origin: String,
    /// What the channel is for.
    pub purpose: Purpose,
    /// For a channel that comes through a roost: the user's role according to the roost, and the wing's `hosted_relay`
    /// setting as the uplink read it.
    pub relayed: Option<(RoleClaim, HostedRelay)>,
}

/// What a channel is for. Each purpose has its own set of messages, and any other message closes the channel.
///
/// The serialized names are part of the protocol between a roost and its wings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Registering a passkey and signing in. A locked wing accepts only this purpose from a client that has not signed
    /// in.
    Passkey,
    /// The portal's dashboard: the session cards, the event feed and calls of operations.
    Control,
    /// The terminal of the session with this id.
    Terminal(String),
    /// A WebRTC offer and its answer. The channel then works like [`Self::Mcp`], but only over the direct connection.
    #[serde(rename = "Signal")]
    Signaling,
    /// An agent's calls of MCP tools.
    Mcp,
}

/// A browser requested a purpose that does not exist or that browsers may not use.
#[derive(Debug, thiserror::Error)]
#[error("a channel's purpose must be passkey, control, or terminal with a session id")]
pub struct InvalidPurpose;

impl Purpose {
    /// Parses the `purpose` and `session` query parameters of a browser's request.
    pub fn from_browser_query(name: Option<&str>, session: Option<String>) -> Result<Self, InvalidPurpose> {
        match (name, session) {
            (Some("passkey"), None) => Ok(Self::Passkey),
            (Some("control"), None) => Ok(Self::Control),
            (Some("terminal"), Some(id)) if id.len() <= MAX_SESSION_ID_LEN => Ok(Self::Terminal(id)),
            _ => Err(InvalidPurpose),
        }
    }

    /// The purpose's name in URLs, audit events and the handshake's prologue.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Passkey => "passkey",
            Self::Control => "control",
            Self::Terminal(_) => "terminal",
            Self::Signaling => "signal",
            Self::Mcp => "mcp",
        }
    }

    /// The Noise prologue of a channel to the machine with the id `machine`. Both ends hash the prologue into the
    /// handshake, so the handshake fails if a relay gives the two ends different machines, purposes or sessions.
    pub fn prologue(&self, machine: &str) -> String {
        let session = if let Self::Terminal(id) = self { id } else { "" };
        json!(["airlock channel 1", machine, self.name(), session]).to_string()
    }

    /// Whether a roost may relay a channel with this purpose to a wing that has the setting `relay`.
    pub fn may_be_relayed(&self, relay: HostedRelay) -> bool {
        relay == HostedRelay::Allow || matches!(self, Self::Passkey | Self::Signaling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn purposes_keep_their_names_in_the_roost_protocol() {
        let purposes = [
            Purpose::Passkey,
            Purpose::Control,
            Purpose::Terminal("ab12".into()),
            Purpose::Signaling,
            Purpose::Mcp,
        ];
        assert_eq!(json!(purposes), json!(["Passkey", "Control", {"Terminal": "ab12"}, "Signal", "Mcp"]));
    }
}
