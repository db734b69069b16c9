//! The program that Podman runs in place of the OCI runtime, inside the engine. It enforces nothing.
//!
//! The engine cannot create cgroups or raise its limits, so the wrapper removes those requests from a container's
//! configuration. It also waits until the workspace shows the session's latest changes.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use airlock_base::{Context, IoError};
use rustix::process::{Resource, getrlimit};
use serde_json::Value;

pub(super) const AIRLOCK_PROGRAM: &str = "/dev/airlock/bin/airlock";
/// The folder with the wrapper, which is a symlink to [`AIRLOCK_PROGRAM`].
pub(super) const WRAPPER_FOLDER: &str = "/dev/airlock/runtime";
pub(super) const REAL_RUNTIME: &str = "/dev/airlock/real-runtime";
/// The engine's first process closes a connection to this socket when the workspace is up to date.
pub(super) const REFRESH_SOCKET: &str = "/run/airlock-refresh.sock";

/// Whether a program that was started as `name` is the wrapper.
pub fn is_wrapper(name: &OsStr) -> bool {
    Path::new(name).parent() == Some(WRAPPER_FOLDER.as_ref())
}

/// Executes the real runtime with `args`.
pub fn exec(args: &[OsString]) -> Result<Infallible, IoError> {
    let bundle = args.iter().skip_while(|arg| *arg != "--bundle").nth(1);
    if let Some(bundle) = bundle {
        let path = Path::new(bundle).join("config.json");
        edit_file(&path).context(format_args!("adapt {}", path.display()))?;
    }
    if bundle.is_some() || args.iter().any(|arg| arg == "exec") {
        let refresh = UnixStream::connect(REFRESH_SOCKET).and_then(|mut init| init.read(&mut [0]));
        refresh.context("show the session's changes to the container")?;
    }
    let operation = "run the container runtime";
    let runtime = std::fs::read_link(REAL_RUNTIME).context(operation)?;
    // runc does without cgroups by itself, in a user namespace.
    let options = runtime.ends_with("crun").then_some("--cgroup-manager=disabled");
    // Only a cgroup could list all the processes of a container with `--pid host`, so its first one gets the signal.
    let is_kill = args.iter().any(|arg| arg == "kill");
    let args = args.iter().filter(|arg| !(is_kill && *arg == "--all"));
    Err(Command::new(runtime).args(options).args(args).exec()).context(operation)
}

fn edit_file(path: &Path) -> io::Result<()> {
    let mut config: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    edit(&mut config, |resource| getrlimit(resource).maximum);
    std::fs::write(path, config.to_string())
}

/// Edits a configuration of the OCI runtime specification. `hard_limit` gives the engine's own limits.
fn edit(config: &mut Value, hard_limit: impl Fn(Resource) -> Option<u64>) {
    for (section, key) in [("linux", "cgroupsPath"), ("linux", "resources"), ("process", "oomScoreAdj")] {
        config.get_mut(section).and_then(Value::as_object_mut).map(|section| section.remove(key));
    }
    for pointer in ["/mounts", "/linux/namespaces"] {
        if let Some(Value::Array(entries)) = config.pointer_mut(pointer) {
            entries.retain(|entry| entry["type"] != "cgroup");
        }
    }
    for mount in config.get_mut("mounts").and_then(Value::as_array_mut).into_iter().flatten() {
        // The kernel mounts a new sysfs only as read-only as the engine's own.
        if mount["type"] == "sysfs" {
            mount["options"] = ["nosuid", "noexec", "nodev", "ro"].into();
        }
    }
    let Some(Value::Array(limits)) = config.pointer_mut("/process/rlimits") else { return };
    for limit in limits {
        // Podman asks for high values of these two by default.
        let ceiling = match limit["type"].as_str() {
            Some("RLIMIT_NOFILE") => hard_limit(Resource::Nofile),
            Some("RLIMIT_NPROC") => hard_limit(Resource::Nproc),
            _ => None,
        };
        for key in ["soft", "hard"] {
            if let Some((value, ceiling)) = limit[key].as_u64().zip(ceiling) {
                limit[key] = value.min(ceiling).into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_configuration_loses_its_cgroups_and_keeps_within_the_engines_limits() {
        let limits = |soft, hard| json!([{"type": "RLIMIT_NOFILE", "soft": soft, "hard": hard}]);
        let mut config = json!({
            "linux": {"cgroupsPath": "/a", "resources": {}, "namespaces": [{"type": "cgroup"}, {"type": "pid"}]},
            "mounts": [{"type": "proc"}, {"type": "cgroup"}],
            "process": {"oomScoreAdj": 0, "rlimits": limits(10, 5000)},
        });
        edit(&mut config, |_| Some(100));
        let expected = json!({
            "linux": {"namespaces": [{"type": "pid"}]},
            "mounts": [{"type": "proc"}],
            "process": {"rlimits": limits(10, 100)},
        });
        assert_eq!(config, expected);
        for mut other in [json!(1), json!({"process": {"rlimits": [1, null]}, "mounts": [2]})] {
            let before = other.clone();
            edit(&mut other, |_| Some(100));
            assert_eq!(other, before);
        }
    }
}
