//! Resolves a session's tools and the sources of its secrets, at its launch and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_policy::spec::{SecretSpec, ToolSpec};
use airlock_sandbox::View;
use arc_swap::ArcSwap;

use super::state::{TOOL_STATE_FOLDER, ToolState};
use crate::async_io::unblock;
use crate::audit::SessionId;
use crate::exec::{ExecContext, RunnableTool, Tools};
use crate::secrets::{AgentView, FetchedSecrets, ResolvedSource, SecretMessage};
use crate::session::error::SessionError;
use crate::supervision;

/// Secrets by name. `None` keeps the source that the session already has for that name.
type SecretSpecs = BTreeMap<String, Option<SecretSpec>>;

pub struct ToolResolver {
    context: Arc<ExecContext>,
    agent_view: AgentView,
    /// Holds the state folder of each of the session's tools.
    state_root: AbsPath,
    has_state_actor: bool,
}

impl ToolResolver {
    pub fn new(context: Arc<ExecContext>, agent_view: View, session: &SessionId) -> Self {
        let state_root = context.services.state_dir.join(TOOL_STATE_FOLDER).join(session.as_str());
        Self {
            context,
            agent_view: Arc::new(ArcSwap::from_pointee(agent_view)),
            state_root,
            has_state_actor: false,
        }
    }

    pub fn agent_view(&self) -> &AgentView {
        &self.agent_view
    }

    /// Resolves the programs of tools and sources, without changing anything that the agent or a tool could notice.
    pub async fn resolve(
        &mut self,
        tools: BTreeMap<String, ToolSpec>,
        secrets: SecretSpecs,
    ) -> Result<(Tools, Vec<Arc<ResolvedSource>>), SessionError> {
        if tools.is_empty() && secrets.is_empty() {
            return Ok(Default::default());
        }
        let mut current_sources = BTreeMap::new();
        if secrets.values().any(Option::is_none) {
            let reply = self.context.secrets.ask(SecretMessage::Sources).await;
            current_sources = reply.map_err(SessionError::SecretStore)?;
        }
        let (agent_view, state_root) = (self.agent_view.clone(), self.state_root.clone());
        let workspace = self.context.workspace.launch_path.clone();
        let (tools, sources) = unblock(move || {
            let tools = resolve_tools(tools, &agent_view.load(), &workspace, &state_root)?;
            resolve_sources(secrets, current_sources, &agent_view).map(|sources| (tools, sources))
        })
        .await?;
        if !self.has_state_actor && tools.values().any(|tool| tool.state.is_some()) {
            let state = ToolState::new(self.state_root.clone());
            supervision::start(&self.context.session, "", |_| Ok(state))
                .await
                .map_err(SessionError::ToolState)?;
            self.has_state_actor = true;
        }
        Ok((tools, sources))
    }

    /// Checks `tools` again for a `view` in which the agent can access more, and makes that view the current one.
    pub async fn widen_view(&self, view: View, tools: &Tools) -> Result<Tools, SessionError> {
        let specs = tools.iter().map(|(name, tool)| (name.clone(), tool.spec.clone())).collect();
        let (view, state_root) = (Arc::new(view), self.state_root.clone());
        let (checked, workspace) = (view.clone(), self.context.workspace.launch_path.clone());
        let tools = unblock(move || resolve_tools(specs, &checked, &workspace, &state_root)).await?;
        self.agent_view.store(view);
        Ok(tools)
    }

    /// Replaces all of the session's secrets.
    pub async fn store_secrets(&self, secrets: FetchedSecrets) -> Result<(), SessionError> {
        let reply = self.context.secrets.ask(|reply| SecretMessage::Replace(secrets, reply)).await;
        Ok(reply.map_err(SessionError::SecretStore)??)
    }
}

fn resolve_tools(
    specs: BTreeMap<String, ToolSpec>,
    agent_view: &View,
    workspace: &AbsPath,
    state_root: &AbsPath,
) -> Result<Tools, SessionError> {
    let mut tools = Tools::new();
    for (name, spec) in specs {
        let tool = RunnableTool::resolve(&name, spec, agent_view, workspace, state_root)?;
        tools.insert(name, Arc::new(tool));
    }
    Ok(tools)
}

fn resolve_sources(
    specs: SecretSpecs,
    mut current_sources: BTreeMap<String, Arc<ResolvedSource>>,
    agent_view: &AgentView,
) -> Result<Vec<Arc<ResolvedSource>>, SessionError> {
    let mut sources = Vec::new();
    for (name, spec) in specs {
        sources.push(match spec {
            Some(spec) => ResolvedSource::resolve(name, spec, agent_view)?,
            None => current_sources.remove(&name).ok_or(SessionError::SecretChanged(name))?,
        });
    }
    Ok(sources)
}
