//! The actor that owns one sandbox's listeners and tunnels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::sync::Arc;

#[cfg(target_os = "linux")]
use airlock_proxy::SynListener;
use airlock_proxy::{
    Decision, Egress, FdShare, LiveRules, LoginCallback, LoginHandler, Owner, ProxyAuth, Redactor,
    RouteCertificates, Rules, SystemNetwork,
};
use airlock_sandbox::launch::{FdRole, SandboxFds, SetupError};
use futures_util::future::{BoxFuture, pending};
use tokio::sync::{mpsc, oneshot};

use crate::redact::{LivePatterns, Patterns, Redaction};
use crate::sandbox::network_log::NetworkLog;
use crate::sandbox::ports::PortListeners;
use crate::sandbox::socket_channel::SocketChannel;
use crate::secrets::SecretMessage;
#[cfg(target_os = "linux")]
use crate::supervision::Reason;
use crate::supervision::{ActorError, Address, Node, Role, Worker};

pub struct Proxy {
    proxy: RunningProxy,
    socket_channel: Arc<SocketChannel>,
    /// Only a proxy on the host's network has a password.
    has_own_network: bool,
    /// The listener for direct connections, and the log for its last refusals.
    #[cfg(target_os = "linux")]
    direct: Option<(Arc<SynListener>, NetworkLog)>,
}

pub enum ProxyMessage {
    /// Open the listeners that the first rules need, and the second do not.
    Listen(Box<Rules>, Arc<Rules>, oneshot::Sender<Result<PortListeners, SetupError>>),
    /// Serve listeners, whose ports are in the current rules by now.
    Serve(PortListeners),
    /// Serve the network of the session's container engine, until that engine ends.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has containers"))]
    ServeContainers(Vec<OwnedFd>),
}

impl Worker for Proxy {
    type Message = ProxyMessage;
    const ROLE: Role = Role::Proxy;

    async fn handle(
        &mut self,
        this: &Address<ProxyMessage>,
        message: ProxyMessage,
    ) -> Result<(), ActorError> {
        match message {
            // The reply fails only if the session is ending.
            ProxyMessage::Listen(rules, current, reply) => {
                _ = reply.send(self.listen(&rules, &current).await)
            }
            ProxyMessage::Serve(listeners) => self.serve_ports(this.node(), listeners)?,
            #[cfg(target_os = "linux")]
            ProxyMessage::ServeContainers(fds) => {
                let session = self.socket_channel.clone();
                serve(this.node(), super::containers::network::serve(self.proxy.clone(), session, fds));
            }
            #[cfg(not(target_os = "linux"))]
            ProxyMessage::ServeContainers(_) => {}
        }
        Ok(())
    }

    /// Records the closed ports that the command tried just before it exited. Background processes are still running,
    /// so this must not wait for the audit log. A revocation does not even wait for the lookup.
    #[cfg(target_os = "linux")]
    async fn finish(self, _: &Node, reason: &Reason) {
        let (Reason::Exited(_), Some((listener, log))) = (reason, &self.direct) else { return };
        match self.proxy.unrecorded_refusals(listener).await {
            Ok(refusals) => refusals.into_iter().for_each(|refusal| log.record_after(refusal)),
            Err(error) => tracing::error!("cannot read a sandbox's last connection attempts: {error}"),
        }
    }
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

pub(super) type RunningProxy = Arc<airlock_proxy::Proxy<SystemNetwork, ProxyOwner>>;

/// The sockets that a proxy serves.
pub struct ProxySockets {
    pub fds: SandboxFds,
    pub socket_channel: OwnedFd,
    pub published: PortListeners,
}

impl Proxy {
    /// Listeners and tunnels run as tasks of `node`, so revoking the node closes them all.
    pub fn new(node: &Arc<Node>, config: ProxyConfig, sockets: ProxySockets) -> Result<Self, ActorError> {
        let ProxyConfig { rules, egress, certificates, auth, log, secrets, login, fd_share } = config;
        let (login, callbacks) =
            login.map(|login| ((login.handler, login.patterns), login.callbacks)).unzip();
        let socket_channel = Arc::new(SocketChannel::adopt(sockets.socket_channel)?);
        let owner = ProxyOwner {
            node: node.clone(),
            log: log.clone(),
            secrets,
            login,
            socket_channel: socket_channel.clone(),
        };
        let proxy = airlock_proxy::Proxy::new(rules, egress, certificates, SystemNetwork, owner, fd_share);
        #[cfg(target_os = "linux")]
        let mut direct = None;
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
                FdRole::RawSocket => {
                    let listener = Arc::new(SynListener::new(socket)?);
                    direct = Some((listener.clone(), log.clone()));
                    serve(node, proxy.serve_direct(listener));
                }
                other => return Err(UnexpectedFd(other).into()),
            }
        }
        let actor = Self {
            proxy: proxy.clone(),
            socket_channel,
            has_own_network: auth.is_none(),
            #[cfg(target_os = "linux")]
            direct,
        };
        actor.serve_ports(node, sockets.published)?;
        if let Some(callbacks) = callbacks {
            serve(node, serve_login_callbacks(proxy, callbacks, actor.has_own_network));
        }
        Ok(actor)
    }

    async fn listen(&self, rules: &Rules, current: &Rules) -> Result<PortListeners, SetupError> {
        let mut listeners = PortListeners::publish(rules, current, self.has_own_network)?;
        for address in rules.local_addresses() {
            if self.has_own_network && !current.local_ports.contains(&address.port()) {
                let socket = self.socket_channel.request_socket(address.is_ipv6()).await;
                listeners.add_local(socket, address)?;
            }
        }
        Ok(listeners)
    }

    fn serve_ports(&self, node: &Arc<Node>, listeners: PortListeners) -> io::Result<()> {
        for (socket, port) in listeners.local {
            serve(node, self.proxy.clone().serve_local_port(tcp_listener(socket)?, port));
        }
        for (listener, key) in listeners.published {
            serve(node, self.proxy.clone().serve_published(tcp_listener(listener.into())?, key));
        }
        Ok(())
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

pub(super) fn tcp_listener(socket: OwnedFd) -> io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::from_std(non_blocking(socket)?)
}

pub(super) fn non_blocking<Socket: From<OwnedFd>>(socket: OwnedFd) -> io::Result<Socket> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket.into())
}

/// Gives the proxy crate access to the session's audit log, secrets and sandbox.
pub(super) struct ProxyOwner {
    node: Arc<Node>,
    log: NetworkLog,
    secrets: Address<SecretMessage>,
    login: Option<(Arc<dyn LoginHandler>, LivePatterns)>,
    socket_channel: Arc<SocketChannel>,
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
        self.socket_channel.request_socket(is_ipv6).await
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
pub(super) struct StreamRedactor(Vec<(Arc<Patterns>, Redaction)>);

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
