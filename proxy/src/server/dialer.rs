//! The steps that every outbound connection takes: check the rules, guard the addresses, record the decision, dial.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::budget::{FdShare, FdSlot};
use super::error::ProxyError;
use super::live_rules::{Approval, LiveRules};
use super::owner::Owner;
use super::timeouts::{DIAL_TIMEOUT, with_deadline};
use crate::egress::{
    Egress, NetworkIo, OutboundStream, UpstreamError, UpstreamProxy, dial_any, open_tunnel, set_tcp_options,
};
use crate::hosts::{Host, Target};
use crate::rules::{Decision, MAX_TUNNELS, Refusal, Resolution, Route, Rules, Verdict, Via};
use crate::tls::server_name;

/// The most DNS lookups that one sandbox may have running.
pub const MAX_LOOKUPS: usize = 16;
/// Behind an upstream proxy, the local resolver may never answer for external names, so the wait is short.
const LOOKUP_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// After such a lookup times out, the name is not looked up again for this long.
const TIMED_OUT_LOOKUP_TTL: Duration = Duration::from_secs(60);

/// Decides on and opens the outbound connections of one sandbox.
pub struct Dialer<N, O> {
    pub rules: Arc<LiveRules>,
    pub owner: O,
    pub fd_share: Arc<FdShare>,
    pub tunnel_slots: Arc<Semaphore>,
    pub lookup_slots: Arc<Semaphore>,
    egress: Egress,
    network: N,
    /// The names whose lookup timed out behind an upstream proxy, with the time at which that happened.
    timed_out_lookups: Mutex<HashMap<String, Instant>>,
    /// Loaded on first use.
    tls_config: OnceCell<ClientConfig>,
}

/// What an allowed client is connected to.
pub enum Destination {
    Tunnel(Connection),
    /// Nothing is dialled for a route until a request has passed its checks.
    Route(Target, Route),
}

/// An open outbound connection.
pub struct Connection {
    pub stream: OutboundStream,
    pub permit: Permit,
}

/// Records what a connection was allowed for, and counts the connection against the sandbox's limits.
pub struct Permit {
    target: Target,
    /// The address that was dialled, or `None` for a connection through an upstream proxy.
    address: Option<IpAddr>,
    via: Via,
    approval: Approval,
    _slot: TunnelSlot,
}

struct TunnelSlot {
    _tunnel: OwnedSemaphorePermit,
    _fds: FdSlot,
}

impl Permit {
    /// Completes when the rules stop allowing this connection, or its target gains or loses a route.
    pub async fn revoked(&self, rules: &LiveRules) {
        rules
            .wait_until(|rules| !self.is_valid(&self.approval.apply(rules.clone(), &self.target.host)))
            .await;
    }

    fn is_valid(&self, rules: &Rules) -> bool {
        let has_route = rules.route_for(&self.target).is_some();
        let is_for_route = self.via == Via::Route;
        rules.allows_connection(&self.target, self.address) && has_route == is_for_route
    }
}

/// What to dial for a connection that has passed the guard.
enum NextHop<'a> {
    Server(Vec<IpAddr>),
    Upstream(&'a UpstreamProxy),
}

#[derive(Debug, thiserror::Error)]
enum TlsError {
    #[error(
        "TLS with {0} failed: {1}; if your company's root certificate signs it, add that to network.extra_ca"
    )]
    InvalidCertificate(Host, io::Error),
    #[error("TLS with {0} failed: {1}")]
    Handshake(Host, io::Error),
}

impl<N: NetworkIo, O: Owner> Dialer<N, O> {
    pub fn new(rules: Arc<LiveRules>, egress: Egress, network: N, owner: O, fd_share: Arc<FdShare>) -> Self {
        Self {
            rules,
            owner,
            fd_share,
            tunnel_slots: Arc::new(Semaphore::new(MAX_TUNNELS)),
            lookup_slots: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            egress,
            network,
            timed_out_lookups: Mutex::default(),
            tls_config: OnceCell::new(),
        }
    }

    /// Handles a client's request for a tunnel to `target`.
    pub async fn open(&self, target: &Target, via: Via) -> Result<Destination, ProxyError> {
        let approval = self.wait_for_operator(target, via).await?;
        match self.allowed_route(target) {
            Some(route) => Ok(Destination::Route(target.clone(), route)),
            None => self.connect_with(target, via, approval).await.map(Destination::Tunnel),
        }
    }

