//! Creates a session's cgroup, sets its limits with cgroups-rs, and removes it.
//!
//! cgroups-rs ignores a failure to create a group, and its memory statistics either panic or report zero when a file
//! cannot be read. So this module creates the folders and reads the memory files directly.

use std::error::Error as _;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use airlock_base::Context;
use cgroups_rs::memory::MemController;
use cgroups_rs::pid::PidController;
use cgroups_rs::{Controller, MaxValue};

use super::enclosing::read_number;
use super::hierarchy::{CgroupFolders, Retry};
use super::report::{CgroupVersion, LimitEvents};
use crate::error::SetupError;
use crate::process::limits::resources::Resources;

/// The kernel rounds a memory limit down to whole pages, and no page is larger than this.
const MAX_PAGE_SIZE: u64 = 64 << 10;
/// A group can be this far below its limit on memory when an allocation exceeds the limit.
const MAX_CHARGE_SIZE: u64 = 4 << 20;
/// The kernel rejects a process limit above the highest possible number of processes.
const MAX_PID_LIMIT: u64 = 4 << 20;
/// The full name of a group is this prefix, the daemon's process id, a hyphen and a serial number.
const NAME_PREFIX: &str = "airlock-session-";

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

/// A session's cgroup. Dropping the value removes the group, whose processes must all have exited by then.
pub struct Group {
    folders: CgroupFolders,
    memory: MemController,
    pids: PidController,
}

impl Group {
    /// Creates a group beneath this process's own group, sets the limits, and checks that each limit has taken effect.
    pub fn new(resources: &Resources) -> Result<Self, SetupError> {
        let retry = if resources.needs_cgroup() { Retry::Always } else { Retry::Rarely };
        let parent = CgroupFolders::parent_of_sessions(retry)?;
        for folder in parent.all() {
            remove_abandoned_groups(folder);
        }
        // A killed daemon that had the same process id may have left groups.
        let group = loop {
            let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
            let folders = parent.child(&format!("{NAME_PREFIX}{}-{serial}", std::process::id()));
            if !folders.all().into_iter().any(Path::exists) {
                break Self::at(folders);
            }
        };
        for folder in group.folders.all() {
            fs::create_dir(folder).context(format_args!("create the cgroup {}", folder.display()))?;
        }
        group.set_limits(resources)?;
        Ok(group)
    }

    /// The version of the cgroup interface.
    pub fn version(&self) -> CgroupVersion {
        self.folders.version()
    }

    /// Opens the group's lists of members. A process with one thread joins the group by writing `0` to each file.
    pub fn open_procs_files(&self) -> Result<Vec<OwnedFd>, SetupError> {
        let name = match self.version() {
            // Moving one thread needs no global lock, for which many kernels wait out an RCU grace period.
            CgroupVersion::V1 => "tasks",
            CgroupVersion::V2 => "cgroup.procs",
        };
        let mut files = Vec::new();
        for folder in self.folders.all() {
            let file = File::options().write(true).open(folder.join(name)).context("open the cgroup")?;
            files.push(file.into());
        }
        Ok(files)
    }

    /// How often the limits have been enforced.
    pub fn limit_events(&self) -> io::Result<LimitEvents> {
        let oom_kills = self.count_oom_kills()?;
        Ok(LimitEvents {
            oom_kills,
            was_memory_full: oom_kills > 0 && self.was_memory_full()?,
            denied_forks: self.pids.get_pid_events().map_err(to_io_error)?,
        })
    }

    fn at(folders: CgroupFolders) -> Self {
        let is_v2 = folders.version() == CgroupVersion::V2;
        let memory = MemController::new(folders.memory().into(), is_v2);
        let pids = PidController::new(folders.pids().into(), is_v2);
        Self { folders, memory, pids }
    }

    fn set_limits(&self, resources: &Resources) -> Result<(), SetupError> {
        if let Some(bytes) = resources.memory_bytes() {
            self.limit_memory(bytes, resources.defaults.swap.unwrap_or(0))?;
        }
        if let Some(count) = resources.pid_count() {
            let file = self.folders.pids().join("pids.max");
            let write = |count| self.pids.set_pid_max(MaxValue::Value(count));
            set_and_verify(&file, count.min(MAX_PID_LIMIT), 1, write)?;
        }
        Ok(())
    }

