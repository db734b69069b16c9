//! Runs every probe, and prints the results.

use std::collections::BTreeMap;

use airlock_base::output::{print, print_table};
use airlock_base::{Context, IoError, StateDir};
use airlock_policy::gpu;
use airlock_sandbox::containers::Installation;
use airlock_sandbox::launch::SetupError;
use airlock_sandbox::platform::cgroup::CgroupVersion;
use airlock_sandbox::probe::probe;
use airlock_sandbox::{Backend, BackendSupport, HostFacts};
use serde::Serialize;

use super::probe::LIMITS_PROBE;

/// What works on this machine. It is also the output of `airlock doctor --json`.
#[derive(Serialize)]
pub struct Report {
    backends: BTreeMap<&'static str, ProbeResult>,
    /// The backend that `--sandbox auto` selects.
    auto: Option<&'static str>,
    /// The kernel's Landlock version, or 0 if it has no Landlock.
    landlock: u32,
    limits: ProbeResult,
    /// Whether the programs and the ids for `containers: true` are present.
    containers: ProbeResult,
    /// The devices that `gpu: true` would open.
    gpu: ProbeResult,
}

#[derive(Serialize)]
struct ProbeResult {
    available: bool,
    /// How well the feature works if it is available, and otherwise why it is not.
    reason: String,
    fix: Option<String>,
}

impl From<Result<String, SetupError>> for ProbeResult {
    fn from(result: Result<String, SetupError>) -> Self {
        match result {
            Ok(reason) => Self { available: true, reason, fix: None },
            Err(mut error) => {
                let fix = error.advice.take();
                Self { available: false, reason: error.to_string(), fix }
            }
        }
    }
}

impl Report {
    pub fn collect(state: &StateDir) -> Result<Self, IoError> {
        let max_landlock_version = state.newest_landlock();
        let landlock = HostFacts::probe_with_max_landlock(max_landlock_version)
            .context("read this machine's mounts")?
            .landlock();
        let mut backends = BTreeMap::new();
        let mut engine_support = Err(SetupError::new("run containers", "they need the namespaces backend"));
        for backend in Backend::SANDBOXES {
            let result = probe::<BackendSupport>(backend.name(), max_landlock_version);
            if let (Backend::Namespaces, Ok(support)) = (backend, &result) {
                engine_support = support.check_can_run_containers();
            }
            backends.insert(
                backend.name(),
                ProbeResult::from(result.map(|support| support.summary(landlock).to_owned())),
            );
        }
        let auto = Backend::SANDBOXES.map(Backend::name).into_iter().find(|name| backends[name].available);
        let cgroup_version = probe::<CgroupVersion>(LIMITS_PROBE, max_landlock_version);
        let limits = cgroup_version.map(|version| format!("by cgroups {version}")).into();
        let installation = engine_support.and_then(|()| Installation::find());
        let containers = installation.map(|found| format!("{}, with {}", found.podman, found.runtime));
        let devices = gpu::devices();
        let problem = gpu::problem(&devices);
        let names = || Vec::from_iter(devices.iter().map(ToString::to_string)).join(" ");
        let gpu =
            ProbeResult { available: problem.is_none(), reason: problem.unwrap_or_else(names), fix: None };
        Ok(Self { backends, auto, landlock, limits, containers: containers.into(), gpu })
    }

    pub fn has_working_backend(&self) -> bool {
        self.auto.is_some()
    }

    pub fn print(&self) -> Result<(), IoError> {
        let mut results: Vec<(&str, &ProbeResult)> = Backend::SANDBOXES
            .into_iter()
            .filter(|backend| backend.is_native())
            .map(|backend| (backend.name(), &self.backends[backend.name()]))
            .collect();
        results.push((LIMITS_PROBE, &self.limits));

        let optional = [("containers", &self.containers), ("gpu", &self.gpu)];

        let row = |(name, result): &(&str, &ProbeResult), [present, absent]: [&str; 2]| {
            [*name, if result.available { present } else { absent }, &result.reason].map(str::to_owned)
        };
        let tested = results.iter().map(|result| row(result, ["works", "FAILS"]));
        print_table(tested.chain(optional.iter().map(|result| row(result, ["found", "missing"]))))?;
        print("")?;
        match self.auto {
            Some(name) => print(format_args!("`airlock run` uses {name}."))?,
            None => print("No sandbox works here.")?,
        }
        if !self.limits.available {
            print("Limits on memory and processes fall back to rlimits, which are weaker.")?;
        }
        for (name, result) in results.into_iter().chain(optional) {
            if let Some(fix) = &result.fix {
                print(format_args!("For {name}: {fix}."))?;
            }
        }
        Ok(())
    }
}
