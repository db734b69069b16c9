//! `airlock doctor`: what works on this machine, found out by doing it.

pub mod apparmor;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use airlock_base::output::{print, print_table};
use airlock_base::{Context, StateDir};
use airlock_sandbox::launch::SetupError;
use airlock_sandbox::platform::cgroup::Group;
use airlock_sandbox::probe::probe;
use airlock_sandbox::{Ability, Backend, Host, Resources};
use serde::Serialize;

use crate::Error;

/// The trial that is not of a backend.
const LIMITS: &str = "limits";
const TRIAL_SECONDS: u32 = 60;

#[derive(Serialize)]
pub struct Report {
    backends: BTreeMap<&'static str, Finding>,
    /// The backend that `auto` takes.
    pub auto: Option<&'static str>,
    /// The kernel's version of it; 0 for none.
    landlock: u32,
    limits: Finding,
}

#[derive(Serialize)]
struct Finding {
    available: bool,
    /// Why not; or how well.
    reason: String,
    fix: Option<String>,
}

impl Finding {
    fn of(tried: Result<String, SetupError>) -> Self {
        match tried {
            Ok(reason) => Self { available: true, reason, fix: None },
            Err(error) => Self {
                available: false,
                reason: SetupError { advice: None, ..error.clone() }.to_string(),
                fix: error.advice,
            },
        }
    }
}

impl Report {
    pub fn make() -> Result<Self, Error> {
        let newest = StateDir::locate()?.newest_landlock();
        let landlock = Host::probe_as(newest).context("read this machine's mounts")?.landlock();
        let describe = |ability: Ability| ability.summary(landlock).to_owned();
        let backends: BTreeMap<_, _> = Backend::SANDBOXES
            .map(|backend| (backend.name(), Finding::of(probe(backend.name(), newest).map(describe))))
            .into();
        let auto = Backend::SANDBOXES.map(Backend::name).into_iter().find(|name| backends[name].available);
        let limits = Finding::of(probe::<u8>(LIMITS, newest).map(|version| format!("by cgroups v{version}")));
        Ok(Self { backends, auto, landlock, limits })
    }

    pub fn print(&self) -> Result<(), Error> {
        let native = Backend::SANDBOXES.into_iter().filter(|backend| backend.is_native()).map(Backend::name);
        let findings: Vec<_> =
            native.map(|name| (name, &self.backends[name])).chain([(LIMITS, &self.limits)]).collect();
        let row = |(name, finding): &(&str, &Finding)| {
            [
                (*name).to_owned(),
                if finding.available { "works" } else { "FAILS" }.to_owned(),
                finding.reason.clone(),
            ]
        };
        print_table(findings.iter().map(row))?;
        print("")?;
        print(
            self.auto
                .map_or("No sandbox works here.".to_owned(), |name| format!("`airlock run` uses {name}.")),
        )?;
        if !self.limits.available {
            print("Limits on memory and processes fall back to rlimits, which are weaker.")?;
        }
        let mut fixes = findings.iter().filter_map(|(name, finding)| Some((name, finding.fix.as_ref()?)));
        Ok(fixes.try_for_each(|(name, fix)| print(format_args!("For {name}: {fix}.")))?)
    }
}

/// The other side of [`probe`].
pub fn serve_probe(args: &[OsString]) -> Result<(), Error> {
    nix::unistd::alarm::set(TRIAL_SECONDS);
    let [what, landlock] =
        [0, 1].map(|index| args.get(index).and_then(|word| word.to_str()).unwrap_or_default());
    let result = match Backend::named(what) {
        Some(backend) => serde_json::to_string(&airlock_sandbox::process::probe::run(
            backend,
            landlock.parse().unwrap_or(u32::MAX),
        )),
        None => serde_json::to_string(&try_limits()),
    };
    Ok(print(result.context("encode the trial's result")?)?)
}

/// Makes a group, and has a process join it. Returns the version of cgroups.
fn try_limits() -> Result<u8, SetupError> {
    let group =
        Group::new(&Resources { memory: Some(256 << 20), max_pids: Some(16), ..Resources::default() })?;
    for entrance in group.entrances()? {
        let joined = std::process::Command::new("/bin/sh")
            .arg0("sh")
            .args(["-c", "echo 0"])
            .stdout(entrance)
            .output()
            .context("join a cgroup")?;
        if !joined.status.success() {
            return Err(SetupError::new("join a cgroup", String::from_utf8_lossy(&joined.stderr).trim()));
        }
    }
    Ok(group.version())
}
