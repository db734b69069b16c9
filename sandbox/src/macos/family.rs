//! Which processes are a sandbox's, where orphans cannot be adopted.
//!
//! No process can leave its profile. So two files mark it: only this sandbox may read the one and not the other.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use airlock_base::AbsPath;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getsid};
use rustix::process::{WaitOptions, wait};

use crate::sys;

/// Between SIGTERM and SIGKILL, for those that outlast the command.
const GRACE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(10);

/// Dropping it ends them.
pub enum Family {
    Marked([CString; 2]),
    /// With no sandbox: those that have not left the keeper's session.
    Session,
}

impl Family {
    /// Makes a file in each folder.
    pub fn marked(readable: &AbsPath, hidden: &AbsPath) -> io::Result<Self> {
        let mark = |folder: &AbsPath| {
            std::fs::write(folder.join("mark"), "")?;
            CString::new(folder.join("mark").as_os_str().as_bytes()).map_err(io::Error::other)
        };
        Ok(Self::Marked([mark(readable)?, mark(hidden)?]))
    }

    pub fn signal(&self, signals: &[Signal]) -> io::Result<()> {
        self.send(signals).map(drop)
    }

    /// Says whether any process got them.
    fn send(&self, signals: &[Signal]) -> io::Result<bool> {
        let is_member = |process: &Pid| match self {
            Self::Marked(marks) => {
                marks.each_ref().map(|mark| sys::may_read(process.as_raw(), mark))
                    == [Some(true), Some(false)]
            }
            Self::Session => getsid(Some(*process)) == Ok(getpid()),
        };
        let others = sys::all_processes()?
            .into_iter()
            .filter(|id| *id > 1)
            .map(Pid::from_raw)
            .filter(|process| *process != getpid());
        // One may end between the listing and the signal.
        let reached = others
            .filter(is_member)
            .filter(|process| signals.iter().all(|signal| kill(*process, *signal).is_ok()));
        Ok(reached.count() > 0)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        let (start, mut signals) = (Instant::now(), &[Signal::SIGTERM, Signal::SIGCONT][..]);
        // If they cannot be listed now, giving up would leave them running.
        while self.send(signals).unwrap_or(true) {
            std::thread::sleep(PAUSE);
            wait(WaitOptions::NOHANG).ok();
            signals = if start.elapsed() < GRACE { &[Signal::SIGCONT] } else { &[Signal::SIGKILL] };
        }
    }
}
