//! Which backend a session gets, and whether it may run with what that leaves unenforced.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::{AbsPath, Context};
use airlock_policy::spec::BoundarySpec;
use airlock_sandbox::probe::probe;
use airlock_sandbox::{Ability, Backend, Choice, FsPolicy, Gap, Needs, Plan};
use parking_lot::Mutex;

use crate::supervision::Reason;

/// The backends that this daemon has seen work. One that failed is tried anew each time, as the user may have fixed that.
#[derive(Clone, Default)]
pub(crate) struct Backends(Arc<Mutex<BTreeMap<Backend, Ability>>>);

impl Backends {
    pub async fn choose(&self, spec: BoundarySpec, newest_landlock: u32) -> Result<Boundary, Reason> {
        let (known, wanted) = (self.0.clone(), spec.backend);
        let first = wanted.or(Backend::SANDBOXES.into_iter().find(|backend| backend.is_native()));
        let at_once = known.try_lock().and_then(|known| known.get(&first?).copied());
        let choose = move || {
            let mut known = known.lock();
            Choice::make(wanted, |backend| {
                let ability = known
                    .get(&backend)
                    .copied()
                    .map_or_else(|| probe(backend.name(), newest_landlock), Ok)?;
                Ok(*known.entry(backend).or_insert(ability))
            })
        };
        let choice = match at_once {
            Some(_) => Choice { ability: at_once, failed: Vec::new() },
            None => tokio::task::spawn_blocking(choose).await.map_err(Reason::refused)?,
        };
        let mut failures: Vec<String> = choice.failures().collect();
        match choice.ability {
            Some(ability) => Ok(Boundary { ability, failures, spec, groups: Vec::new() }),
            None => {
                failures.push("`airlock doctor` shows what works here; if this machine is itself the boundary, pass --no-sandbox".to_owned());
                Err(Reason::Unenforced { lines: failures, keys: Vec::new() })
            }
        }
    }

    /// After a launch has failed, the machine may have changed.
    pub fn forget(&self) {
        self.0.try_lock().iter_mut().for_each(|known| known.clear());
    }
}

/// What a session's sandboxes, the agent's and the tools', have in common.
pub(crate) struct Boundary {
    pub ability: Ability,
    /// Why it is no stronger backend.
    pub failures: Vec<String>,
    pub spec: BoundarySpec,
    /// The way into the session's cgroup.
    pub groups: Vec<OwnedFd>,
}

impl Boundary {
    /// Planning the tools reads the file system, which may be slow.
    pub async fn gaps(
        &self,
        plan: &Plan,
        needs: Needs,
        tools: Vec<FsPolicy>,
        workspace: &AbsPath,
    ) -> Result<Vec<Gap>, Reason> {
        if tools.is_empty() {
            return Ok(self.ability.gaps(plan, needs));
        }
        let (ability, plan, workspace) = (self.ability, plan.clone(), workspace.clone());
        let planning =
            tokio::task::spawn_blocking(move || ability.gaps_with_tools(&plan, needs, &tools, &workspace));
        Ok(planning.await.map_err(Reason::refused)?.context("plan the tools' sandboxes")?)
    }

    pub fn admit(&self, gaps: &[Gap]) -> Result<(), Reason> {
        let backend = self.ability.backend;
        let gaps = self.spec.unaccepted(backend, gaps);
        if gaps.is_empty() {
            return Ok(());
        }
        let mut lines = vec![format!("the {backend} backend cannot enforce all of this policy:")];
        let stronger = match self.spec.backend {
            Some(_) => "`--sandbox auto` takes the strongest that works",
            None => "`airlock doctor` shows how to get a stronger one",
        };
        lines.extend(gaps.iter().map(|gap| format!("  {gap}")).chain(self.failures.clone()));
        lines.push(format!("{stronger}; to run with these gaps, pass --accept-gaps"));
        Err(Reason::Unenforced { lines, keys: gaps.iter().map(|gap| gap.key(backend)).collect() })
    }
}
