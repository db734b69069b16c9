//! Starts the programs that the daemon runs outside any sandbox.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Output, Stdio};

use airlock_base::Secret;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::async_io::unblock;

/// The most characters of a program's error output that [`error_text`] returns.
const MAX_ERROR_TEXT: usize = 500;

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

/// Runs `command` with `input`. Fails with `FileTooLarge` if it prints more than `max_bytes` on either stream.
/// Dropping the future kills the program.
pub async fn run(mut command: Command, input: &[u8], max_bytes: usize) -> io::Result<Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = ProcessGroup::spawn(command).await?;
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (group.0.stdin.take(), group.0.stdout.take(), group.0.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let write = async move {
        // A program that has failed stops reading, and its exit status says so.
        let written = stdin.write_all(input).await;
        written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    };
    let ((), stdout, stderr) = tokio::try_join!(write, read(stdout, max_bytes), read(stderr, max_bytes))?;
    Ok(Output { status: group.0.wait().await?, stdout, stderr })
}

/// The end of a program's error output, as one line.
pub fn error_text(output: &Output) -> String {
    let text = one_line(&output.stderr);
    text.chars().skip(text.chars().count().saturating_sub(MAX_ERROR_TEXT)).collect()
}

/// The lines of a program's output, joined into one.
pub fn one_line(output: &[u8]) -> String {
    Vec::from_iter(String::from_utf8_lossy(output).trim().lines()).join(" | ")
}

async fn read(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}
