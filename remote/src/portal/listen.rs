//! The listeners of the portal and of the roost.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::Context;
use airlock_proxy::LOOPBACK;
use axum::{Extension, Router};
use futures_util::future::try_join_all;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::io::Errno;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use crate::Error;

const HTTP_PORT: u16 = 8080;
const HTTPS_PORT: u16 = 8443;
const HEAD_TIME: Duration = Duration::from_secs(5);
const LARGEST_HEAD: usize = 64 << 10;
/// For the kernel to choose a port that is free in both families.
const TRIES: usize = 8;

/// For connections that have not become WebSockets.
#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub time: Duration,
}

/// The address that a request came from.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// Where to listen. Text parses only to one on loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    /// `None` is `localhost`.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse() {
            return Ok(Self { ip: None, port });
        }
        let address = text.parse::<SocketAddr>().ok().filter(|address| address.ip().is_loopback());
        address.map(|address| Self { ip: Some(address.ip()), port: address.port() }).ok_or(
            "the portal listens only on loopback; give a port, localhost:PORT, 127.0.0.1:PORT or [::1]:PORT, and reach it from elsewhere with `ssh -L`",
        )
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(out),
            None => write!(out, "localhost:{}", self.port),
        }
    }
}

impl Address {
    pub fn usual(is_https: bool) -> Self {
        Self { ip: None, port: if is_https { HTTPS_PORT } else { HTTP_PORT } }
    }

    /// Returns the listeners, and the address with the port that they got.
    pub fn bind(self) -> Result<(Vec<TcpListener>, Self), Error> {
        let spare_tries = if self.port == 0 { TRIES } else { 0 };
        (0..spare_tries).find_map(|_| self.bind_once().ok()).map_or_else(|| self.bind_once(), Ok)
    }

    /// A browser tries both addresses of `localhost`, and whoever held the other would be sent the token.
    fn bind_once(mut self) -> Result<(Vec<TcpListener>, Self), Error> {
        let mut listeners = Vec::new();
        for ip in self.ip.map_or(LOOPBACK.to_vec(), |ip| vec![ip]) {
            let address = SocketAddr::new(ip, self.port);
            let has_no_such_family = |error: &io::Error| {
                error.kind() == ErrorKind::AddrNotAvailable
                    || Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT)
            };
            match TcpListener::bind(address)
                .and_then(|listener| Ok((listener.local_addr()?.port(), listener)))
            {
                Ok((port, listener)) => {
                    self.port = port;
                    listeners.push(listener);
                }
                Err(error) if !listeners.is_empty() && has_no_such_family(&error) => {}
                Err(cause) => return Err(Error::Listen { address, cause }),
            }
        }
        Ok((listeners, self))
    }
}

pub async fn serve(
    listeners: Vec<TcpListener>,
    tls: Option<Arc<ServerConfig>>,
    router: Router,
    limits: Limits,
) -> io::Result<()> {
    try_join_all(listeners.into_iter().map(|listener| accept(listener, tls.clone(), &router, limits)))
        .await
        .map(drop)
}

/// Drives `serving` until SIGINT or SIGTERM. `announce` is called once those are caught, and `operation` names a failure.
pub async fn until_interrupted(
    serving: impl Future<Output = io::Result<()>>,
    operation: &str,
    announce: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
    let (mut interrupt, mut terminate) =
        (interrupt.context("catch SIGINT")?, terminate.context("catch SIGTERM")?);
    announce()?;
    tokio::select! {
        failed = serving => Ok(failed.context(operation)?),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn accept(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    router: &Router,
    limits: Limits,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (mut listener, slots) =
        (tokio::net::TcpListener::from_std(listener)?, Arc::new(Semaphore::new(limits.connections)));
    loop {
        let slot = slots.clone().acquire_owned().await.map_err(io::Error::other)?;
        // This one waits out a shortage of descriptors.
        let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
        let (tls, router) = (tls.clone(), router.clone());
        let serving = async move {
            let _slot = slot;
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => speak(TlsAcceptor::from(tls).accept(stream).await?, peer.ip(), router).await,
                None => speak(stream, peer.ip(), router).await,
            }
        };
        // What goes wrong with a connection is its client's to report.
        tokio::spawn(tokio::time::timeout(limits.time, serving));
    }
}

/// Serves one connection.
pub async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: IpAddr,
    router: Router,
) -> io::Result<()> {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(LARGEST_HEAD)
        .keep_alive(false);
    server
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(Extension(Peer(peer)).layer(router)))
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
