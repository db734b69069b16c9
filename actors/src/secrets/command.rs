//! Runs a secret's command, with a limit on the size of its output.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};

use airlock_base::Secret;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

/// The most bytes that are read from each output stream.
pub const MAX_OUTPUT: usize = 256 << 10;

/// What a command has printed so far.
#[derive(Default)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Kills the command's process group when dropped, unless the command has been waited for.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) else { return };
        if let Err(error) = kill_process_group(leader, Signal::KILL) {
            tracing::error!("cannot kill a secret's command: {error}");
        }
    }
}

/// Runs the command in `/`, where it cannot find a configuration file that a session wrote.
pub async fn run(
    argv: &[OsString],
    env: &[(OsString, Secret)],
    output: &mut Output,
) -> io::Result<ExitStatus> {
    let (program, args) = argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command
        .args(args)
        .env_clear()
        .envs(env.iter().map(|(name, value)| (name, OsStr::from_bytes(value.expose()))));
    command
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut group = crate::async_io::unblock(move || command.spawn().map(ProcessGroup)).await?;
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
