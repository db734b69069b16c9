//! The backend that a launch would use, and what it would leave unenforced.

use airlock_base::{AbsPath, Context};
use airlock_sandbox::containers::Installation;
use airlock_sandbox::probe::probe;
use airlock_sandbox::{Backend, BackendSelection, Gap, Plan, Requirements};

use crate::language::value_or_default;
use crate::resolve::ResolvedPolicy;
use crate::{Error, gpu};

/// The result of choosing a backend on this machine.
pub struct BackendReport {
    /// The backend's label.
    pub backend: &'static str,
    /// The plan for the agent's sandbox with that backend.
    pub plan: Plan,
    /// The rules that the backend cannot enforce.
    pub gaps: Vec<Gap>,
    /// Backends that failed, and reasons why `run` would refuse or prompt.
    pub warnings: Vec<String>,
}

impl BackendReport {
    /// Probes the backends as a launch would.
    pub fn new(resolved: &ResolvedPolicy<'_>, asked_paths: &[AbsPath]) -> Result<Self, Error> {
        let spec = resolved.isolation_spec()?;
        let landlock = resolved.context.state.newest_landlock();
        let choice = BackendSelection::select(spec.backend, |backend| probe(backend.name(), landlock));
        let mut warnings: Vec<String> = choice.failures().collect();
        let plan = resolved.plan(choice.selected, asked_paths)?;
        let Some(ability) = choice.selected else {
            warnings.push("so `airlock run` would refuse".to_owned());
            return Ok(Self {
                backend: spec.backend.map_or("auto", Backend::label),
                plan,
                gaps: Vec::new(),
                warnings,
            });
        };
        let mut needs = Requirements {
            network: resolved.proxy_rules()?.reaches_hosts(),
            resources: spec.resources.needs_cgroup(),
        };
        let mut tool_files = Vec::new();
        for tool in resolved.policy.tools.values() {
            needs.network |= tool.network.proxy_rules()?.reaches_hosts();
            if ability.has_gaps_by_path() {
                tool_files.push(resolved.tool_files(tool)?);
            }
        }
        let gaps = ability
            .gaps_with_tools(&plan, needs, &tool_files, &resolved.context.workspace)
            .context("plan the tools' sandboxes")?;
        if ability.backend == Backend::None {
            warnings.push("there is no sandbox, so no rule for paths or hosts is enforced".to_owned());
        }
        if resolved.has_containers() {
            let checked = ability.check_can_run_containers().and_then(|()| Installation::find());
            warnings.extend(checked.err().map(|error| error.to_string()));
        }
        if value_or_default(&resolved.policy.gpu) {
            warnings.extend(gpu::problem(&gpu::devices()).map(|problem| format!("gpu: {problem}")));
        }
        if !spec.unaccepted_gaps(ability.backend, &gaps).is_empty() {
            let warning =
                "the gaps are not accepted, so `airlock run` would ask or refuse; --accept-gaps accepts them";
            warnings.push(warning.to_owned());
        }
        Ok(Self { backend: ability.backend.label(), plan, gaps, warnings })
    }
}