    /// If the rules ask about `target`, waits until the operator has decided. The caller must still check the rules,
    /// which refuse the target if the wait timed out or too many connections were waiting.
    pub async fn wait_for_operator(&self, target: &Target, via: Via) -> Result<Approval, ProxyError> {
        let approval = self.rules.take_approval(&target.host);
        if approval == Approval::Once || !self.rules.current().needs_approval(target) {
            return Ok(approval);
        }
        let Some(waiting) = self.rules.add_waiting(target) else { return Ok(Approval::None) };
        if waiting.is_first {
            self.record(Decision::new(Some(target), via, Verdict::Ask)).await?;
        }
        Ok(waiting.wait().await)
    }

    /// The route of `target`, if the target has a route and is allowed.
    pub fn allowed_route(&self, target: &Target) -> Option<Route> {
        let rules = self.rules.current();
        let route = rules.route_for(target)?;
        rules.evaluate(target).is_ok().then(|| route.clone())
    }

    /// Opens a connection that reaches the server, with a tunnel through the upstream proxy if one applies.
    pub async fn connect(&self, target: &Target, via: Via) -> Result<Connection, ProxyError> {
        self.connect_with(target, via, Approval::None).await
    }

    async fn connect_with(
        &self,
        target: &Target,
        via: Via,
        approval: Approval,
    ) -> Result<Connection, ProxyError> {
        let deadline = Instant::now() + DIAL_TIMEOUT;
        let (mut connection, upstream) = self.connect_next_hop(target, via, approval, deadline).await?;
        if let Some(proxy) = upstream {
            let tunnel = Box::pin(open_tunnel(proxy, &mut connection.stream, target));
            with_deadline(deadline, tunnel).await.map_err(ProxyError::unreachable)?;
        }
        Ok(connection)
    }

    /// Opens a connection to the server, or to the upstream proxy. In the second case the proxy is returned too.
    pub async fn connect_next_hop(
        &self,
        target: &Target,
        via: Via,
        approval: Approval,
        deadline: Instant,
    ) -> Result<(Connection, Option<&UpstreamProxy>), ProxyError> {
        let (next_hop, slot) = self.decide(target, via, approval, deadline).await?;
        let permit = |address| Permit { target: target.clone(), address, via, approval, _slot: slot };
        match next_hop {
            NextHop::Server(addresses) => {
                let dial = dial_any(&self.network, &addresses, target.port);
                let (tcp, address) = with_deadline(deadline, dial).await.map_err(ProxyError::unreachable)?;
                set_tcp_options(&tcp).map_err(ProxyError::unreachable)?;
                Ok((Connection { stream: Either::Left(tcp), permit: permit(Some(address)) }, None))
            }
            NextHop::Upstream(proxy) => {
                let stream = with_deadline(deadline, Box::pin(self.dial_upstream(proxy)))
                    .await
                    .map_err(|error| ProxyError::unreachable(UpstreamError::Io(error).at(proxy)))?;
                Ok((Connection { stream, permit: permit(None) }, Some(proxy)))
            }
        }
    }

    /// Applies the rules and the guard to `target`, and records the decision.
    async fn decide(
        &self,
        target: &Target,
        via: Via,
        approval: Approval,
        deadline: Instant,
    ) -> Result<(NextHop<'_>, TunnelSlot), ProxyError> {
        let rules = approval.apply(self.rules.current(), &target.host);
        let allowed = match rules.evaluate(target) {
            Ok(allowed) => allowed,
            Err(refusal) => return Err(self.refuse(Some(target), via, refusal).await),
        };
        let Some(slot) = self.try_acquire_slot() else {
            return Err(self.refuse(Some(target), via, Refusal::TooManyTunnels).await);
        };
        let next_hop = self.find_next_hop(&rules, target, allowed.resolution, deadline).await;
        // On failure the slot is released here, without waiting for the audit log.
        let result = next_hop.map(|next_hop| (next_hop, slot));
        let addresses = match &result {
            Ok((NextHop::Server(addresses), _)) => addresses.clone(),
            Err(ProxyError::Refused(refusal)) => {
                return Err(self.refuse(Some(target), via, refusal.clone()).await);
            }
            // A target whose lookup failed is still recorded as allowed.
            Ok((NextHop::Upstream(_), _)) | Err(_) => Vec::new(),
        };
        let verdict = match allowed.ignored_refusal {
            Some(refusal) => Verdict::Observe(addresses, refusal),
            None => Verdict::Allow(addresses),
        };
        self.record(Decision::new(Some(target), via, verdict)).await?;
        result
    }

    fn try_acquire_slot(&self) -> Option<TunnelSlot> {
        Some(TunnelSlot {
            _tunnel: self.tunnel_slots.clone().try_acquire_owned().ok()?,
            _fds: self.fd_share.try_acquire()?,
        })
    }

