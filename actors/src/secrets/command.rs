//! Runs a secret's command, with a limit on the size of its output.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};

use airlock_base::Secret;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::host_process::{self, ProcessGroup};

/// The most bytes that are read from each output stream.
pub const MAX_OUTPUT: usize = 256 << 10;

/// What a command has printed so far.
#[derive(Default)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Dropping the future kills the command.
pub async fn run(
    argv: &[OsString],
    env: &[(OsString, Secret)],
    output: &mut Output,
) -> io::Result<ExitStatus> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = host_process::command(program, env);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = ProcessGroup::spawn(command).await?;
    let (mut stdout, mut stderr) =
        group.0.stdout.take().zip(group.0.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let reading = async {
        tokio::try_join!(
            read_to_end(&mut stdout, &mut output.stdout),
            read_to_end(&mut stderr, &mut output.stderr)
        )?;
        std::future::pending().await
    };
    let status = tokio::select! {
        status = group.0.wait() => status,
        error = reading => error,
    }?;
    // A background process that the command started (ssh-agent, for example) may keep the pipes open, so do not wait
    // for their end.
    read_available(&stdout, &mut output.stdout)?;
    read_available(&stderr, &mut output.stderr)?;
    Ok(status)
}

async fn read_to_end(pipe: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<()> {
    while pipe.read_buf(buffer).await? > 0 {
        check_size(buffer)?;
    }
    Ok(())
}

fn read_available(pipe: impl AsFd, buffer: &mut Vec<u8>) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        match rustix::io::read(&pipe, &mut chunk[..]) {
            Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(()),
            size => buffer.extend_from_slice(&chunk[..size?]),
        }
        check_size(buffer)?;
    }
}

fn check_size(output: &[u8]) -> io::Result<()> {
    if output.len() > MAX_OUTPUT { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}
