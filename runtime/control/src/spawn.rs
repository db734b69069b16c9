//! Starts a daemon in the background, and finds out whether a daemon is already running.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use airlock_base::{Context, IoError, StateDir};

use crate::Error;

/// The first argument that makes `airlock` run as a background daemon. The state directory follows, and then the idle
/// timeout if there is one.
pub const DAEMON_ARGUMENT: &str = "__daemon";

/// What a background daemon writes to standard output once it accepts clients. Any other output is an error message.
/// The daemon then closes its standard output.
pub const READY: &str = "ready";

const LOG_FILE: &str = "daemon.log";

/// Starts a background daemon, and returns once it accepts clients.
pub(crate) fn spawn_daemon(state: &StateDir, idle_exit: Option<Duration>) -> Result<(), Error> {
    let mut command =
        Command::new(airlock_sandbox::platform::this_process::program().context("find this program")?);
    command.arg0("airlock").arg(DAEMON_ARGUMENT).arg(&*state.path);
    if let Some(timeout) = idle_exit {
        command.arg(humantime::format_duration(timeout).to_string());
    }
    command.env_clear().current_dir("/").stdin(Stdio::null()).stderr(state.open(LOG_FILE)?);
    let output = command.output().context("start the daemon")?;
    match String::from_utf8_lossy(&output.stdout).as_ref() {
        READY => Ok(()),
        "" => Err(Error::DaemonExitedSilently { log: state.path.join(LOG_FILE) }),
        message => Err(Error::DaemonStart(message.to_owned())),
    }
}

/// Returns the content of `daemon.lock`, which is the daemon's process id, or `None` if no daemon holds the lock.
pub(crate) fn read_lock_holder(state: &StateDir) -> Result<Option<String>, IoError> {
    let lock_file = match File::open(state.path.join("daemon.lock")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.context("open daemon.lock")?,
    };
    match lock_file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => io::read_to_string(lock_file).map(Some).context("read daemon.lock"),
        Err(TryLockError::Error(error)) => Err(error).context("check the lock on daemon.lock"),
    }
}
