//! The one decision that every connection passes: rules, guard, log, dial.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::failure::Failure;
use super::{DIAL_TIME, Proxy, within};
use crate::budget::Slot;
use crate::egress::{Wire, dial_any};
use crate::keep_alive::keep_alive;
use crate::rules::Way;
use crate::{
    Decision, Host, LiveRules, Network, Owner, Refusal, Route, Rules, Target, UpstreamProxy, Verdict, Via,
};

/// How long a connection waits for the operator.
const ASK_TIME: Duration = Duration::from_secs(60);
/// Behind a company's proxy, this machine may get no answer about outside names.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);

/// For so long such a name is not waited for again.
const UNANSWERED_TIME: Duration = Duration::from_secs(60);

/// What a client is let through to.
pub enum Opened {
    Tunnel(Upstream),
    /// Nothing is dialled until a request has been judged.
    Route(Target, Route),
}

/// An open connection outwards, counted against the sandbox's tunnels.
pub struct Upstream {
    pub wire: Wire,
    pub permit: Permit,
}

/// What a connection was allowed as.
pub struct Permit {
    target: Target,
    /// Unknown if an upstream proxy has looked it up.
    address: Option<IpAddr>,
    via: Via,
    _slot: (OwnedSemaphorePermit, Slot),
}

impl Permit {
    /// Returns once the rules would not make this connection.
    pub async fn withdrawn(&self, rules: &LiveRules) {
        let is_routed = |rules: &Rules| rules.route_for(&self.target).is_some();
        rules
            .until(|rules| {
                !rules.would_dial(&self.target, self.address) || is_routed(rules) != (self.via == Via::Route)
            })
            .await;
    }
}

/// Where a connection that has passed the guard is dialled.
enum Hop<'a> {
    Addresses(Vec<IpAddr>),
    Through(&'a UpstreamProxy),
}

impl<N: Network, O: Owner> Proxy<N, O> {
    pub(super) async fn open(&self, target: &Target, via: Via) -> Result<Opened, Failure> {
        if let Some(route) = self.admit(target, via).await? {
            return Ok(Opened::Route(target.clone(), route));
        }
        self.connect(target, via).await.map(Opened::Tunnel)
    }

    /// Waits for the operator if the rules say so, and gives the route if `target` is allowed and has one.
    pub(super) async fn admit(&self, target: &Target, via: Via) -> Result<Option<Route>, Failure> {
        if self.rules.current().asks_about(target)
            && let Some(waiting) = self.rules.wait_for(target)
        {
            if waiting.is_first {
                self.record(Decision::new(Some(target), via, Verdict::Ask)).await?;
            }
            // When the time is up, the rules refuse it.
            timeout(ASK_TIME, self.rules.until(|rules| !rules.asks_about(target))).await.ok();
        }
        let rules = self.rules.current();
        Ok(rules.route_for(target).filter(|_| rules.way_in_mode(target).is_ok()).cloned())
    }

    /// A connection that leads to the server itself.
    pub(super) async fn connect(&self, target: &Target, via: Via) -> Result<Upstream, Failure> {
        let deadline = Instant::now() + DIAL_TIME;
        let (mut upstream, through) = self.first_hop(target, via, deadline).await?;
        if let Some(proxy) = through {
            within(deadline, Box::pin(proxy.tunnel(&mut upstream.wire, target)))
                .await
                .map_err(Failure::Unreachable)?;
        }
        Ok(upstream)
    }

    /// A connection to the server, or else to the upstream proxy that is given with it.
    pub(super) async fn first_hop(
        &self,
        target: &Target,
        via: Via,
        deadline: Instant,
    ) -> Result<(Upstream, Option<&UpstreamProxy>), Failure> {
        let rules = self.rules.current();
        let (checked, waived) = match rules.way_in_mode(target) {
            Ok((way, waived)) => (self.check(&rules, target, way, deadline).await, waived),
            Err(refusal) => (Err(Failure::Refused(refusal)), None),
        };
        let addresses =
            if let Ok((Hop::Addresses(addresses), _)) = &checked { addresses.clone() } else { Vec::new() };
        let verdict = match (&checked, waived) {
            (Err(Failure::Refused(refusal)), _) => Verdict::Deny(refusal.clone()),
            (_, Some(waived)) => Verdict::Observe(addresses, waived),
            (_, None) => Verdict::Allow(addresses),
        };
        self.record(Decision::new(Some(target), via, verdict)).await?;
        let (hop, slot) = checked?;
        let dialled = match hop {
            Hop::Addresses(addresses) => within(deadline, dial_any(&self.network, &addresses, target.port))
                .await
                .and_then(|(stream, address)| {
                    keep_alive(&stream).map(|()| (Either::Left(stream), Some(address), None))
                }),
            Hop::Through(proxy) => within(deadline, Box::pin(self.dial_proxy(proxy)))
                .await
                .map(|wire| (wire, None, Some(proxy)))
                .map_err(|error| proxy.failed(error)),
        };
        let (wire, address, through) = dialled.map_err(Failure::Unreachable)?;
        Ok((Upstream { wire, permit: Permit { target: target.clone(), address, via, _slot: slot } }, through))
    }

