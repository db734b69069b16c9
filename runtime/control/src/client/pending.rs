//! Starts the handshake early, so that the daemon wakes up while a launcher reads its policy.

use std::time::Instant;

use airlock_base::StateDir;

use super::connection::Client;
use super::socket::{DAEMON_TIMEOUT, connect_once};
use crate::Error;
use crate::protocol::Intent;

/// A connection on which `Hello` has been sent, but `Welcome` has not been read.
pub struct PendingConnection {
    client: Client,
    started: Instant,
}

impl PendingConnection {
    /// Connects and sends `Hello`. Returns `None` on any failure: the caller then uses [`Client::connect_or_start`],
    /// which runs into the same failure and reports it.
    pub fn start(state: &StateDir) -> Option<Self> {
        state.check().ok()?;
        let socket = connect_once(&state.socket()).ok()?;
        let client = Client::from_socket(socket).ok()?;
        client.send_hello(Intent::RequestOrUpgrade).ok()?;
        Some(Self { client, started: Instant::now() })
    }

    /// Completes the handshake. Returns `None` if the daemon is stopping, or if the connection is so old that the
    /// daemon may time out before the request arrives.
    pub fn finish(self) -> Result<Option<Client>, Error> {
        if self.started.elapsed() >= DAEMON_TIMEOUT / 2 {
            return Ok(None);
        }
        self.client.finish_handshake()
    }
}