    /// Looks up the target if needed, and applies the private-address guard to the result.
    async fn find_next_hop(
        &self,
        rules: &Rules,
        target: &Target,
        resolution: Resolution<'_>,
        deadline: Instant,
    ) -> Result<NextHop<'_>, ProxyError> {
        match (resolution, self.egress.upstream_for(target)) {
            (Resolution::Fixed(_), Some(proxy)) if matches!(target.host, Host::Address(_)) => {
                Ok(NextHop::Upstream(proxy))
            }
            // A pinned name bypasses the upstream proxy, which would resolve the name for itself.
            (Resolution::Fixed(addresses), _) => Ok(NextHop::Server(addresses)),
            (Resolution::Lookup(name), None) => {
                let resolved =
                    with_deadline(deadline, self.resolve(name)).await.map_err(ProxyError::unreachable)?;
                Ok(NextHop::Server(rules.guard_addresses(&resolved)?))
            }
            (Resolution::Lookup(name), Some(proxy)) => {
                // The upstream proxy resolves the name again and picks any address, so every address must pass.
                for address in self.resolve_behind_proxy(name, deadline).await? {
                    rules.guard_addresses(&[address])?;
                }
                Ok(NextHop::Upstream(proxy))
            }
        }
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let permit = self.lookup_slots.clone().acquire_owned().await.map_err(io::Error::other)?;
        self.network.resolve(name, permit).await
    }

    /// The addresses that the local resolver knows for `name`, which may be none.
    ///
    /// An empty result passes the guard, so it is returned only for a lookup that really ran. Otherwise a sandbox could
    /// bypass the guard by using up the lookup slots or the process's resources.
    async fn resolve_behind_proxy(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, ProxyError> {
        let is_recent = |timed_out_at: &Instant| timed_out_at.elapsed() < TIMED_OUT_LOOKUP_TTL;
        if self.timed_out_lookups.lock().get(name).is_some_and(is_recent) {
            return Ok(Vec::new());
        }
        let Ok(Ok(permit)) = timeout_at(deadline, self.lookup_slots.clone().acquire_owned()).await else {
            return Err(Refusal::TooManyTunnels.into());
        };
        match timeout(LOOKUP_TIMEOUT_BEHIND_PROXY, self.network.resolve(name, permit)).await {
            Ok(Ok(addresses)) => Ok(addresses),
            // An OS error means that the lookup could not run.
            Ok(Err(error)) if error.raw_os_error().is_some() => Err(ProxyError::unreachable(error)),
            Ok(Err(_not_found)) => Ok(Vec::new()),
            Err(_elapsed) => {
                let mut timed_out = self.timed_out_lookups.lock();
                timed_out.retain(|_, timed_out_at| is_recent(timed_out_at));
                timed_out.insert(name.to_owned(), Instant::now());
                Ok(Vec::new())
            }
        }
    }

    /// Connects to the upstream proxy. The user configured its address, so the private-address guard does not apply.
    async fn dial_upstream(&self, proxy: &UpstreamProxy) -> io::Result<OutboundStream> {
        let Target { host, port } = &proxy.address;
        let addresses = match host {
            Host::Name(name) => self.resolve(name).await?,
            Host::Address(address) => vec![*address],
        };
        let (tcp, _) = dial_any(&self.network, &addresses, *port).await?;
        set_tcp_options(&tcp)?;
        if proxy.needs_tls() {
            Ok(Either::Right(Box::new(self.start_tls(tcp, host, &[]).await?)))
        } else {
            Ok(Either::Left(tcp))
        }
    }

    /// Runs a TLS handshake on `stream`, and verifies against the user's roots that the peer is `host`.
    pub async fn start_tls<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        host: &Host,
        alpn_protocols: &[&[u8]],
    ) -> io::Result<TlsStream<S>> {
        let mut config = self.tls_config.get_or_try_init(|| self.egress.roots.client_config()).await?.clone();
        config.alpn_protocols = alpn_protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let result = TlsConnector::from(Arc::new(config)).connect(server_name(host)?, stream).await;
        result.map_err(|error| io::Error::other(TlsError::new(host.clone(), error)))
    }

    pub async fn record(&self, decision: Decision) -> Result<(), ProxyError> {
        self.owner.record(decision).await.map_err(|error| ProxyError::AuditLog(Arc::new(error)))
    }

    /// Records a refusal, and returns the error for the client.
    pub async fn refuse(&self, target: Option<&Target>, via: Via, refusal: Refusal) -> ProxyError {
        match self.record(Decision::new(target, via, Verdict::Deny(refusal.clone()))).await {
            Ok(()) => ProxyError::Refused(refusal),
            Err(error) => error,
        }
    }
}

impl TlsError {
    fn new(host: Host, error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::InvalidCertificate(host, error),
            _ => Self::Handshake(host, error),
        }
    }
}
