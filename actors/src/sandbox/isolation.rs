//! Chooses a session's backend, and checks that the user has accepted that backend's gaps.

use std::os::fd::OwnedFd;

use airlock_base::{AbsPath, Context};
use airlock_policy::spec::IsolationSpec;
use airlock_sandbox::{BackendSupport, FsPolicy, Gap, Plan, Requirements};

use crate::async_io::unblock;
use crate::services::Services;
use crate::supervision::Reason;

/// The backend and the limits that the agent's sandbox and the tools' sandboxes share.
pub struct Isolation {
    /// The chosen backend, and what it can enforce on this machine.
    pub support: BackendSupport,
    /// For each stronger backend, why it does not work here.
    pub skipped_backends: Vec<String>,
    pub spec: IsolationSpec,
    /// The descriptors through which a process joins the session's cgroup.
    pub cgroup_fds: Vec<OwnedFd>,
}

impl Isolation {
    pub async fn choose(services: &Services, spec: IsolationSpec) -> Result<Self, Reason> {
        let choice = services.backends.choose(spec.backend, services.newest_landlock).await;
        let mut skipped_backends: Vec<String> = choice.failures().collect();
        let Some(support) = choice.selected else {
            let advice = "`airlock doctor` shows what works here; if this machine is itself the \
                boundary, pass --no-sandbox";
            skipped_backends.push(advice.to_owned());
            return Err(Reason::Unenforced { lines: skipped_backends, gap_keys: Vec::new() });
        };
        Ok(Self { support, skipped_backends, spec, cgroup_fds: Vec::new() })
    }

    /// The parts of the agent's `plan` and of the tools' policies that the backend does not enforce.
    pub async fn gaps(
        &self,
        plan: &Plan,
        requirements: Requirements,
        tools: Vec<FsPolicy>,
        workspace: &AbsPath,
    ) -> Result<Vec<Gap>, Reason> {
        if tools.is_empty() {
            return Ok(self.support.gaps(plan, requirements));
        }
        let (support, plan, workspace) = (self.support, plan.clone(), workspace.clone());
        let gaps = unblock(move || support.gaps_with_tools(&plan, requirements, &tools, &workspace)).await;
        Ok(gaps.context("plan the tools' sandboxes")?)
    }

    /// Fails, with advice for the user, if any of `gaps` is not accepted.
    pub fn check_gaps_accepted(&self, gaps: &[Gap]) -> Result<(), Reason> {
        let backend = self.support.backend;
        let gaps = self.spec.unaccepted_gaps(backend, gaps);
        if gaps.is_empty() {
            return Ok(());
        }
        let mut lines = vec![format!("the {backend} backend cannot enforce all of this policy:")];
        let advice = match self.spec.backend {
            Some(_) => "`--sandbox auto` selects the strongest backend that works",
            None => "`airlock doctor` shows how to get a stronger backend",
        };
        lines.extend(gaps.iter().map(|gap| format!("  {gap}")).chain(self.skipped_backends.clone()));
        lines.push(format!("{advice}; to run with these gaps, pass --accept-gaps"));
        Err(Reason::Unenforced { lines, gap_keys: gaps.iter().map(|gap| gap.key(backend)).collect() })
    }
}
