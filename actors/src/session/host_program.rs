//! Runs one of the user's programs outside any sandbox, on a session's behalf.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{Output, Stdio};

use airlock_base::Secret;
use airlock_sandbox::View;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::host_process::{self, ProcessGroup};
use crate::secrets::resolve_command;
use crate::secrets::trusted_program::ProgramError;

/// The most characters of a program's error output that [`error_text`] returns.
const MAX_ERROR_TEXT: usize = 500;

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
    let program = resolve_command(&mut [name.to_owned()], &mut env, agent_view)?;
    Ok(program.map(|program| host_process::command(&*program, &env)))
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
    let text = Vec::from_iter(String::from_utf8_lossy(&output.stderr).trim().lines()).join(" | ");
    text.chars().skip(text.chars().count().saturating_sub(MAX_ERROR_TEXT)).collect()
}

async fn read(pipe: impl AsyncRead + Unpin, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}
