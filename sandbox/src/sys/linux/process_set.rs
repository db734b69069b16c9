//! Signals and kills all the processes of a sandbox.

use std::io;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

use super::process_table;

const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The processes of a sandbox, as its first process identifies them.
pub enum ProcessSet {
    /// Every process in the PID namespace of this PID 1. The kernel kills them all when PID 1 exits.
    Namespace,
    /// The descendants of this process, which must be a subreaper. Dropping the set kills them all.
    Descendants,
}

impl ProcessSet {
    /// Sends each of `signals` to every process in the set.
    pub fn signal(&self, signals: &[Signal]) -> io::Result<()> {
        let targets = match self {
            // To `kill`, -1 means every process that the caller may signal.
            Self::Namespace => vec![-1],
            Self::Descendants => process_table::descendants()?.into_iter().map(Pid::as_raw_pid).collect(),
        };
        for target in targets {
            for signal in signals {
                match kill(nix::unistd::Pid::from_raw(target), *signal) {
                    // The process has exited, or (with the `none` backend) has switched to another user.
                    Ok(()) | Err(nix::Error::ESRCH | nix::Error::EPERM) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    /// Kills and reaps processes until no child is left. A process that is forked meanwhile becomes a child of this
    /// process when its parent dies, so a later round finds it.
    fn kill_all(&self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            match wait(WaitOptions::NOHANG) {
                Err(Errno::CHILD) => return,
                Ok(Some(_)) => pause = SHORTEST_PAUSE,
                _ => {
                    // If `/proc` cannot be read, the next round retries. Returning would leave the processes running.
                    self.signal(&[Signal::SIGKILL]).ok();
                    std::thread::sleep(pause);
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }
}

impl Drop for ProcessSet {
    fn drop(&mut self) {
        if matches!(self, Self::Descendants) {
            self.kill_all();
        }
    }
}
