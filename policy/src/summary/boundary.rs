//! The backend that a launch would get now, and what that leaves unenforced.

use airlock_base::Context;
use airlock_sandbox::probe::probe;
use airlock_sandbox::{Backend, Choice, Gap, Needs, Plan};

use crate::Error;
use crate::blueprint::Blueprint;

pub struct Boundary {
    pub backend: &'static str,
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

impl Boundary {
    pub fn new(blueprint: &Blueprint<'_>, plan: &Plan) -> Result<Self, Error> {
        let (spec, landlock) = (blueprint.boundary()?, blueprint.setting.state.newest_landlock());
        let choice = Choice::make(spec.backend, |backend| probe(backend.name(), landlock));
        let mut warnings: Vec<String> = choice.failures().collect();
        let Some(ability) = choice.ability else {
            warnings.push("so `airlock run` would refuse".to_owned());
            return Ok(Self {
                backend: spec.backend.map_or("auto", Backend::label),
                gaps: Vec::new(),
                warnings,
            });
        };
        let mut network = blueprint.rules()?.reaches_hosts();
        for tool in blueprint.policy.tools.values() {
            network |= tool.network.rules()?.reaches_hosts();
        }
        let tools = blueprint
            .policy
            .tools
            .values()
            .filter(|_| ability.has_gaps_by_path())
            .map(|tool| blueprint.tool_files(tool));
        let (needs, tools) = (
            Needs { network, resources: spec.resources.needs_group() },
            tools.collect::<Result<Vec<_>, _>>()?,
        );
        let gaps = ability
            .gaps_with_tools(plan, needs, &tools, &blueprint.setting.workspace)
            .context("plan the tools' sandboxes")?;
        if ability.backend == Backend::None {
            warnings.push("there is no sandbox, so no rule for paths or hosts is enforced".to_owned());
        }
        if !spec.unaccepted(ability.backend, &gaps).is_empty() {
            warnings.push(
                "the gaps are not accepted, so `airlock run` would ask or refuse; --accept-gaps accepts them"
                    .to_owned(),
            );
        }
        Ok(Self { backend: ability.backend.label(), gaps, warnings })
    }
}