    /// Limits the memory to `bytes`, and the swap to `swap_bytes`.
    fn limit_memory(&self, bytes: u64, swap_bytes: u64) -> Result<(), SetupError> {
        let (memory_file, swap_file, swap_limit) = match self.version() {
            // The second v1 limit applies to the sum of memory and swap.
            CgroupVersion::V1 => {
                ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes.saturating_add(swap_bytes))
            }
            CgroupVersion::V2 => ("memory.max", "memory.swap.max", swap_bytes),
        };
        let memory_file = self.folders.memory().join(memory_file);
        set_and_verify(&memory_file, bytes, MAX_PAGE_SIZE, |limit| self.memory.set_limit(limit))?;
        // The swap file is missing if the kernel does not account for swap.
        let swap_file = self.folders.memory().join(swap_file);
        if swap_file.exists() {
            set_and_verify(&swap_file, swap_limit, MAX_PAGE_SIZE, |limit| {
                self.memory.set_memswap_limit(limit)
            })?;
        }
        Ok(())
    }

    fn count_oom_kills(&self) -> io::Result<u64> {
        let file = match self.version() {
            CgroupVersion::V1 => "memory.oom_control",
            CgroupVersion::V2 => "memory.events",
        };
        self.read_counter(file, "oom_kill")
    }

    /// Whether the group has reached its own limit. The kernel also counts kills for a lack of memory elsewhere.
    fn was_memory_full(&self) -> io::Result<bool> {
        if self.version() == CgroupVersion::V2 {
            return Ok(self.read_counter("memory.events", "oom")? > 0);
        }
        let read = |file: &str| read_number(&self.folders.memory().join(file));
        let (Some(peak), Some(limit)) = (read("memory.max_usage_in_bytes"), read("memory.limit_in_bytes"))
        else {
            return Err(io::Error::other("the cgroup does not report its use of memory"));
        };
        Ok(peak.saturating_add(MAX_CHARGE_SIZE) >= limit)
    }

    fn read_counter(&self, file: &str, name: &str) -> io::Result<u64> {
        let text = fs::read_to_string(self.folders.memory().join(file))?;
        let count = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        count.ok_or_else(|| io::Error::other(format!("the cgroup does not count {name}")))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let controllers: &[&dyn Controller] = match self.version() {
            CgroupVersion::V1 => &[&self.memory, &self.pids],
            CgroupVersion::V2 => &[&self.memory],
        };
        for controller in controllers {
            if let Err(error) = controller.delete() {
                tracing::warn!(
                    "cannot remove the cgroup {}: {}",
                    controller.path().display(),
                    to_io_error(error)
                );
            }
        }
    }
}

/// Sets a limit with `write`, and reads the limit back from `file`. The kernel may round the limit down by less than
/// `granularity`.
fn set_and_verify(
    file: &Path,
    limit: u64,
    granularity: u64,
    write: impl FnOnce(i64) -> cgroups_rs::error::Result<()>,
) -> Result<(), SetupError> {
    let operation = format!("set {}", file.display());
    // A limit that is too large for the library is also too large for the kernel, and fails the check below.
    write(i64::try_from(limit).unwrap_or(i64::MAX)).map_err(to_io_error).context(&operation)?;
    let text = fs::read_to_string(file).context(&operation)?;
    match text.trim().parse::<u64>() {
        Ok(actual) if actual <= limit && limit - actual < granularity => Ok(()),
        _ => Err(SetupError::new(operation, format_args!("it reads {} and not {limit}", text.trim()))),
    }
}

/// Unwraps the operating system's error, which cgroups-rs would display in its `Debug` form.
fn to_io_error(error: cgroups_rs::error::Error) -> io::Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause.and_then(io::Error::raw_os_error) {
        Some(errno) => io::Error::from_raw_os_error(errno),
        None => io::Error::other(error),
    }
}

