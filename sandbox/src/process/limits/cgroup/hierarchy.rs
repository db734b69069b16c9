//! Finds the cgroup beneath which this process may create groups.
//!
//! In cgroups v2, a group cannot have both processes and children with limits. So the daemon needs a group that it
//! shares with no unrelated process, and moves itself into a leaf of that group. If the daemon's group is shared, the
//! daemon asks systemd for a delegated scope.
//!
//! cgroups-rs cannot make this choice. It picks a version by the file system at `/sys/fs/cgroup` rather than by where
//! the controllers are, and its parser of `/proc/self/cgroup` skips any path that contains a colon.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use airlock_base::{Context, IoError};
use cgroups_rs::pid::PidController;
use cgroups_rs::{CgroupPid, Controller};
use rustix::fs::Access;
use rustix::process::{geteuid, getpid};

use super::report::CgroupVersion;
use crate::error::SetupError;
use crate::sys::linux::process_table;

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The name of the leaf group into which the daemon moves.
const DAEMON_LEAF: &str = "airlock-daemon";
/// In `/proc/self/cgroup`, the unified hierarchy has an empty controller name.
pub const UNIFIED: &str = "";
const ADVICE: &str =
    "to get a cgroup, use cgroups v2 with a systemd user session, or run `airlock daemon install`";
const ENABLE_ATTEMPTS: usize = 3;
const MIGRATION_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MIGRATION_POLL_COUNT: usize = 1000;
const RARE_RETRY_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// When and why the last search for a group failed. The lock also prevents two concurrent launches from both moving
/// the daemon.
static LAST_FAILURE: Mutex<Option<(Instant, SetupError)>> = Mutex::new(None);

/// Whether to search for a group again after a failure. The search can run `busctl`, which is too slow for every
/// launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Always,
    Rarely,
}

/// The folders of one cgroup.
pub enum CgroupFolders {
    V1 { memory: PathBuf, pids: PathBuf },
    V2(PathBuf),
}

impl CgroupFolders {
    /// The group beneath which sessions get their groups. With cgroups v2 this may move the calling process.
    pub fn parent_of_sessions(retry: Retry) -> Result<Self, SetupError> {
        let mut last_failure = LAST_FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((time, error)) = &*last_failure
            && retry == Retry::Rarely
            && time.elapsed() < RARE_RETRY_INTERVAL
        {
            return Err(error.clone());
        }
        let result = Self::find_parent().map_err(|error| error.advise(ADVICE));
        *last_failure = result.as_ref().err().map(|error| (Instant::now(), error.clone()));
        result
    }

    fn find_parent() -> Result<Self, SetupError> {
        if let (Ok(memory), Ok(pids)) = (current_group("memory"), current_group("pids")) {
            check_writable(&memory)?;
            check_writable(&pids)?;
            return Ok(Self::V1 { memory, pids });
        }
        Ok(Self::V2(prepare_unified_parent()?))
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { memory, pids } => Self::V1 { memory: memory.join(name), pids: pids.join(name) },
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    pub fn version(&self) -> CgroupVersion {
        match self {
            Self::V1 { .. } => CgroupVersion::V1,
            Self::V2(_) => CgroupVersion::V2,
        }
    }

    /// The folder with the files of the memory controller.
    pub fn memory(&self) -> &Path {
        let (Self::V1 { memory: folder, .. } | Self::V2(folder)) = self;
        folder
    }

    /// The folder with the files of the pids controller.
    pub fn pids(&self) -> &Path {
        let (Self::V1 { pids: folder, .. } | Self::V2(folder)) = self;
        folder
    }

    /// Each distinct folder.
    pub fn all(&self) -> Vec<&Path> {
        match self {
            Self::V1 { memory, pids } => vec![memory, pids],
            Self::V2(folder) => vec![folder],
        }
    }
}

/// The folder of this process's group in the hierarchy of a v1 `controller`, or in the [`UNIFIED`] hierarchy.
pub fn current_group(controller: &str) -> Result<PathBuf, SetupError> {
    let operation = "find this process's cgroup";
    let table = fs::read_to_string("/proc/self/cgroup").context(operation)?;
    let path = group_path(&table, controller).ok_or_else(|| SetupError::new(operation, "it has none"))?;
    Ok(Path::new(CGROUP_ROOT).join(controller).join(path))
}

/// Finds the line `ID:CONTROLLER:/PATH` in `table`, and returns `PATH`.
fn group_path<'a>(table: &'a str, controller: &str) -> Option<&'a str> {
    table.lines().find_map(|line| {
        let (_id, rest) = line.split_once(':')?;
        rest.strip_prefix(controller)?.strip_prefix(":/")
    })
}

fn check_writable(group: &Path) -> Result<(), IoError> {
    rustix::fs::access(group.join("cgroup.procs"), Access::WRITE_OK)
        .context(format_args!("use the cgroup {}", group.display()))
}

/// Returns a v2 group that has no processes of its own, and whose children get the memory and pids controllers.
fn prepare_unified_parent() -> Result<PathBuf, SetupError> {
    let mut parent = current_group(UNIFIED)?;
    if parent.ends_with(DAEMON_LEAF) {
        parent.pop();
    } else if !can_take_over(&parent)? {
        parent = request_systemd_scope()?;
    }
    // An attempt fails if a process is forked into the group after the group's processes were listed.
    let mut result = enable_controllers(&parent);
    for _ in 1..ENABLE_ATTEMPTS {
        result = result.or_else(|_| enable_controllers(&parent));
    }
    result.context(format_args!("enable the memory and pids controllers in {}", parent.display()))?;
    Ok(parent)
}

