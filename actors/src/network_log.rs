//! Turns a proxy's decisions into records of the audit log.

use std::io;

use airlock_proxy::{Decision, Verdict, Via};

use crate::audit::{Audit, Event};
use crate::refusals::Refusals;

/// The room in the log for a request's method, and for its path.
const ROOM: [usize; 2] = [16, 256];

pub struct NetworkLog {
    pub audit: Audit,
    /// Set if the sandbox is a tool's.
    pub tool: Option<String>,
    pub refusals: Refusals,
}

impl NetworkLog {
    pub async fn record(&self, Decision { target, via, verdict, request }: Decision) -> io::Result<()> {
        let (tool, patterns) = (self.tool.clone(), &self.audit.patterns);
        // A tool knows secrets, and could put one in a host name.
        let named = target.as_ref().map(|target| patterns.scrub_host(&target.host.to_string()));
        let given_port = target.as_ref().map(|target| target.port).filter(|port| *port != 0);
        let cut = |text: String, room| patterns.scrub(text).chars().take(room).collect::<String>();
        let (method, path) = request
            .map(|airlock_proxy::RequestLine { method, path }| (cut(method, ROOM[0]), cut(path, ROOM[1])))
            .unzip();
        let (host, port) = (named.clone().unwrap_or_default(), given_port.unwrap_or_default());
        let event = match (verdict, via.code()) {
            (Verdict::Allow(_), _) if via == Via::Published => Event::NetInbound { port },
            (Verdict::Allow(addresses), via) => Event::NetAllow { host, port, via, addresses, tool },
            (Verdict::Observe(addresses, waived), via) => {
                self.refusals.note_observed();
                Event::NetObserve { host, port, via, addresses, reason: waived.code(), tool }
            }
            (Verdict::Forward(secrets), _) => Event::NetRequest { host, port, method, path, secrets, tool },
            (Verdict::Ask, via) => Event::NetAsk { host, port, via },
            (Verdict::Deny(refusal), via) => {
                let reason = refusal.code();
                target.into_iter().for_each(|target| {
                    self.refusals.add(tool.clone(), target, host.clone(), refusal.clone())
                });
                Event::NetDeny { host: named, port: given_port, via, reason, method, path, tool }
            }
        };
        self.audit.record(event).await
    }
}
