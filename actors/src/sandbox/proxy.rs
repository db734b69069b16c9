//! The actor that owns one sandbox's listeners and tunnels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::Context;
use airlock_proxy::{
    Decision, Egress, FdShare, LOOPBACK, LiveRules, LoginCallback, LoginHandler, Owner, ProxyAuth, Redactor,
    RouteCertificates, Rules, SystemNetwork,
};
use airlock_sandbox::launch::{FdRole, SandboxFds, SetupError, SocketRequest};
use futures_util::future::{BoxFuture, pending};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::async_io::Channel;
use crate::redact::{LivePatterns, Patterns, Redaction};
use crate::sandbox::network_log::NetworkLog;
use crate::secrets::SecretMessage;
use crate::supervision::{ActorError, Address, Node, Role, Worker};

pub struct Proxy;

impl Worker for Proxy {
    type Message = ();
    const ROLE: Role = Role::Proxy;
}

/// A proxy's configuration.
pub struct ProxyConfig {
    pub rules: Arc<LiveRules>,
    pub egress: Egress,
    pub certificates: RouteCertificates,
    pub auth: Option<ProxyAuth>,
    pub log: NetworkLog,
    pub secrets: Address<SecretMessage>,
    pub login: Option<ProxyLogin>,
    pub fd_share: Arc<FdShare>,
}

/// The agent's login, for the routes that serve it.
pub struct ProxyLogin {
    pub handler: Arc<dyn LoginHandler>,
    /// The login's tokens, to redact from responses.
    pub patterns: LivePatterns,
    pub callbacks: mpsc::Receiver<CallbackRequest>,
}

/// A request to listen for a login's callback, instead of for the previous one.
pub type CallbackRequest = (LoginCallback, oneshot::Sender<io::Result<()>>);

type RunningProxy = Arc<airlock_proxy::Proxy<SystemNetwork, ProxyOwner>>;

/// The sockets that a proxy serves.
pub struct ProxySockets {
    pub fds: SandboxFds,
    pub socket_channel: OwnedFd,
    pub published: PublishedPorts,
}

/// The listeners on the host, each with the port in the sandbox to which it forwards.
pub struct PublishedPorts(Vec<(TcpListener, u16)>);

impl PublishedPorts {
    /// If the sandbox shares the host's network, a port that keeps its number needs no listener.
    pub fn bind(rules: &Rules, has_own_network: bool) -> Result<Self, SetupError> {
        let mut listeners = Vec::new();
        for (host_port, sandbox_port) in rules.published.iter() {
            if !has_own_network && host_port == sandbox_port {
                continue;
            }
            for address in LOOPBACK.map(|address| SocketAddr::new(address, *host_port)) {
                match TcpListener::bind(address) {
                    // This machine has no IPv6.
                    Err(error) if address.is_ipv6() && error.kind() != ErrorKind::AddrInUse => {}
                    listener => {
                        let advice = format!("publish it at another port, as in 8080:{sandbox_port}");
                        let listener = listener
                            .context(format_args!("publish port {sandbox_port} at {address}"))
                            .map_err(|error| SetupError::from(error).advise(&advice))?;
                        listeners.push((listener, *sandbox_port));
                    }
                }
            }
        }
        Ok(Self(listeners))
    }
}

impl Proxy {
    /// Listeners and tunnels run as tasks of `node`, so revoking the node closes them all.
    pub fn new(node: &Arc<Node>, config: ProxyConfig, sockets: ProxySockets) -> Result<Self, ActorError> {
        let ProxyConfig { rules, egress, certificates, auth, log, secrets, login, fd_share } = config;
        let (login, callbacks) =
            login.map(|login| ((login.handler, login.patterns), login.callbacks)).unzip();
        let channel =
            SocketChannel { channel: Channel::adopt(sockets.socket_channel)?, is_response_pending: false };
        let owner =
            ProxyOwner { node: node.clone(), log, secrets, login, socket_channel: Mutex::new(channel) };
        let proxy = airlock_proxy::Proxy::new(rules, egress, certificates, SystemNetwork, owner, fd_share);
        for (role, socket) in sockets.fds {
            let proxy = proxy.clone();
            match role {
                FdRole::Proxy => serve(node, proxy.serve(tcp_listener(socket)?, auth.clone())),
                FdRole::LocalPort(port) => serve(node, proxy.serve_local_port(tcp_listener(socket)?, port)),
                FdRole::NameServer => serve(
                    node,
                    proxy.serve_dns(tokio::net::UdpSocket::from_std(non_blocking::<UdpSocket>(socket)?)?),
                ),
                #[cfg(target_os = "linux")]
                FdRole::RawSocket => serve(node, proxy.serve_direct(socket)),
                other => return Err(UnexpectedFd(other).into()),
            }
        }
        for (listener, sandbox_port) in sockets.published.0 {
            serve(node, proxy.clone().serve_published(tcp_listener(listener.into())?, sandbox_port));
        }
        if let Some(callbacks) = callbacks {
            // Only a proxy on the host's network has a password.
            serve(node, serve_login_callbacks(proxy, callbacks, auth.is_none()));
        }
        Ok(Self)
    }
}

