//! The parts of a session's policy that can change while the session runs: its network rules, tools and secrets.

use std::io;
use std::sync::Arc;

use airlock_policy::spec::Reload;
use airlock_proxy::{HostPattern, LiveRules, Rules};
use futures_util::future::BoxFuture;

use super::snapshot::PolicySnapshot;
use crate::audit::Event;
use crate::exec::{ExecContext, Tools};
use crate::outcome::Note;
use crate::secrets::{FetchedSecrets, ResolvedSource};
use crate::session::error::SessionError;
use crate::session::tools::ToolResolver;

/// Completes when a queued audit record is written.
pub type PendingRecord = BoxFuture<'static, io::Result<()>>;

/// A reload that has been checked, and whose secrets have not been read yet.
pub struct PreparedReload {
    pub sources: Vec<Arc<ResolvedSource>>,
    network: Rules,
    tools: Tools,
    reload_state: Vec<u8>,
}

/// What the report at the end of a session needs to know about the policy.
#[derive(Default)]
pub struct PolicySummary {
    /// In seconds.
    pub cpu_limit: Option<u64>,
    /// The notes about refused connections.
    pub network_notes: Vec<Note>,
}

pub struct LivePolicy {
    context: Arc<ExecContext>,
    resolver: ToolResolver,
    network: Arc<LiveRules>,
    tools: Tools,
    /// The names of the command's environment variables.
    variable_names: Vec<String>,
    /// Where the policy came from. Only the client that reloads the session decodes these bytes.
    reload_state: Vec<u8>,
}

impl LivePolicy {
    pub fn new(
        context: Arc<ExecContext>,
        resolver: ToolResolver,
        network: Arc<LiveRules>,
        tools: Tools,
        variable_names: Vec<String>,
        reload_state: Vec<u8>,
    ) -> Self {
        Self { context, resolver, network, tools, variable_names, reload_state }
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub fn reload_state(&self) -> &[u8] {
        &self.reload_state
    }

    pub fn snapshot(&self) -> PolicySnapshot {
        let (view, network) = (self.resolver.agent_view(), self.network.current());
        PolicySnapshot::new(&self.context, view, &network, &self.variable_names, &self.tools)
    }

    pub fn summary(&self) -> PolicySummary {
        PolicySummary {
            cpu_limit: self.context.isolation.spec.resources.cpu,
            network_notes: self.context.refusals.report(&self.network.current()),
        }
    }

    /// Records the decision, and then allows the host. The decision survives reloads.
    pub async fn allow_host(&mut self, host: HostPattern) -> Result<(), SessionError> {
        self.record(Event::SessionAllow { host: host.to_string() }).await?;
        self.override_host(host, true);
        Ok(())
    }

    /// Denies a host at once, without waiting for the disk. The decision survives reloads.
    ///
    /// The denial can make the command exit, which stops the session's actor and cancels its current message. This
    /// method therefore checks first and never awaits, and leaves the wait for the record to the requester.
    pub fn deny_host(&mut self, host: HostPattern) -> Result<PendingRecord, SessionError> {
        self.check_not_revoked()?;
        let record = self.context.services.audit.record_after(Event::SessionDeny { host: host.to_string() });
        self.override_host(host, false);
        Ok(Box::pin(record))
    }

    /// Replaces any earlier `session allow` or `session deny` for `host`.
    fn override_host(&self, host: HostPattern, is_allowed: bool) {
        let mut rules = Rules::clone(&self.network.current());
        rules.overrides.retain(|(other, _)| *other != host);
        rules.overrides.push((host, is_allowed));
        self.network.replace(rules);
    }

    /// Checks a reload, without changing anything that the agent or a tool could notice.
    pub async fn prepare_reload(&mut self, reload: Reload) -> Result<PreparedReload, SessionError> {
        let Reload { network, tools, secrets, reload_state } = reload;
        let (tools, sources) = self.resolver.resolve(tools, secrets).await?;
        Ok(PreparedReload { sources, network, tools, reload_state })
    }

    /// Applies a reload. The steps that can fail come first, so after an error nothing has changed.
    pub async fn commit_reload(
        &mut self,
        reload: PreparedReload,
        secrets: FetchedSecrets,
    ) -> Result<(), SessionError> {
        let PreparedReload { mut network, tools, reload_state, .. } = reload;
        let event = Event::SessionReload {
            hosts: network.allowed.iter().map(ToString::to_string).collect(),
            tools: tools.keys().cloned().collect(),
            secrets: secrets.keys().cloned().collect(),
        };
        self.record(event).await?;
        self.resolver.store_secrets(secrets).await?;
        network.overrides.clone_from(&self.network.current().overrides);
        self.network.replace(network);
        self.tools = tools;
        self.reload_state = reload_state;
        Ok(())
    }

    fn check_not_revoked(&self) -> Result<(), SessionError> {
        if self.context.session.authority().is_cancelled() { Err(SessionError::Revoked) } else { Ok(()) }
    }

    async fn record(&self, event: Event) -> Result<(), SessionError> {
        self.check_not_revoked()?;
        self.context.services.audit.record(event).await.map_err(SessionError::Audit)
    }
}
