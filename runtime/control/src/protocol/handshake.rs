//! The first two messages of a connection. Their serialized form must never change.

use serde::{Deserialize, Serialize};

/// The version of the protocol. A client sends requests only to a daemon that has the same number.
pub const PROTOCOL: u32 = 11;

/// The release of Airlock that this program belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The client's first message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The client's [`PROTOCOL`].
    pub protocol: u32,
    /// The client's [`VERSION`].
    pub version: String,
    /// The reason for the connection.
    pub intent: Intent,
}

impl Hello {
    /// Whether the client is a later release than this program.
    pub fn is_newer(&self) -> bool {
        (self.protocol, version_numbers(&self.version)) > (PROTOCOL, version_numbers(VERSION))
    }
}

/// Splits a version at its dots. A part that is not a number counts as zero.
fn version_numbers(version: &str) -> Vec<u64> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}

/// What a client connects for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// The client will send a request.
    #[serde(rename = "Ask")]
    Request,
    /// Like [`Self::Request`], but an idle daemon that is older than the client exits instead, so that the client can
    /// start a new daemon.
    #[serde(rename = "AskCurrent")]
    RequestOrUpgrade,
    /// Stop the daemon if it has no sessions.
    Stop,
    /// End all sessions and stop the daemon.
    ForceStop,
}

/// The daemon's response to [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The daemon's [`PROTOCOL`].
    pub protocol: u32,
    /// The daemon's [`VERSION`].
    pub version: String,
    /// The number of running sessions.
    pub sessions: usize,
    /// Whether the daemon is stopping. A stopping daemon accepts no request.
    #[serde(rename = "retiring")]
    pub is_stopping: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_handshake_keeps_the_serialized_names_that_other_versions_expect() {
        let intents = [Intent::Request, Intent::RequestOrUpgrade, Intent::Stop, Intent::ForceStop];
        assert_eq!(json!(intents), json!(["Ask", "AskCurrent", "Stop", "ForceStop"]));

        let hello = Hello { protocol: 1, version: "0.1.0".to_owned(), intent: Intent::Stop };
        assert_eq!(json!(hello), json!({"protocol": 1, "version": "0.1.0", "intent": "Stop"}));

        let welcome = Welcome { protocol: 1, version: "0.1.0".to_owned(), sessions: 2, is_stopping: true };
        assert_eq!(
            json!(welcome),
            json!({"protocol": 1, "version": "0.1.0", "sessions": 2, "retiring": true})
        );
    }
}