/// Whether this process may enable controllers in `group` without moving an unrelated process.
fn can_take_over(group: &Path) -> Result<bool, IoError> {
    if check_writable(group).is_err() {
        return Ok(false);
    }
    if is_root_group(group) {
        return Ok(true);
    }
    let operation = "list this cgroup's processes";
    let members = member_pids(group).context(operation)?;
    let process_tree = process_tree().context(operation)?;
    Ok(members.iter().all(|pid| process_tree.contains(pid)))
}

/// Moves the processes of `group` into its leaf, and then enables the controllers for the group's children.
fn enable_controllers(group: &Path) -> io::Result<()> {
    if !is_root_group(group) {
        let leaf_folder = group.join(DAEMON_LEAF);
        fs::create_dir_all(&leaf_folder)?;
        let is_v2 = true;
        let leaf = PidController::new(leaf_folder, is_v2);
        for pid in member_pids(group)? {
            // Moving a process that has exited fails harmlessly. After any other failure, the write below fails too.
            leaf.add_task_by_tgid(&CgroupPid::from(pid as u64)).ok();
        }
    }
    fs::write(group.join("cgroup.subtree_control"), "+memory +pids")
}

/// Whether `group` is the machine's root group, the only group that may have both processes and children with limits.
/// The root of a cgroup namespace is not that group.
fn is_root_group(group: &Path) -> bool {
    !group.join("cgroup.type").exists()
}

/// The processes in `group`. cgroups-rs would report a read error as an empty group.
fn member_pids(group: &Path) -> io::Result<Vec<i32>> {
    let text = fs::read_to_string(group.join("cgroup.procs"))?;
    text.lines().map(|line| line.parse().map_err(io::Error::other)).collect()
}

/// This process and its descendants.
fn process_tree() -> io::Result<Vec<i32>> {
    Ok(process_table::descendants()?.into_iter().chain([getpid()]).map(|pid| pid.as_raw_pid()).collect())
}

/// Asks systemd to move this process and its descendants into a new delegated scope, and returns the scope's folder.
fn request_systemd_scope() -> Result<PathBuf, SetupError> {
    let operation = "get a delegated scope from systemd";
    let scope = format!("airlock-{}.scope", std::process::id());
    let pids = process_tree().context(operation)?;
    let output = start_scope_command(&scope, &pids).output().context(operation)?;
    if !output.status.success() {
        return Err(SetupError::new(operation, String::from_utf8_lossy(&output.stderr).trim()));
    }
    // systemd moves the processes one by one. No process could join the scope once its controllers are enabled.
    for _ in 0..MIGRATION_POLL_COUNT {
        if pids.iter().all(|pid| is_in_scope_or_gone(*pid, &scope)) {
            return current_group(UNIFIED);
        }
        std::thread::sleep(MIGRATION_POLL_INTERVAL);
    }
    Err(SetupError::new(operation, "the daemon was not moved there"))
}

/// The D-Bus call that `systemd-run --scope` makes. `systemd-run` itself can only start a new program in a scope.
fn start_scope_command(scope: &str, pids: &[i32]) -> Command {
    let mut busctl = Command::new("/usr/bin/busctl");
    busctl.env_clear().stdin(Stdio::null()).arg("--timeout=10");
    if !geteuid().is_root() {
        busctl.arg("--user").env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid().as_raw()));
    }
    busctl.args([
        "call",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ]);
    busctl.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail"]);
    // The unit has three properties.
    busctl.arg("3");
    busctl.args(["Delegate", "b", "true"]);
    busctl.args(["CollectMode", "s", "inactive-or-failed"]);
    busctl.args(["PIDs", "au", &pids.len().to_string()]).args(pids.iter().map(i32::to_string));
    // There are no auxiliary units.
    busctl.arg("0");
    busctl
}

fn is_in_scope_or_gone(pid: i32, scope: &str) -> bool {
    let Ok(table) = fs::read_to_string(format!("/proc/{pid}/cgroup")) else { return true };
    table.lines().any(|line| line.ends_with(scope)) || process_table::has_exited(pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_group_of_each_hierarchy_on_a_hybrid_host() {
        let table = "8:pids:/\n4:memory:/pod.slice:runtime:1\n0::/user.slice\n";
        assert_eq!(group_path(table, "pids"), Some(""));
        assert_eq!(group_path(table, "memory"), Some("pod.slice:runtime:1"));
        assert_eq!(group_path(table, UNIFIED), Some("user.slice"));
        assert_eq!(group_path("0::/user.slice\n", "memory"), None);
    }

    /// A plain folder takes the place of the cgroup file system, so this checks only which files are written.
    #[test]
    fn enabling_controllers_writes_the_members_to_the_leaf() {
        let group = tempfile::tempdir().unwrap();
        fs::write(group.path().join("cgroup.type"), "domain\n").unwrap();
        fs::write(group.path().join("cgroup.procs"), "4321\n").unwrap();
        enable_controllers(group.path()).unwrap();
        let read = |file: &str| fs::read_to_string(group.path().join(file)).unwrap();
        assert_eq!(read("airlock-daemon/cgroup.procs"), "4321");
        assert_eq!(read("cgroup.subtree_control"), "+memory +pids");
    }
}
