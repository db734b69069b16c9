//! The child process that tests one backend, or the resource limits, and prints the result as JSON.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use airlock_base::output::print;
use airlock_base::{Context, IoError};
use airlock_sandbox::launch::SetupError;
use airlock_sandbox::platform::cgroup::{CgroupVersion, Group};
use airlock_sandbox::{Backend, Resources};

/// The name of the probe for resource limits. Every other probe is named after a backend.
pub const LIMITS_PROBE: &str = "limits";
const TIMEOUT_SECONDS: u32 = 60;

/// The entry point of the process that [`airlock_sandbox::probe::probe`] spawns.
///
/// `args` holds the probe's name and the highest Landlock version to use.
pub fn run_probe(args: &[OsString]) -> Result<(), IoError> {
    nix::unistd::alarm::set(TIMEOUT_SECONDS);
    let argument = |index: usize| args.get(index).and_then(|arg| arg.to_str()).unwrap_or_default();
    let max_landlock_version = argument(1).parse().unwrap_or(u32::MAX);
    let json = match Backend::from_name(argument(0)) {
        Some(backend) => {
            serde_json::to_string(&airlock_sandbox::process::probe::run(backend, max_landlock_version))
        }
        None => serde_json::to_string(&probe_limits()),
    };
    print(json.context("encode the probe's result")?)
}

/// Creates a cgroup and moves a process into it. Returns the version of cgroups.
fn probe_limits() -> Result<CgroupVersion, SetupError> {
    let limits = Resources { memory: Some(256 << 20), max_pids: Some(16), ..Resources::default() };
    let cgroup = Group::new(&limits)?;
    for procs_file in cgroup.open_procs_files()? {
        // A process joins a cgroup by writing 0 to the cgroup's process list.
        let output = Command::new("/bin/sh")
            .arg0("sh")
            .args(["-c", "echo 0"])
            .stdout(procs_file)
            .output()
            .context("join a cgroup")?;
        if !output.status.success() {
            return Err(SetupError::new("join a cgroup", String::from_utf8_lossy(&output.stderr).trim()));
        }
    }
    Ok(cgroup.version())
}
