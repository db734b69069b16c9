//! What a running session can be asked: to run a tool, and to change what it may reach.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_proxy::{HostPattern, LiveRules, Rules};
use airlock_sandbox::{AbsPath, View};
use tokio::sync::Semaphore;

use crate::audit::Event;
use crate::child::ChildMessage;
use crate::exec::{Exec, ExecContext};
use crate::secret_store::SecretMessage;
use crate::supervision::{self, Address, Fault, Node};
use crate::tool_program::{self, Tool};
use crate::tool_protocol::{Call, ToolInfo, ToolReply};
use crate::{Channel, Outcome, Reload, ToolSpec, status};

/// The most tools that run at once in a session.
pub const MAX_EXECS: usize = 64;

pub type Tools = BTreeMap<String, Arc<Tool>>;

/// `agent` is what the agent's sandbox can do.
pub fn settle_tools(
    tools: BTreeMap<String, ToolSpec>,
    agent: &View,
    workspace: &AbsPath,
) -> Result<Tools, String> {
    let settle = |(name, spec): (String, _)| {
        tool_program::settle(&name, spec, agent, workspace).map(|tool| (name, Arc::new(tool)))
    };
    tools.into_iter().map(settle).collect()
}

pub struct Live {
    pub child: Address<ChildMessage>,
    pub tools: Tools,
    pub context: Arc<ExecContext>,
    pub slots: Arc<Semaphore>,
    pub execs: u64,
    pub view: View,
    pub network: Arc<LiveRules>,
    /// The hosts that the operator has allowed by hand. A reload keeps them.
    pub opened: Vec<HostPattern>,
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

    pub async fn allow(&mut self, host: HostPattern) -> Result<(), String> {
        self.record(Event::SessionAllow { host: host.to_string() }).await?;
        let mut rules = Rules::clone(&self.network.current());
        if !self.opened.contains(&host) {
            rules.allowed.push(host.clone());
            self.opened.push(host);
        }
        self.network.replace(rules);
        Ok(())
    }

    /// All that can fail comes first.
    pub async fn reload(
        &mut self,
        Reload { mut network, tools, secrets, origin }: Reload,
    ) -> Result<(), String> {
        let tools = settle_tools(tools, &self.view, &self.context.workspace)?;
        let hosts = network.allowed.iter().map(ToString::to_string).collect();
        self.record(Event::SessionReload {
            hosts,
            tools: tools.keys().cloned().collect(),
            secrets: secrets.keys().cloned().collect(),
        })
        .await?;
        self.context
            .secrets
            .ask(|reply| SecretMessage::Replace(secrets, reply))
            .await
            .map_err(|gone| gone.to_string())??;
        network.allowed.extend_from_slice(&self.opened);
        self.network.replace(network);
        (self.tools, self.origin) = (tools, origin);
        Ok(())
    }

    async fn record(&self, event: Event) -> Result<(), String> {
        if self.context.session.authority().is_cancelled() {
            return Err("the session was revoked or is ending; start a new one".to_owned());
        }
        self.context.services.audit.record(event).await.map_err(|error| error.to_string())
    }

    pub async fn exec(&mut self, session: &Arc<Node>, call: Call, mut client: Channel) -> Result<(), Fault> {
        let (status, reason, note) =
            match (self.tools.get(&call.tool), self.slots.clone().try_acquire_owned()) {
                (Some(tool), Ok(slot)) => {
                    self.execs += 1;
                    let label = call.tool.clone();
                    let exec = Exec::new(self.execs, call, tool.clone(), self.context.clone(), client, slot);
                    return supervision::start(session, label, |_| Ok(exec)).await.map(drop);
                }
                (None, _) => (
                    status::NOT_FOUND,
                    "unknown-tool",
                    "this session has no such tool; `airlock tools list` shows those it has".to_owned(),
                ),
                (_, Err(_)) => (
                    status::REFUSED,
                    "too-many",
                    format!("{MAX_EXECS} tools are running already; wait for one to end"),
                ),
            };
        let tool: String = call.tool.chars().take(64).collect();
        let outcome = Outcome::saying(status, format!("{tool}: {note}"));
        self.context.services.audit.note(Event::ExecDeny { tool, reason }).await;
        // The client need not have waited for its refusal.
        client.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
        Ok(())
    }
}
