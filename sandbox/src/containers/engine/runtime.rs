//! The program that Podman runs in place of the OCI runtime, inside the engine. It enforces nothing.
//!
//! The engine cannot create cgroups or raise its limits, so the wrapper removes those requests from a container's
//! configuration. It also gives a container that mounts the workspace an overlay of its own.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use airlock_base::{Context, IoError};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Resource, getrlimit};
use serde_json::Value;

use super::network::HOST_ADDRESS;
use super::workspace::requests::Request;
use crate::sys::linux::mount::DetachedMount;

pub(super) const AIRLOCK_PROGRAM: &str = "/dev/airlock/bin/airlock";
/// The folder with the wrapper, which is a symlink to [`AIRLOCK_PROGRAM`].
pub(super) const WRAPPER_FOLDER: &str = "/dev/airlock/runtime";
pub(super) const REAL_RUNTIME: &str = "/dev/airlock/real-runtime";
/// A symlink to the workspace, if containers can mount it.
pub(super) const WORKSPACE_LINK: &str = "/dev/airlock/workspace";
/// Has each container's overlay, under the container's id.
const OVERLAYS_FOLDER: &str = "/run/airlock-workspaces";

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
        release_overlay(&container).context("unmount the container's workspace")?;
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
    let mut overlay = None;
    for mount in config.get_mut("mounts").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(source) = mount["source"].as_str().filter(|it| it.starts_with('/')) else { continue };
        let source = fs::canonicalize(source).unwrap_or_else(|_| source.into());
        if let Some(relative) = workspace.and_then(|workspace| source.strip_prefix(workspace).ok()) {
            let own = match &overlay {
                Some(overlay) => overlay,
                None => overlay.insert(mount_overlay(container)?),
            }
            .join(relative);
            // Podman has created a missing source only in its own overlay.
            if !own.exists() && source.is_dir() {
                fs::create_dir_all(&own)?;
            }
            mount["source"] = own.to_string_lossy().trim_end_matches('/').into();
        } else if mount["destination"] == "/etc/hosts" && source.starts_with("/run/containers") {
            // Before version 5.3, Podman does not know this name for the host's address.
            fs::write(
                &source,
                fs::read_to_string(&source)?.replace("host-gateway\t", &format!("{HOST_ADDRESS}\t")),
            )?;
        }
    }
    fs::write(path, config.to_string())
}

/// Returns the mount point.
fn mount_overlay(container: &str) -> io::Result<PathBuf> {
    release_overlay(container)?;
    let overlay = Request::Create(container.to_owned()).send()?.ok_or(io::ErrorKind::InvalidData)?;
    let mount_point = Path::new(OVERLAYS_FOLDER).join(container);
    fs::create_dir_all(&mount_point)?;
    DetachedMount::from(overlay).attach(&mount_point).map(|_| mount_point)
}

fn release_overlay(container: &str) -> io::Result<()> {
    let mount_point = Path::new(OVERLAYS_FOLDER).join(container);
    match unmount(&mount_point, UnmountFlags::DETACH) {
        Err(Errno::NOENT | Errno::INVAL) => return Ok(()),
        result => result?,
    }
    // This also removes the copies of the mount that other containers have.
    fs::remove_dir(mount_point)?;
    Request::Release(container.to_owned()).send().map(drop)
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
