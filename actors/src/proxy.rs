//! The actor that owns one sandbox's listeners and tunnels.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::Context;
use airlock_proxy::{
    Decision, Egress, FdShare, LOOPBACK, LiveRules, Owner, ProxyAuth, Redactor, RouteCertificates, Rules,
    SystemNetwork,
};
use airlock_sandbox::launch::{Part, Parts, SetupError, SocketWanted};
use tokio::sync::Mutex;

use crate::Channel;
use crate::network_log::NetworkLog;
use crate::redact::{Patterns, Redaction};
use crate::secrets::SecretMessage;
use crate::supervision::{Address, Fault, Node, Role, Worker};

pub struct Proxy;

impl Worker for Proxy {
    type Message = ();
    const ROLE: Role = Role::Proxy;
}

/// What a proxy goes by.
pub struct Setup {
    pub rules: Arc<LiveRules>,
    pub egress: Egress,
    pub identities: RouteCertificates,
    pub key: Option<ProxyAuth>,
    pub log: NetworkLog,
    pub secrets: Address<SecretMessage>,
    pub share: Arc<FdShare>,
}

/// What it serves.
pub struct Sockets {
    pub parts: Parts,
    pub socket_line: OwnedFd,
    pub published: Published,
}

/// Listeners on the host, each with the port inside that it leads to.
pub struct Published(Vec<(TcpListener, u16)>);

impl Published {
    /// Unless the sandbox's network `is_apart`, a server inside has its port on the host already.
    pub fn bind(rules: &Rules, is_apart: bool) -> Result<Self, SetupError> {
        let mut bound = Vec::new();
        for (outside, inside) in
            rules.published.iter().filter(|(outside, inside)| is_apart || outside != inside)
        {
            for address in LOOPBACK.map(|address| SocketAddr::new(address, *outside)) {
                match TcpListener::bind(address) {
                    // This machine has no IPv6.
                    Err(error) if address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => {}
                    listener => {
                        let advice = format!("publish it at another port, as in 8080:{inside}");
                        bound.push((
                            listener
                                .context(format_args!("publish port {inside} at {address}"))
                                .map_err(|error| SetupError::from(error).advise(&advice))?,
                            *inside,
                        ));
                    }
                }
            }
        }
        Ok(Self(bound))
    }
}

impl Proxy {
    /// Listeners and tunnels are the node's tasks, so cutting its authority closes them all.
    pub fn new(node: &Arc<Node>, setup: Setup, sockets: Sockets) -> Result<Self, Fault> {
        let Setup { rules, egress, identities, key, log, secrets, share } = setup;
        let line = Channel::adopt(sockets.socket_line)?;
        let owner = Session { node: node.clone(), log, secrets, socket_line: Mutex::new((line, false)) };
        let proxy = airlock_proxy::Proxy::new(rules, egress, identities, SystemNetwork, owner, share);
        for (part, socket) in sockets.parts {
            let (proxy, listener) =
                (proxy.clone(), |socket| tokio::net::TcpListener::from_std(unblocked(socket)?));
            match part {
                Part::Proxy => serve(node, proxy.serve(listener(socket)?, key.clone())),
                Part::LocalPort(port) => serve(node, proxy.serve_local_port(listener(socket)?, port)),
                Part::NameServer => serve(
                    node,
                    proxy.serve_dns(tokio::net::UdpSocket::from_std(unblocked::<UdpSocket>(socket)?)?),
                ),
                #[cfg(target_os = "linux")]
                Part::Raw => serve(node, proxy.serve_direct(socket)),
                other => return Err(format!("the proxy has no use for {other:?}").into()),
            }
        }
        for (listener, inside) in sockets.published.0 {
            serve(
                node,
                proxy
                    .clone()
                    .serve_published(tokio::net::TcpListener::from_std(unblocked(listener.into())?)?, inside),
            );
        }
        Ok(Self)
    }
}

fn serve(node: &Arc<Node>, work: impl Future<Output = io::Result<()>> + Send + 'static) {
    node.spawn(async { Ok(work.await?) });
}

fn unblocked<Socket: From<OwnedFd>>(socket: OwnedFd) -> io::Result<Socket> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket.into())
}

/// The session, as its proxies see it.
struct Session {
    node: Arc<Node>,
    log: NetworkLog,
    secrets: Address<SecretMessage>,
    /// The line to PID 1, and whether an answer is due on it.
    socket_line: Mutex<(Channel, bool)>,
}

impl Owner for Session {
    type Redactor = StreamRedactor;

    async fn record(&self, decision: Decision) -> io::Result<()> {
        self.log.record(decision).await
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.node.spawn(async {
            work.await;
            Ok(())
        });
    }

    async fn sandbox_socket(&self, is_ipv6: bool) -> io::Result<OwnedFd> {
        let (line, is_due) = &mut *self.socket_line.lock().await;
        // Whoever asked last has given up.
        if *is_due {
            line.receiver.receive::<Result<(), SetupError>>().await.map(drop)?;
            *is_due = false;
        }
        line.sender.send(&SocketWanted { is_ipv6 }, &[]).await?;
        *is_due = true;
        let (made, mut fds) = line.receiver.receive::<Result<(), SetupError>>().await?;
        *is_due = false;
        made.map_err(io::Error::other)?;
        fds.pop().ok_or_else(|| io::Error::other("PID 1 sent no socket"))
    }

    async fn secret(&self, name: &str) -> io::Result<Vec<u8>> {
        let wanted = BTreeMap::from([(String::new(), name.to_owned())]);
        let lease = self
            .secrets
            .ask(|reply| SecretMessage::Lend(wanted, reply))
            .await
            .map_err(io::Error::other)?
            .map_err(io::Error::other)?;
        Ok(lease.iter().flat_map(|(_, value)| value.expose()).copied().collect())
    }

    fn redactor(&self) -> io::Result<StreamRedactor> {
        let patterns = self
            .log
            .audit
            .patterns
            .current()
            .ok_or_else(|| io::Error::other("the session has lost its secrets"))?;
        Ok(StreamRedactor(patterns, Redaction::default()))
    }

    fn redactor_for(&self, name: &str, value: &[u8]) -> io::Result<StreamRedactor> {
        Ok(StreamRedactor(Arc::new(Patterns::new([(name, value)])?), Redaction::default()))
    }
}

struct StreamRedactor(Arc<Patterns>, Redaction);

/// The copy is for another stream.
impl Clone for StreamRedactor {
    fn clone(&self) -> Self {
        Self(self.0.clone(), Redaction::default())
    }
}

impl Redactor for StreamRedactor {
    fn redact(&mut self, input: &[u8], is_last: bool) -> Vec<u8> {
        let (Self(patterns, redaction), mut output) = (self, Vec::with_capacity(input.len()));
        redaction.push(patterns, input, &mut output);
        if is_last {
            std::mem::take(redaction).finish(patterns, &mut output);
        }
        output
    }
}
