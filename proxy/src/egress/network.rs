//! The proxy's way out, behind a trait so that the guard is tested without dialling anything.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// The head start of each address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// A name's server chooses how many addresses it has.
const MAX_ATTEMPTS: usize = 8;

/// Resolves and dials.
pub trait Network: Send + Sync + 'static {
    /// The addresses of `name`. `slot` is held until the lookup is over, even if nobody waits that long.
    fn resolve(
        &self,
        name: &str,
        slot: OwnedSemaphorePermit,
    ) -> impl Future<Output = io::Result<Vec<IpAddr>>> + Send;
    /// Connects to exactly this address.
    fn dial(&self, address: SocketAddr) -> impl Future<Output = io::Result<TcpStream>> + Send;
}

/// The host's own resolver and network.
#[derive(Debug)]
pub struct SystemNetwork;

impl Network for SystemNetwork {
    /// A lookup cannot be cancelled. In the runtime's pool of threads, those that hang would hold up every session.
    async fn resolve(&self, name: &str, slot: OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
        let (name, (reply, answer)) = (name.to_owned(), oneshot::channel());
        std::thread::Builder::new().name("lookup".to_owned()).spawn(move || {
            let found = (name, 0).to_socket_addrs().map(|found| found.map(|address| address.ip()).collect());
            // The client may have given up.
            drop((reply.send(found), slot));
        })?;
        answer.await.map_err(io::Error::other)?
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = TcpStream::from_std(socket.into())?;
        // A server on this machine has answered already, which saves a turn of the event loop.
        if stream.peer_addr().is_ok() {
            return Ok(stream);
        }
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(stream), Err)
    }
}

/// The first of `addresses` to answer. The two families take turns, and a silent address delays the next only briefly.
pub async fn dial_any(
    network: &impl Network,
    addresses: &[IpAddr],
    port: u16,
) -> io::Result<(TcpStream, IpAddr)> {
    if let [address] = *addresses {
        return Ok((network.dial(SocketAddr::new(address, port)).await?, address));
    }
    let mut places = [0, 0];
    let mut ordered: Vec<(usize, IpAddr)> = Vec::new();
    for address in addresses {
        let place = &mut places[usize::from(address.is_ipv6())];
        ordered.push((*place, *address));
        *place += 1;
    }
    ordered.sort_by_key(|(place, _)| *place);
    let mut untried = ordered.into_iter().take(MAX_ATTEMPTS).map(|(_, address)| address);
    let attempt = async |address| Ok((network.dial(SocketAddr::new(address, port)).await?, address));
    let (mut attempts, mut first_error) = (FuturesUnordered::new(), None);
    loop {
        attempts.extend(untried.next().map(&attempt));
        tokio::select! {
            ended = attempts.next() => match ended {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = tokio::time::sleep(STAGGER), if untried.len() > 0 => {}
        }
    }
}
