//! The actor that owns one sandbox's listeners and tunnels.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_proxy::{Decision, DecisionLog, LiveRules, SystemNetwork, Verdict, Via};
use tokio::net::TcpListener;

use crate::audit::{Audit, Event};
use crate::refusals::Refusals;
use crate::supervision::{Fault, Node, Role, Worker};

pub struct Proxy;

impl Worker for Proxy {
    type Message = ();
    const ROLE: Role = Role::Proxy;
}

impl Proxy {
    /// Listeners and tunnels are the node's tasks, so cutting its authority closes them all.
    pub fn new(
        node: &Arc<Node>,
        rules: Arc<LiveRules>,
        log: NetworkLog,
        listeners: Vec<(OwnedFd, Via)>,
    ) -> Result<Self, Fault> {
        let proxy = airlock_proxy::Proxy::new(rules, SystemNetwork, log);
        for (socket, via) in listeners {
            let listener = std::net::TcpListener::from(socket);
            listener.set_nonblocking(true)?;
            let (listener, proxy, owner) = (TcpListener::from_std(listener)?, proxy.clone(), node.clone());
            node.spawn(async move {
                loop {
                    let client = proxy.accept(&listener, via).await?;
                    owner.spawn(async move {
                        client.await;
                        Ok(())
                    });
                }
            });
        }
        Ok(Self)
    }
}

/// Writes a proxy's decisions to the audit log.
pub struct NetworkLog {
    pub audit: Audit,
    /// Set if the sandbox is a tool's.
    pub tool: Option<String>,
    pub refusals: Refusals,
}

impl DecisionLog for NetworkLog {
    async fn record(&self, Decision { target, via, verdict }: Decision) -> io::Result<()> {
        let via = match via {
            Via::Proxy => "proxy",
            Via::Socks => "socks",
            Via::LocalPort => "local-port",
        };
        let tool = self.tool.clone();
        // A tool knows secrets, and could put one in a host name.
        let scrub = |host: String| self.audit.patterns.scrub_host(&host);
        if let (Some(target), Verdict::Deny(why)) = (&target, &verdict) {
            self.refusals.add(tool.clone(), target.clone(), scrub(target.host.to_string()), why.clone());
        }
        if matches!(verdict, Verdict::Observe(..)) {
            self.refusals.note_observed();
        }
        let (host, port) = target.map(|target| (scrub(target.host.to_string()), target.port)).unzip();
        let event = match verdict {
            Verdict::Allow(addresses) => Event::NetAllow {
                host: host.unwrap_or_default(),
                port: port.unwrap_or_default(),
                via,
                addresses,
                tool,
            },
            Verdict::Observe(addresses, waived) => Event::NetObserve {
                host: host.unwrap_or_default(),
                port: port.unwrap_or_default(),
                via,
                addresses,
                reason: waived.code(),
                tool,
            },
            Verdict::Ask => {
                Event::NetAsk { host: host.unwrap_or_default(), port: port.unwrap_or_default(), via }
            }
            Verdict::Deny(refusal) => Event::NetDeny { host, port, via, reason: refusal.code(), tool },
        };
        self.audit.record(event).await
    }
}
