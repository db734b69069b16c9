//! The program that Podman runs in place of the OCI runtime, inside the engine. It enforces nothing.
//!
//! The engine cannot create cgroups or raise its limits, so the wrapper removes those requests from a container's
//! configuration. It also gives a container that mounts the workspace an overlay of its own.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use airlock_base::{Context, IoError};
use rustix::process::{Resource, getrlimit};
use serde_json::Value;

use super::network::HOST_ADDRESS;
use super::workspace::container_mounts;
use super::workspace::requests::Request;

pub(super) const AIRLOCK_PROGRAM: &str = "/dev/airlock/bin/airlock";
/// The folder with the wrapper, which is a symlink to [`AIRLOCK_PROGRAM`].
pub(super) const WRAPPER_FOLDER: &str = "/dev/airlock/runtime";
pub(super) const REAL_RUNTIME: &str = "/dev/airlock/real-runtime";
/// A symlink to the workspace, if containers can mount it.
pub(super) const WORKSPACE_LINK: &str = "/dev/airlock/workspace";

/// Whether a program that was started as `name` is the wrapper.
pub fn is_wrapper(name: &OsStr) -> bool {
    Path::new(name).parent() == Some(WRAPPER_FOLDER.as_ref())
}

/// Executes the real runtime with `args`.
pub fn exec(args: &[OsString]) -> Result<Infallible, IoError> {
    let has = |word: &str| args.iter().any(|arg| arg == word);
    let container = args.last().map(|id| id.to_string_lossy()).unwrap_or_default();
    let workspace = fs::read_link(WORKSPACE_LINK).ok();
    if let Some(bundle) = args.iter().skip_while(|arg| *arg != "--bundle").nth(1) {
        let prepared = prepare_container(Path::new(bundle), &container, workspace.as_deref());
        prepared.context("prepare the container")?;
    } else if has("delete") {
        container_mounts::release_overlay(&container).context("unmount the container's workspace")?;
    } else if has("exec") && workspace.is_some() {
        Request::Refresh.send().context("show the session's changes to the container")?;
    }
    let operation = "run the container runtime";
    let runtime = fs::read_link(REAL_RUNTIME).context(operation)?;
    // runc does without cgroups by itself, in a user namespace.
    let options = runtime.ends_with("crun").then_some("--cgroup-manager=disabled");
    // Only a cgroup could list all the processes of a container with `--pid host`, so its first one gets the signal.
    let args = args.iter().filter(|arg| !(has("kill") && *arg == "--all"));
    Err(Command::new(runtime).args(options).args(args).exec()).context(operation)
}

fn prepare_container(bundle: &Path, container: &str, workspace: Option<&Path>) -> io::Result<()> {
    let path = bundle.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path)?)?;
    edit(&mut config, |resource| getrlimit(resource).maximum);
    if let Some(workspace) = workspace {
        container_mounts::redirect_to_own_overlay(&mut config, container, workspace)?;
    }
    let mut mounts = config["mounts"].as_array().into_iter().flatten();
    let hosts =
        mounts.find(|mount| mount["destination"] == "/etc/hosts").and_then(|mount| mount["source"].as_str());
    if let Some(hosts) = hosts.filter(|source| source.starts_with("/run/containers/")) {
        // Before version 5.3, Podman does not know this name for the host's address.
        fs::write(hosts, fs::read_to_string(hosts)?.replace("host-gateway\t", &format!("{HOST_ADDRESS}\t")))?;
    }
    fs::write(path, config.to_string())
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
