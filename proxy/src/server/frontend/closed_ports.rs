//! Reports the connections to the sandbox's loopback that a local port would have served.
//!
//! The kernel refuses such a connection at once. It counts only if the host has a server on that port, because programs
//! also poll for servers of their own that are still starting.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::egress::NetworkIo;
use crate::hosts::{Host, Target};
use crate::rules::{Refusal, Via};
use crate::server::dialer::Dialer;
use crate::server::owner::Owner;

/// The host's servers are looked up for at most [`MAX_RECENT`] ports in this time, and once for each.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RECENT: usize = 8;
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// When each port was last looked up.
#[derive(Default)]
pub struct ClosedPorts(BTreeMap<u16, Instant>);

impl ClosedPorts {
    /// Records a refusal in the background, if the host listens on `port`.
    pub fn report<N: NetworkIo, O: Owner>(&mut self, dialer: &Arc<Dialer<N, O>>, port: u16) {
        self.0.retain(|_, checked| checked.elapsed() < RECHECK_INTERVAL);
        // The host's listener for a published port is the proxy's own.
        let is_published = dialer.rules.current().published.iter().any(|(a, b)| [*a, *b].contains(&port));
        if is_published || self.0.len() >= MAX_RECENT || self.0.contains_key(&port) {
            return;
        }
        self.0.insert(port, Instant::now());
        let reporter = dialer.clone();
        dialer.owner.spawn(async move {
            // If the host's sockets cannot be listed, a needless report is better than a missing one.
            if !matches!(tokio::task::spawn_blocking(move || host_listens_on(port)).await, Ok(Ok(false))) {
                let target = Target { host: Host::localhost(), port };
                reporter.refuse(Some(&target), Via::LocalPort, Refusal::LocalPort).await;
            }
        });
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