/// Removes the groups that killed daemons have left in `parent`.
fn remove_abandoned_groups(parent: &Path) {
    let Ok(entries) = fs::read_dir(parent) else { return };
    for entry in entries.flatten() {
        let Some(daemon_pid) = entry.file_name().to_str().and_then(creator_pid) else { continue };
        if daemon_pid != std::process::id() && !Path::new(&format!("/proc/{daemon_pid}")).exists() {
            // A group that still has processes stays. `Controller::delete` would delay the launch by retrying.
            fs::remove_dir(entry.path()).ok();
        }
    }
}

/// The id of the process that created the group with this name.
fn creator_pid(group_name: &str) -> Option<u32> {
    group_name.strip_prefix(NAME_PREFIX)?.split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use super::*;

    fn limits() -> Resources {
        Resources { memory: Some(64 << 20), max_pids: Some(16), ..Resources::default() }
    }

    /// A group whose files are in a plain folder, which shows which files are used but not what the kernel does.
    fn fake_group(folders: CgroupFolders) -> ManuallyDrop<Group> {
        ManuallyDrop::new(Group::at(folders))
    }

    #[test]
    fn v1_limits_memory_and_swap_together() {
        let (memory, pids) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(memory.path().join("memory.memsw.limit_in_bytes"), "").unwrap();
        let group = fake_group(CgroupFolders::V1 { memory: memory.path().into(), pids: pids.path().into() });
        group.set_limits(&limits()).unwrap();
        for file in ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"] {
            assert_eq!(fs::read_to_string(memory.path().join(file)).unwrap(), "67108864");
        }
        assert_eq!(fs::read_to_string(pids.path().join("pids.max")).unwrap(), "16");
    }

    #[test]
    fn v2_limits_memory_and_disables_swap() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("memory.swap.max"), "max").unwrap();
        fake_group(CgroupFolders::V2(dir.path().into())).set_limits(&limits()).unwrap();
        for (file, value) in [("memory.max", "67108864"), ("memory.swap.max", "0"), ("pids.max", "16")] {
            assert_eq!(fs::read_to_string(dir.path().join(file)).unwrap(), value);
        }
    }

    #[test]
    fn the_default_limit_on_memory_allows_some_swap() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("memory.swap.max"), "max").unwrap();
        let defaults =
            crate::DefaultLimits { memory: Some(2 << 20), swap: Some(1 << 20), ..Default::default() };
        let resources = Resources { defaults, ..Resources::default() };
        fake_group(CgroupFolders::V2(dir.path().into())).set_limits(&resources).unwrap();
        for (file, value) in [("memory.max", "2097152"), ("memory.swap.max", "1048576")] {
            assert_eq!(fs::read_to_string(dir.path().join(file)).unwrap(), value);
        }
    }

    #[test]
    fn v2_reports_limit_events() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("memory.events"), "max 9\noom 3\noom_kill 2\noom_group_kill 0\n").unwrap();
        fs::write(dir.path().join("pids.events"), "max 5\n").unwrap();
        let events = fake_group(CgroupFolders::V2(dir.path().into())).limit_events().unwrap();
        assert_eq!(events, LimitEvents { oom_kills: 2, was_memory_full: true, denied_forks: 5 });
    }

    #[test]
    fn a_limit_that_does_not_take_effect_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "max\n").unwrap();
        let error = set_and_verify(file.path(), 16, 1, |_| Ok(())).unwrap_err();
        assert_eq!(error.cause, "it reads max and not 16");
    }

    #[test]
    #[ignore = "needs root and cgroups v1"]
    fn the_kernel_enforces_a_v1_process_limit() {
        assert!(Path::new("/sys/fs/cgroup/pids/cgroup.procs").exists());
        let group = Group::new(&Resources { max_pids: Some(1), ..limits() }).unwrap();
        let folders: Vec<_> = group.folders.all().into_iter().map(Path::to_owned).collect();
        let pids_procs_file = group.open_procs_files().unwrap().pop().unwrap();
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", "echo 0; true & wait"]).stdout(pids_procs_file).output().unwrap();
        assert!(group.limit_events().unwrap().denied_forks > 0);
        drop(group);
        assert!(folders.iter().all(|folder| !folder.exists()));
    }
}
