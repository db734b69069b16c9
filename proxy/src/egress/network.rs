//! Name resolution and dialling. Both are behind a trait, so that tests of the guard never use a real network.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// How long to wait for one address before also trying the next ("Happy Eyeballs", RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The most addresses to try. A limit is needed because a name's DNS server chooses how many addresses it returns.
const MAX_ATTEMPTS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("the name has no address")]
struct NoAddress;

/// Resolves names and opens TCP connections.
pub trait NetworkIo: Send + Sync + 'static {
    /// Looks up the addresses of `name`. `permit` must be held until the lookup ends, even if the future is dropped.
    fn resolve(
        &self,
        name: &str,
        permit: OwnedSemaphorePermit,
    ) -> impl Future<Output = io::Result<Vec<IpAddr>>> + Send;

    /// Connects to exactly this address.
    fn dial(&self, address: SocketAddr) -> impl Future<Output = io::Result<TcpStream>> + Send;
}

/// The host's resolver and network.
#[derive(Debug)]
pub struct SystemNetwork;

impl NetworkIo for SystemNetwork {
    async fn resolve(&self, name: &str, permit: OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
        let name = name.to_owned();
        let (sender, receiver) = oneshot::channel();
        // A lookup cannot be cancelled, so each gets its own thread. In tokio's blocking pool, lookups that hang would
        // delay every session.
        std::thread::Builder::new().name("lookup".to_owned()).spawn(move || {
            // The receiver is gone if the caller has timed out.
            sender.send(blocking_lookup(&name)).ok();
            drop(permit);
        })?;
        receiver.await.map_err(io::Error::other)?
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(address).await
    }
}

fn blocking_lookup(name: &str) -> io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

/// Connects to the first of `addresses` that accepts, and returns the stream with that address.
///
/// Attempts overlap, so an unresponsive address delays the next only briefly. If all fail, the first error is returned.
pub async fn dial_any(
    network: &impl NetworkIo,
    addresses: &[IpAddr],
    port: u16,
) -> io::Result<(TcpStream, IpAddr)> {
    let attempt = async |address| Ok((network.dial(SocketAddr::new(address, port)).await?, address));
    let mut untried = interleave_families(addresses).into_iter().take(MAX_ATTEMPTS);
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            attempts.push(attempt(address));
        }
        tokio::select! {
            result = attempts.next() => match result {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other(NoAddress))),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY), if untried.len() > 0 => {}
        }
    }
}

/// Reorders `addresses` so that IPv4 and IPv6 take turns: the first of each family, then the second of each, and so on.
fn interleave_families(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let (mut ipv4_count, mut ipv6_count) = (0usize, 0usize);
    let mut ranked = Vec::new();
    for &address in addresses {
        let count = if address.is_ipv4() { &mut ipv4_count } else { &mut ipv6_count };
        ranked.push((*count, address));
        *count += 1;
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}
