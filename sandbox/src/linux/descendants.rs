//! The processes beneath this one, for a sandbox that has no PID namespace to mark them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

/// One line of `ps`.
pub struct Process {
    pub id: i32,
    parent: i32,
    pub threads: u64,
}

pub fn all() -> io::Result<Vec<Process>> {
    // A process may end while it is read.
    let read = |entry: fs::DirEntry| {
        let (id, stat) =
            (entry.file_name().to_str()?.parse().ok()?, fs::read(entry.path().join("stat")).ok()?);
        // The name comes first, and can hold anything.
        let fields: Vec<&str> =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
        Some(Process { id, parent: fields.get(1)?.parse().ok()?, threads: fields.get(17)?.parse().ok()? })
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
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

pub fn signal_all(signals: &[Signal]) -> io::Result<()> {
    for (process, signal) in
        list()?.into_iter().flat_map(|process| signals.iter().map(move |signal| (process, signal)))
    {
        match kill_process(process, *signal) {
            // It has ended; or, with no sandbox, has become another user's.
            Err(Errno::SRCH | Errno::PERM) => {}
            sent => sent?,
        }
    }
    Ok(())
}

/// Returns when none is left. One that is born meanwhile is adopted when its parent dies, and found in the next round.
pub fn kill_all() {
    let mut pause = Duration::from_micros(100);
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(Some(_)) => pause = Duration::from_micros(100),
            // If `/proc` cannot be read now, giving up would leave them running.
            _ => {
                signal_all(&[Signal::KILL]).ok();
                std::thread::sleep(pause);
                pause = Duration::from_millis(100).min(pause * 2);
            }
        }
    }
}