    async fn check(
        &self,
        rules: &Rules,
        target: &Target,
        way: Way<'_>,
        deadline: Instant,
    ) -> Result<(Hop<'_>, (OwnedSemaphorePermit, Slot)), Failure> {
        let slot = self
            .tunnels
            .clone()
            .try_acquire_owned()
            .ok()
            .zip(self.share.try_take())
            .ok_or(Failure::Refused(Refusal::TooManyTunnels))?;
        let hop = match (way, self.egress.upstream.as_ref().filter(|proxy| proxy.carries(target))) {
            (Way::Known(_), Some(proxy)) if matches!(target.host, Host::Address(_)) => Hop::Through(proxy),
            (Way::Known(addresses), _) => Hop::Addresses(addresses),
            (Way::LookUp(name), None) => {
                let resolved = within(deadline, self.resolve(name)).await.map_err(Failure::Unreachable)?;
                Hop::Addresses(rules.guard(&resolved).map_err(Failure::Refused)?)
            }
            // The proxy looks the name up again and picks an address, so each that is known here must pass.
            (Way::LookUp(name), Some(proxy)) => {
                self.known_here(name, deadline)
                    .await?
                    .iter()
                    .try_for_each(|address| rules.guard(&[*address]).map(drop))
                    .map_err(Failure::Refused)?;
                Hop::Through(proxy)
            }
        };
        Ok((hop, slot))
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.network
            .resolve(name, self.lookups.clone().acquire_owned().await.map_err(io::Error::other)?)
            .await
    }

    /// What this machine knows of `name`. Only a lookup that has run may come to nothing: a sandbox can keep one from starting.
    async fn known_here(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, Failure> {
        let is_recent = |since: &Instant| since.elapsed() < UNANSWERED_TIME;
        if self.unanswered.lock().get(name).is_some_and(is_recent) {
            return Ok(Vec::new());
        }
        let slot = timeout_at(deadline, self.lookups.clone().acquire_owned()).await;
        let slot = slot.ok().and_then(Result::ok).ok_or(Failure::Refused(Refusal::TooManyTunnels))?;
        match timeout(LOOKUP_TIME_BEHIND_PROXY, self.network.resolve(name, slot)).await {
            Ok(Err(error)) if error.raw_os_error().is_some() => Err(Failure::Unreachable(error)),
            Ok(answer) => Ok(answer.unwrap_or_default()),
            Err(_) => {
                let mut unanswered = self.unanswered.lock();
                unanswered.retain(|_, since| is_recent(since));
                unanswered.insert(name.to_owned(), Instant::now());
                Ok(Vec::new())
            }
        }
    }

    /// The user has named it, so the guard does not apply.
    async fn dial_proxy(&self, proxy: &UpstreamProxy) -> io::Result<Wire> {
        let Target { host, port } = &proxy.address;
        let addresses = match host {
            Host::Name(name) => self.resolve(name).await?,
            Host::Address(address) => vec![*address],
        };
        let (stream, _) = dial_any(&self.network, &addresses, *port).await?;
        keep_alive(&stream)?;
        Ok(if proxy.needs_tls() {
            Either::Right(Box::new(self.secure(stream, host, &[]).await?))
        } else {
            Either::Left(stream)
        })
    }

    /// TLS to `host`, verified by the user's roots.
    pub(super) async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        host: &Host,
        protocols: &[&[u8]],
    ) -> io::Result<TlsStream<S>> {
        let load = async || {
            let roots = self.egress.roots.clone();
            tokio::task::spawn_blocking(move || roots.client_config()).await?
        };
        let mut config: ClientConfig = self.tls.get_or_try_init(load).await?.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        TlsConnector::from(Arc::new(config)).connect(host.server_name()?, stream).await.map_err(|error| {
            let is_untrusted = matches!(
                error.get_ref().and_then(|cause| cause.downcast_ref()),
                Some(rustls::Error::InvalidCertificate(_))
            );
            let advice = if is_untrusted {
                "; if a root of your company signs it, name that in network.extra_ca"
            } else {
                ""
            };
            io::Error::other(format!("TLS with {host} failed: {error}{advice}"))
        })
    }

    pub(super) async fn record(&self, decision: Decision) -> Result<(), Failure> {
        self.owner.record(decision).await.map_err(Failure::Unlogged)
    }

    pub(super) async fn refuse(&self, target: Option<&Target>, via: Via, refusal: Refusal) -> Failure {
        let recorded = self.record(Decision::new(target, via, Verdict::Deny(refusal.clone()))).await;
        recorded.err().unwrap_or(Failure::Refused(refusal))
    }
}
