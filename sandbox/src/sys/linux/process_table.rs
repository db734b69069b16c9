//! Reads the list of processes from `/proc`.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use rustix::process::{Pid, getpid, getuid};

/// The fields of `/proc/PID/stat` that Airlock uses.
struct ProcessStat {
    pid: i32,
    parent: i32,
    is_zombie: bool,
    threads: u64,
}

impl ProcessStat {
    /// Returns `None` if the process does not exist.
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The process name is in parentheses, and can contain any character.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            is_zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
        })
    }
}

fn all_processes() -> io::Result<Vec<ProcessStat>> {
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(ProcessStat::read).collect())
}

/// Whether the process has exited. A zombie counts as exited.
pub fn has_exited(pid: i32) -> bool {
    ProcessStat::read(pid).is_none_or(|process| process.is_zombie)
}

/// The number of threads that this user runs. Outside a new user namespace, `RLIMIT_NPROC` limits this number.
pub fn count_user_threads() -> io::Result<u64> {
    let belongs_to_user = |process: &&ProcessStat| {
        rustix::fs::stat(format!("/proc/{}", process.pid)).is_ok_and(|stat| stat.st_uid == getuid().as_raw())
    };
    Ok(all_processes()?.iter().filter(belongs_to_user).map(|process| process.threads).sum())
}

/// The descendants of this process, with parents before their children.
pub fn descendants() -> io::Result<Vec<Pid>> {
    let mut children: BTreeMap<i32, BTreeSet<i32>> = BTreeMap::new();
    for process in all_processes()? {
        children.entry(process.parent).or_default().insert(process.pid);
    }
    let mut tree = vec![getpid().as_raw_pid()];
    let mut next = 0;
    while let Some(parent) = tree.get(next) {
        tree.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Ok(tree.into_iter().skip(1).filter_map(Pid::from_raw).collect())
}
