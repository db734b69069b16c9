//! Which backend a session gets, and whether it may run with what that leaves unenforced.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use airlock_sandbox::launch::{During, SetupError, SetupErrorKind};
use airlock_sandbox::platform::this_process;
use airlock_sandbox::{Ability, AbsPath, Backend, Choice, FsPolicy, Gap, Needs, Plan, Resources};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::supervision::Reason;

/// The argument that makes the program try one thing, and print how that went. What to try follows, and then the newest
/// version of Landlock to use.
pub const PROBE_ARGUMENT: &str = "__probe";

/// What the user has chosen of a session's boundary.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BoundarySpec {
    /// `None` for the strongest that works.
    pub backend: Option<Backend>,
    /// Whether any gap is accepted.
    pub accepts_all: bool,
    /// Otherwise the keys of those that are.
    pub accepted: BTreeSet<String>,
    /// What it may use.
    pub resources: Resources,
}

impl BoundarySpec {
    /// Those of `gaps` that stop a launch.
    pub fn unaccepted<'a>(&self, backend: Backend, gaps: &'a [Gap]) -> Vec<&'a Gap> {
        gaps.iter().filter(|gap| !self.accepts_all && !self.accepted.contains(&gap.key(backend))).collect()
    }
}

/// Runs a trial in a process of its own.
pub fn probe<T: DeserializeOwned>(what: &str, newest_landlock: u32) -> Result<T, SetupError> {
    let mut trial = Command::new(this_process::program().during("find this program")?);
    trial
        .arg0("airlock")
        .args([PROBE_ARGUMENT, what, &newest_landlock.to_string()])
        .env_clear()
        .stdin(Stdio::null());
    let trial = trial.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().during("start a trial")?;
    let (process, ran) = (trial.id(), trial.wait_with_output().during("wait for a trial")?);
    if !ran.status.success() {
        remove_folders_of(process);
    }
    let cause = format!("{} {}", ran.status, String::from_utf8_lossy(&ran.stderr).trim());
    let failed = |_| SetupError { kind: SetupErrorKind::Busy, ..SetupError::new("finish a trial", cause) };
    serde_json::from_slice(&ran.stdout).map_err(failed)?
}

/// A trial that is killed cannot do that itself.
fn remove_folders_of(trial: u32) {
    let (prefix, user) =
        (airlock_sandbox::process::probe::folder_prefix(trial), rustix::process::geteuid().as_raw());
    let entries = std::fs::read_dir("/tmp").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .filter(|entry| entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user))
        .for_each(|entry| crate::session_folder::remove(&entry.path()));
}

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
        Ok(planning.await.map_err(Reason::refused)?.during("plan the tools' sandboxes")?)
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
