//! Reports the connections to the sandbox's loopback that a local port would have served.
//!
//! The kernel refuses such a connection at once. It counts only if the host has a server on that port, because programs
//! also poll for servers of their own that are still starting.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::egress::NetworkIo;
use crate::hosts::{Host, Target};
use crate::rules::{Refusal, Rules, Via};
use crate::server::dialer::Dialer;
use crate::server::owner::Owner;

/// The host's servers are looked up for at most [`MAX_RECENT`] ports in this time, and once for each.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RECENT: usize = 8;
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// The ports that the sandbox has found closed.
#[derive(Default)]
pub struct ClosedPorts {
    /// When each port was last added.
    recent: Mutex<BTreeMap<u16, Instant>>,
    /// The ports that are not looked up yet. A port stays here if its lookup is cancelled.
    unchecked: Mutex<BTreeSet<u16>>,
}

impl ClosedPorts {
    /// Returns whether `port` needs a [`Self::report`].
    pub fn add(&self, port: u16, rules: &Rules) -> bool {
        let mut recent = self.recent.lock();
        recent.retain(|_, added| added.elapsed() < RECHECK_INTERVAL);
        // The host's listener for a published port is the proxy's own.
        let is_published = rules.published.iter().any(|(a, b)| [*a, *b].contains(&port));
        if is_published || recent.len() >= MAX_RECENT || recent.contains_key(&port) {
            return false;
        }
        recent.insert(port, Instant::now());
        self.unchecked.lock().insert(port)
    }

    /// Records a refusal, if the host listens on `port`.
    pub async fn report<N: NetworkIo, O: Owner>(&self, dialer: &Dialer<N, O>, port: u16) {
        let is_listening = tokio::task::spawn_blocking(move || host_listens_on(port)).await;
        self.unchecked.lock().remove(&port);
        // If the host's sockets cannot be listed, a needless report is better than a missing one.
        if !matches!(is_listening, Ok(Ok(false))) {
            let target = Target { host: Host::localhost(), port };
            dialer.refuse(Some(&target), Via::LocalPort, Refusal::LocalPort).await;
        }
    }

    /// Reports each port that is not looked up yet.
    pub async fn report_all<N: NetworkIo, O: Owner>(&self, dialer: &Dialer<N, O>) {
        let ports = self.unchecked.lock().clone();
        for port in ports {
            self.report(dialer, port).await;
        }
    }
}

/// Reads the kernel's table, so that the server sees no connection.
fn host_listens_on(port: u16) -> io::Result<bool> {
    let suffix = format!(":{port:04X}");
    for path in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let table = match std::fs::read_to_string(path) {
            // This machine has no IPv6.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result?,
        };
        // The columns start with a number, the local address, the remote address and the state.
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace().take(4)));
        if rows.any(|row| matches!(row[..], [_, local, _, LISTENING] if local.ends_with(&suffix))) {
            return Ok(true);
        }
    }
    Ok(false)
}
