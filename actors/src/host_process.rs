//! Starts the programs that the daemon runs outside any sandbox.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use airlock_base::Secret;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::async_io::unblock;

/// Kills the program's process group when dropped, unless the program has been waited for.
pub struct ProcessGroup(pub Child);

impl ProcessGroup {
    /// Starts `command` as the leader of a new process group.
    pub async fn spawn(mut command: Command) -> io::Result<Self> {
        unblock(move || command.process_group(0).spawn().map(Self)).await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) else { return };
        if let Err(error) = kill_process_group(leader, Signal::KILL) {
            tracing::error!("cannot kill a program that runs outside the sandbox: {error}");
        }
    }
}

/// A command that has only the variables `env`. It starts in `/`, where it cannot find a configuration file that a
/// session wrote.
pub fn command(program: impl AsRef<OsStr>, env: &[(OsString, Secret)]) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env.iter().map(|(name, value)| (name, OsStr::from_bytes(value.expose()))));
    command.current_dir("/");
    command
}
