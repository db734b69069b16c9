//! Signals and ends all the processes of a sandbox.
//!
//! macOS has no subreapers, so parent links do not identify those processes. But no process can leave its Seatbelt
//! profile. Two marker files identify the profile: only this sandbox's profile both allows reading the first file and
//! denies reading the second.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use airlock_base::AbsPath;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getsid};
use rustix::process::{WaitOptions, wait};

use super::calls;

/// The time between SIGTERM and SIGKILL, for processes that outlive the command.
const GRACE_PERIOD: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The processes of a sandbox. Dropping the set ends them all.
pub enum ProcessSet {
    /// The processes whose profile allows reading `readable` and denies reading `hidden`.
    Marked { readable: CString, hidden: CString },
    /// For the `none` backend: the processes that have not left the keeper's POSIX session.
    Session,
}

impl ProcessSet {
    /// Creates a marker file in each of the two folders.
    pub fn marked(readable_folder: &AbsPath, hidden_folder: &AbsPath) -> io::Result<Self> {
        Ok(Self::Marked { readable: create_marker(readable_folder)?, hidden: create_marker(hidden_folder)? })
    }

    /// Sends each of `signals` to every process in the set.
    pub fn signal(&self, signals: &[Signal]) -> io::Result<()> {
        self.signal_and_report(signals).map(drop)
    }

    /// Returns whether any process received the signals.
    fn signal_and_report(&self, signals: &[Signal]) -> io::Result<bool> {
        let mut any_signalled = false;
        for process in calls::all_processes()?.into_iter().filter(|pid| *pid > 1).map(Pid::from_raw) {
            if process != getpid() && self.contains(process) {
                // A process may exit between the listing and the signal.
                any_signalled |= signals.iter().all(|signal| kill(process, *signal).is_ok());
            }
        }
        Ok(any_signalled)
    }

    fn contains(&self, process: Pid) -> bool {
        match self {
            Self::Marked { readable, hidden } => {
                let reads_readable = calls::may_read(process.as_raw(), readable);
                let reads_hidden = calls::may_read(process.as_raw(), hidden);
                reads_readable == Some(true) && reads_hidden == Some(false)
            }
            Self::Session => getsid(Some(process)) == Ok(getpid()),
        }
    }
}

impl Drop for ProcessSet {
    fn drop(&mut self) {
        let start = Instant::now();
        let mut signals: &[Signal] = &[Signal::SIGTERM, Signal::SIGCONT];
        // If the processes cannot be listed, the next round retries. Returning would leave them running.
        while self.signal_and_report(signals).unwrap_or(true) {
            std::thread::sleep(POLL_INTERVAL);
            wait(WaitOptions::NOHANG).ok();
            signals = if start.elapsed() < GRACE_PERIOD { &[Signal::SIGCONT] } else { &[Signal::SIGKILL] };
        }
    }
}

fn create_marker(folder: &AbsPath) -> io::Result<CString> {
    let path = folder.join("mark");
    std::fs::write(&path, "")?;
    CString::new(path.as_os_str().as_bytes()).map_err(io::Error::other)
}
