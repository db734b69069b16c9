//! Runs a secret's command, within a time and a size.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};

use airlock_base::Secret;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

/// The most that is read of either stream.
pub const MOST_OUTPUT: usize = 256 << 10;

/// What a command has printed so far.
#[derive(Default)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Until it has been waited for, dropping it kills the command and whatever that started.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        let leader = self.0.id().and_then(|id| Pid::from_raw(id as i32));
        if let Some(Err(error)) = leader.map(|leader| kill_process_group(leader, Signal::KILL)) {
            tracing::error!("cannot end a secret's command: {error}");
        }
    }
}

/// It starts in `/`, where it finds no configuration that a session wrote.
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
    let mut group = crate::unblock(move || command.spawn().map(Group)).await?;
    let (mut stdout, mut stderr) =
        group.0.stdout.take().zip(group.0.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let reading = async {
        tokio::try_join!(collect(&mut stdout, &mut output.stdout), collect(&mut stderr, &mut output.stderr))?;
        std::future::pending().await
    };
    let status = tokio::select! {
        status = group.0.wait() => status,
        failed = reading => failed,
    }?;
    // An agent that the command left running may keep the pipes open, so their end is not waited for.
    take_waiting(&stdout, &mut output.stdout)?;
    take_waiting(&stderr, &mut output.stderr)?;
    Ok(status)
}

async fn collect(from: &mut (impl AsyncRead + Unpin), into: &mut Vec<u8>) -> io::Result<()> {
    while from.read_buf(into).await? > 0 {
        check_size(into)?;
    }
    Ok(())
}

fn take_waiting(from: impl AsFd, into: &mut Vec<u8>) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        match rustix::io::read(&from, &mut chunk[..]) {
            Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(()),
            size => into.extend_from_slice(&chunk[..size?]),
        }
        check_size(into)?;
    }
}

fn check_size(output: &[u8]) -> io::Result<()> {
    if output.len() > MOST_OUTPUT { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}
