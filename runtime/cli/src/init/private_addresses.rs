//! Finds the routes whose hosts are on the user's own network. The proxy refuses such a host unless the policy has its
//! address.

use std::collections::BTreeSet;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use airlock_base::{Context, IoError};
use airlock_policy::language::Scheme;

use super::findings::Findings;
use super::note::Note;

/// A name that takes longer is treated as public. If it is not, the exit report says what to add.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub fn find(findings: &mut Findings) -> Result<(), IoError> {
    let routes =
        findings.routes.iter().filter(|route| route.may_be_private && !route.url.target.host.is_localhost());
    let names: BTreeSet<String> = routes.map(|route| route.url.target.host.to_string()).collect();
    let (sender, results) = mpsc::channel();
    for name in names.into_iter().filter(|name| !findings.pinned_by_user.contains_key(name)) {
        let sender = sender.clone();
        let look_up = move || {
            let addresses = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
            let addresses: Vec<IpAddr> = addresses.map(|address| address.ip()).collect();
            // Nobody receives the result after the timeout.
            sender.send((name, addresses)).ok();
        };
        std::thread::Builder::new().spawn(look_up).context("start a thread")?;
    }
    drop(sender);

    let deadline = Instant::now() + LOOKUP_TIMEOUT;
    while let Ok((name, addresses)) = results.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        let Some(address) = addresses.iter().min().filter(|_| addresses.iter().all(is_on_own_network)) else {
            continue;
        };
        // Without TLS or SSH, nothing shows that the device at the address is the one that the name stands for.
        let mut urls = findings.routes.iter().map(|route| &route.url);
        match urls.find(|url| url.scheme == Scheme::Http && url.target.host.to_string() == name) {
            Some(url) => findings.note(Note::PrivateWithoutTls(url.clone())),
            None => _ = findings.pinned.insert(name, *address),
        }
    }
    Ok(())
}

/// Link-local addresses do not count, because clouds serve their credentials there.
fn is_on_own_network(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_vpn = matches!(address.octets(), [100, 64..=127, ..]);
            address.is_private() || address.is_loopback() || is_vpn
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
    }
}
