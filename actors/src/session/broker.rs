//! Makes a session's tools and secrets ready, at its launch and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_policy::spec::{SecretSpec, ToolSpec};
use airlock_sandbox::View;

use crate::blocking::BlockingDrop;
use crate::exec::ExecContext;
use crate::secrets::{SecretMessage, Source, Sources};
use crate::session_folder::{Owned, ToolState};
use crate::tool::Tool;
use crate::{supervision, unblock};

pub type Tools = BTreeMap<String, Arc<Tool>>;

/// What a session's tools and secrets are settled against.
pub struct Broker {
    pub context: Arc<ExecContext>,
    /// What the agent's sandbox can do.
    pub view: Arc<View>,
    /// Where its tools' state is kept.
    pub states: AbsPath,
    pub has_states: bool,
}

impl Broker {
    /// Settles the tools and the sources, and changes nothing that a tool or the agent would notice.
    pub async fn prepare(
        &mut self,
        tools: BTreeMap<String, ToolSpec>,
        secrets: BTreeMap<String, Option<SecretSpec>>,
    ) -> Result<(Tools, Vec<Arc<Source>>), String> {
        let ExecContext { session, workspace, secrets: store, .. } = &*self.context;
        if tools.is_empty() && secrets.is_empty() {
            return Ok(Default::default());
        }
        let mut old = BTreeMap::new();
        if secrets.values().any(Option::is_none) {
            old = store.ask(SecretMessage::Sources).await.map_err(|gone| gone.to_string())?;
        }
        let (view, workspace, states) =
            (self.view.clone(), workspace.launch_path.clone(), self.states.clone());
        let (tools, sources) = unblock(move || {
            let settle = |(name, spec): (String, _)| {
                Tool::settle(&name, spec, &view, &workspace, &states).map(|tool| (name, Arc::new(tool)))
            };
            let tools: Tools = tools.into_iter().map(settle).collect::<Result<_, _>>()?;
            let sources = secrets.into_iter().map(|(name, spec)| match spec {
                Some(spec) => Source::settle(name, spec, &view),
                None => old
                    .remove(&name)
                    .ok_or_else(|| format!("the secret {name} has just been changed; reload again")),
            });
            sources.collect::<Result<Vec<_>, _>>().map(|sources| (tools, sources))
        })
        .await?;
        if !self.has_states && tools.values().any(|tool| tool.state.is_some()) {
            supervision::start(session, "", |_| Ok(ToolState(BlockingDrop::new(Owned(self.states.clone())))))
                .await
                .map_err(|fault| fault.to_string())?;
            self.has_states = true;
        }
        Ok((tools, sources))
    }

    pub async fn store(&self, sources: Sources) -> Result<(), String> {
        self.context
            .secrets
            .ask(|reply| SecretMessage::Replace(sources, reply))
            .await
            .map_err(|gone| gone.to_string())?
    }
}
