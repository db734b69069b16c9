//! What a running session can be asked: to run a tool, and to change what it may reach.

use std::sync::Arc;

use airlock_policy::spec::Reload;
use airlock_proxy::{HostPattern, LiveRules, Rules};
use tokio::sync::Semaphore;

use super::broker::{Broker, Tools};
use crate::audit::{Event, ROOM_IF_REFUSED};
use crate::child::ChildMessage;
use crate::exec::Exec;
use crate::secrets::{Source, Sources};
use crate::supervision::{self, Address, Fault, Node};
use crate::tool::Tool;
use crate::tool_protocol::{Call, ToolInfo, ToolReply};
use crate::{Channel, Outcome, status};

/// The most tools that run at once in a session.
pub const MAX_EXECS: usize = 64;
pub const REVOKED: &str = "the session was revoked or is ending; start a new one";

/// A reload that only waits for its secrets.
pub struct Prepared {
    network: Rules,
    tools: Tools,
    origin: Vec<u8>,
}

pub struct Live {
    pub child: Address<ChildMessage>,
    pub tools: Tools,
    pub broker: Broker,
    pub slots: Arc<Semaphore>,
    pub execs: u64,
    pub network: Arc<LiveRules>,
    /// The names of those that the command got.
    pub variables: Vec<String>,
    pub origin: Vec<u8>,
}

impl Live {
    pub fn list_tools(&self) -> Vec<ToolInfo> {
        let describe = |(name, tool): (&String, &Arc<Tool>)| ToolInfo {
            name: name.clone(),
            description: tool.spec.description.clone(),
        };
        self.tools.iter().map(describe).collect()
    }

    /// Allows or denies a host by hand. A reload keeps that.
    pub async fn decide(&mut self, pattern: HostPattern, is_allowed: bool) -> Result<(), String> {
        let host = pattern.to_string();
        if is_allowed {
            self.record(Event::SessionAllow { host: host.clone() }).await?;
        }
        let mut rules = Rules::clone(&self.network.current());
        rules.by_hand.retain(|(earlier, _)| *earlier != pattern);
        rules.by_hand.push((pattern, is_allowed));
        self.network.replace(rules);
        if is_allowed {
            return Ok(());
        }
        // A denial does not wait for the disk.
        self.check_authority()?;
        let recorded = self.broker.context.services.audit.record_after(Event::SessionDeny { host }).await;
        recorded.map_err(|error| format!("the denial is in force, but is not recorded yet: {error}"))
    }

    /// Checks a reload, and leaves the reading of its secrets to the caller: that may take long.
    pub async fn prepare(
        &mut self,
        Reload { network, tools, secrets, origin }: Reload,
    ) -> Result<(Prepared, Vec<Arc<Source>>), String> {
        let (tools, sources) = self.broker.prepare(tools, secrets).await?;
        Ok((Prepared { network, tools, origin }, sources))
    }

    /// All that can fail comes first.
    pub async fn commit(
        &mut self,
        Prepared { mut network, tools, origin }: Prepared,
        secrets: Sources,
    ) -> Result<(), String> {
        let hosts = network.allowed.iter().map(ToString::to_string).collect();
        self.record(Event::SessionReload {
            hosts,
            tools: tools.keys().cloned().collect(),
            secrets: secrets.keys().cloned().collect(),
        })
        .await?;
        self.broker.store(secrets).await?;
        network.by_hand.clone_from(&self.network.current().by_hand);
        self.network.replace(network);
        (self.tools, self.origin) = (tools, origin);
        Ok(())
    }

    fn check_authority(&self) -> Result<(), String> {
        if self.broker.context.session.authority().is_cancelled() { Err(REVOKED.to_owned()) } else { Ok(()) }
    }

    async fn record(&self, event: Event) -> Result<(), String> {
        self.check_authority()?;
        self.broker.context.services.audit.record(event).await.map_err(|error| error.to_string())
    }

    pub async fn exec(&mut self, session: &Arc<Node>, call: Call, mut client: Channel) -> Result<(), Fault> {
        let (context, tool) = (&self.broker.context, self.tools.get(&call.tool));
        let checked = tool.map(|tool| tool.spec.arguments.check(&call.args).map(|()| tool));
        let (status, reason, note) = match (checked, self.slots.clone().try_acquire_owned()) {
            (Some(Ok(tool)), Ok(slot)) => {
                self.execs += 1;
                let label = call.tool.clone();
                let exec = Exec::new(self.execs, call, tool.clone(), context.clone(), client, slot);
                return supervision::start(session, label, |_| Ok(exec)).await.map(drop);
            }
            (None, _) => (
                status::NOT_FOUND,
                "unknown-tool",
                "this session has no such tool; `airlock tools list` shows those it has".to_owned(),
            ),
            (Some(Err(why)), _) => {
                (status::NOT_EXECUTABLE, "arguments", format!("these arguments are refused: {why}"))
            }
            (_, Err(_)) => (
                status::REFUSED,
                "too-many",
                format!("{MAX_EXECS} tools are running already; wait for one to end"),
            ),
        };
        let audit = &context.services.audit;
        let tool: String = audit.patterns.scrub(&call.tool).chars().take(64).collect();
        let outcome = Outcome::saying(status, format!("{tool}: {note}"));
        audit
            .note(Event::ExecDeny { tool, args: audit.arguments(&call.args, ROOM_IF_REFUSED), reason })
            .await;
        // The client need not have waited for its refusal.
        client.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
        Ok(())
    }
}