/// If the sandbox shares the host's network, a browser reaches the agent without a listener.
async fn serve_login_callbacks(
    proxy: RunningProxy,
    mut requests: mpsc::Receiver<CallbackRequest>,
    has_own_network: bool,
) -> io::Result<()> {
    let mut serving: BoxFuture<'static, io::Result<()>> = Box::pin(pending());
    loop {
        let request = tokio::select! {
            request = requests.recv() => request,
            result = &mut serving => {
                result?;
                serving = Box::pin(pending());
                continue;
            }
        };
        let Some((callback, reply)) = request else { return Ok(()) };
        // This closes the previous listeners, whose port may be needed again.
        serving = Box::pin(pending());
        let mut result = Ok(());
        if has_own_network {
            let listeners = callback.listen().and_then(|listeners| {
                listeners.into_iter().map(|socket| tcp_listener(socket.into())).collect()
            });
            result = listeners
                .map(|listeners| serving = Box::pin(proxy.clone().serve_login_callback(listeners, callback)));
        }
        // The requester is gone only if the session is ending.
        reply.send(result).ok();
    }
}

fn serve(node: &Arc<Node>, task: impl Future<Output = io::Result<()>> + Send + 'static) {
    node.spawn(async { Ok(task.await?) });
}

fn tcp_listener(socket: OwnedFd) -> io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::from_std(non_blocking(socket)?)
}

fn non_blocking<Socket: From<OwnedFd>>(socket: OwnedFd) -> io::Result<Socket> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket.into())
}

/// Gives the proxy crate access to the session's audit log, secrets and sandbox.
struct ProxyOwner {
    node: Arc<Node>,
    log: NetworkLog,
    secrets: Address<SecretMessage>,
    login: Option<(Arc<dyn LoginHandler>, LivePatterns)>,
    /// The lock lets one tunnel at a time use the channel.
    socket_channel: Mutex<SocketChannel>,
}

/// The channel on which PID 1 creates sockets in the sandbox's network namespace.
struct SocketChannel {
    channel: Channel,
    is_response_pending: bool,
}

impl SocketChannel {
    async fn request_socket(&mut self, is_ipv6: bool) -> io::Result<OwnedFd> {
        // The previous request was cancelled before its response arrived.
        if self.is_response_pending {
            self.channel.receiver.receive::<Result<(), SetupError>>().await.map(drop)?;
            self.is_response_pending = false;
        }
        self.channel.sender.send(&SocketRequest { is_ipv6 }, &[]).await?;
        self.is_response_pending = true;
        let (result, mut fds) = self.channel.receiver.receive::<Result<(), SetupError>>().await?;
        self.is_response_pending = false;
        result.map_err(io::Error::other)?;
        fds.pop().ok_or_else(|| io::Error::other("PID 1 sent no socket"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the sandbox sent the proxy an unexpected descriptor: {0:?}")]
struct UnexpectedFd(FdRole);

impl Owner for ProxyOwner {
    type Redactor = StreamRedactor;

    async fn record(&self, decision: Decision) -> io::Result<()> {
        self.log.record(decision).await
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.node.spawn(async {
            task.await;
            Ok(())
        });
    }

    async fn sandbox_socket(&self, is_ipv6: bool) -> io::Result<OwnedFd> {
        self.socket_channel.lock().await.request_socket(is_ipv6).await
    }

    async fn secret(&self, name: &str) -> io::Result<Vec<u8>> {
        let request = BTreeMap::from([(String::new(), name.to_owned())]);
        let lease = self
            .secrets
            .ask(|reply| SecretMessage::Lease(request, reply))
            .await
            .map_err(io::Error::other)?
            .map_err(io::Error::other)?;
        Ok(lease.iter().flat_map(|(_, value)| value.expose()).copied().collect())
    }

    fn login(&self) -> Option<&Arc<dyn LoginHandler>> {
        self.login.as_ref().map(|(handler, _)| handler)
    }

    fn redactor(&self) -> io::Result<StreamRedactor> {
        let of_secrets = self.log.audit.patterns.current();
        // The route of a login needs no secret of the session's.
        if of_secrets.is_none() && self.login.is_none() {
            return Err(io::Error::other("the session's secrets are no longer available"));
        }
        let of_login = self.login.as_ref().and_then(|(_, patterns)| patterns.current());
        Ok(StreamRedactor::new(of_secrets.into_iter().chain(of_login)))
    }

    fn redactor_for(&self, name: &str, value: &[u8]) -> io::Result<StreamRedactor> {
        Ok(StreamRedactor::new([Arc::new(Patterns::new([(name, value)])?)]))
    }
}

/// Applies each set of patterns in turn.
struct StreamRedactor(Vec<(Arc<Patterns>, Redaction)>);

impl StreamRedactor {
    fn new(patterns: impl IntoIterator<Item = Arc<Patterns>>) -> Self {
        Self(patterns.into_iter().map(|patterns| (patterns, Redaction::default())).collect())
    }
}

/// A clone starts a new stream, with the same patterns.
impl Clone for StreamRedactor {
    fn clone(&self) -> Self {
        Self::new(self.0.iter().map(|(patterns, _)| patterns.clone()))
    }
}

impl Redactor for StreamRedactor {
    fn redact(&mut self, input: &[u8], is_last: bool) -> Vec<u8> {
        let mut text = Cow::Borrowed(input);
        for (patterns, redaction) in &mut self.0 {
            let mut output = Vec::with_capacity(text.len());
            redaction.push(patterns, &text, &mut output);
            if is_last {
                std::mem::take(redaction).finish(patterns, &mut output);
            }
            text = output.into();
        }
        text.into_owned()
    }
}
