//! Starts a daemon in the background, and finds the daemon that runs.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use airlock_base::{Context, StateDir};
use airlock_sandbox::platform::this_process;

use crate::Error;

/// The argument that makes the program a detached daemon. The state directory follows, and then the
/// idle time if there is one.
pub const DETACHED_ARGUMENT: &str = "__daemon";

/// What the daemon writes to standard output before closing it. Anything else there is why it failed.
pub const READY: &str = "ready";

/// Returns once the daemon serves clients.
pub fn start_detached(state: &StateDir, idle_exit: Option<Duration>) -> Result<(), Error> {
    let mut command = Command::new(this_process::program().context("find this program")?);
    command.arg0("airlock").arg(DETACHED_ARGUMENT).arg(&*state.path);
    command.args(idle_exit.map(|time| humantime::format_duration(time).to_string()));
    command.env_clear().current_dir("/").stdin(Stdio::null()).stderr(state.open("daemon.log")?);
    let answer = command.output().context("start the daemon")?.stdout;
    match String::from_utf8_lossy(&answer).as_ref() {
        READY => Ok(()),
        "" => Err(Error::DaemonStart(format!("it exited without a word; see {}/daemon.log", state.path))),
        failure => Err(Error::DaemonStart(failure.to_owned())),
    }
}

/// The process id of the daemon that holds the lock, if one does.
pub fn lock_holder(state: &StateDir) -> Result<Option<String>, Error> {
    let lock = match File::open(state.path.join("daemon.lock")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.context("open daemon.lock")?,
    };
    match lock.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => {
            Ok(std::io::read_to_string(lock).map(Some).context("read daemon.lock")?)
        }
        Err(TryLockError::Error(error)) => Ok(Err(error).context("test daemon.lock")?),
    }
}
