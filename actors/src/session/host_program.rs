//! Runs one of the user's programs outside any sandbox, on a session's behalf.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Output, Stdio};

use airlock_base::Secret;
use airlock_sandbox::View;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::async_io::unblock;
use crate::secrets::resolve_command;
use crate::secrets::trusted_program::ProgramError;

/// The most characters of a program's error output that [`error_text`] returns.
const MAX_ERROR_TEXT: usize = 500;

/// Kills the program's process group when dropped, unless the program has been waited for.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) else { return };
        if let Err(error) = kill_process_group(leader, Signal::KILL) {
            tracing::error!("cannot kill a program that ran for a session: {error}");
        }
    }
}

/// A command for the program `name`, or `None` if that is not installed. The session can have written neither the
/// program nor a path in its variables. The program starts in `/`, where it finds no file of the session's either.
///
/// This call blocks.
pub fn find(
    name: &OsStr,
    env: &[(OsString, Secret)],
    agent_view: &View,
) -> Result<Option<Command>, ProgramError> {
    let mut env = env.to_vec();
    let Some(program) = resolve_command(&mut [name.to_owned()], &mut env, agent_view)? else {
        return Ok(None);
    };
    let mut command = Command::new(&*program);
    command.env_clear().envs(env.iter().map(|(name, value)| (name, OsStr::from_bytes(value.expose()))));
    command.current_dir("/").process_group(0);
    Ok(Some(command))
}

/// Runs `command` with `input`. Fails with `FileTooLarge` if it prints more than `max_bytes` on either stream.
/// Dropping the future kills the program.
pub async fn run(mut command: Command, input: &[u8], max_bytes: usize) -> io::Result<Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = unblock(move || command.spawn().map(ProcessGroup)).await?;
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
    let text = Vec::from_iter(String::from_utf8_lossy(&output.stderr).trim().lines()).join(" | ");
    text.chars().skip(text.chars().count().saturating_sub(MAX_ERROR_TEXT)).collect()
}

async fn read(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}
