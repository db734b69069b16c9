//! The processes beneath this one, for a sandbox that has no PID namespace to mark them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::{Signal, kill};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, getpid, wait};

/// One line of `ps`.
struct Process {
    id: i32,
    parent: i32,
    is_zombie: bool,
    threads: u64,
}

impl Process {
    /// `None` if it is gone.
    fn read(id: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The name comes first, and can hold anything.
        let fields: Vec<&str> =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
        let (parent, threads) = (fields.get(1)?.parse().ok()?, fields.get(17)?.parse().ok()?);
        Some(Self { id, parent, is_zombie: fields[0] == "Z", threads })
    }
}

fn all() -> io::Result<Vec<Process>> {
    let read = |entry: fs::DirEntry| Process::read(entry.file_name().to_str()?.parse().ok()?);
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}

/// Whether a process is gone, or only waits to be reaped.
pub fn has_ended(process: i32) -> bool {
    Process::read(process).is_none_or(|found| found.is_zombie)
}

/// What `RLIMIT_NPROC` counts, outside a user namespace of one's own.
pub fn threads_of_this_user() -> io::Result<u64> {
    let is_own = |id| {
        rustix::fs::stat(format!("/proc/{id}"))
            .is_ok_and(|found| found.st_uid == rustix::process::getuid().as_raw())
    };
    Ok(all()?.iter().filter(|process| is_own(process.id)).map(|process| process.threads).sum())
}

/// This process's descendants, parents first.
pub fn list() -> io::Result<Vec<Pid>> {
    let mut children: BTreeMap<i32, BTreeSet<i32>> = BTreeMap::new();
    for process in all()? {
        children.entry(process.parent).or_default().insert(process.id);
    }
    let (mut found, mut next) = (vec![getpid().as_raw_pid()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Ok(found.into_iter().skip(1).filter_map(Pid::from_raw).collect())
}

/// Which processes are a sandbox's. Dropping it kills them.
pub enum Family {
    /// All that this PID 1 can see. The kernel kills them when it exits.
    Namespace,
    /// Those beneath this process, which adopts their orphans.
    Descendants,
}

impl Family {
    pub fn signal(&self, signals: &[Signal]) -> io::Result<()> {
        let processes = match self {
            Self::Namespace => vec![-1],
            Self::Descendants => list()?.into_iter().map(Pid::as_raw_pid).collect(),
        };
        for (process, signal) in
            processes.into_iter().flat_map(|process| signals.iter().map(move |signal| (process, signal)))
        {
            match kill(nix::unistd::Pid::from_raw(process), *signal) {
                // It has ended; or, with no sandbox, has become another user's.
                Err(nix::Error::ESRCH | nix::Error::EPERM) => {}
                sent => sent?,
            }
        }
        Ok(())
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if matches!(self, Self::Descendants) {
            kill_all(self);
        }
    }
}

/// Returns when none is left. One that is born meanwhile is adopted when its parent dies, and found in the next round.
fn kill_all(family: &Family) {
    let mut pause = Duration::from_micros(100);
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(Some(_)) => pause = Duration::from_micros(100),
            // If `/proc` cannot be read now, giving up would leave them running.
            _ => {
                family.signal(&[Signal::SIGKILL]).ok();
                std::thread::sleep(pause);
                pause = Duration::from_millis(100).min(pause * 2);
            }
        }
    }
}
