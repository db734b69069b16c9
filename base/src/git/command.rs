//! Runs the system's git on a repository.
//!
//! A session can write the repository. So only commands that run no hook are used, git may not fetch, and the process
//! is killed if it takes too long, as it would on a named pipe.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::AbsPath;

/// Where git may be installed. `PATH` is not searched, because a sandbox may have put a program there.
const GIT_PATHS: [&str; 4] =
    ["/usr/bin/git", "/bin/git", "/usr/local/bin/git", "/run/current-system/sw/bin/git"];
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 64 << 20;

/// A git process. It is killed when this is dropped.
pub struct GitProcess {
    /// Git's standard input.
    pub input: ChildStdin,
    /// Git's standard output.
    pub output: ChildStdout,
    /// Closing the channel wakes the thread that kills the process.
    stop: mpsc::Sender<()>,
    exit_code: mpsc::Receiver<Option<i32>>,
}

/// A command for the repository whose git directory is `git_dir`.
pub fn git(git_dir: &AbsPath) -> io::Result<Command> {
    let program = GIT_PATHS.into_iter().find(|path| Path::new(path).exists());
    let mut command =
        Command::new(program.ok_or_else(|| io::Error::new(ErrorKind::NotFound, "git is not installed"))?);
    command
        .args(["--no-pager", "--no-replace-objects", "--literal-pathspecs", "-c", "core.fsmonitor="])
        .env_clear()
        .env("GIT_DIR", git_dir.as_os_str())
        .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none")])
        .env("GIT_OPTIONAL_LOCKS", "0")
        .current_dir("/");
    Ok(command)
}

impl GitProcess {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;
        let ((stop, stopped), (report_exit, exit_code)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            // A message means that the process has closed its output, and is exiting by itself.
            let killed = if stopped.recv_timeout(TIME_LIMIT).is_ok() { Ok(()) } else { child.kill() };
            // Nobody waits for the exit code of a process that was dropped.
            report_exit.send(killed.and_then(|()| child.wait()).ok().and_then(|status| status.code())).ok();
        })?;
        Ok(Self { input, output, stop, exit_code })
    }

    /// Runs `command`, and returns its output. The exit status 1 means that git has found nothing.
    pub fn output(command: &mut Command) -> io::Result<Vec<u8>> {
        Self::output_for(command, &[])
    }

    /// Like [`Self::output`], with `input` on git's standard input.
    pub fn output_for(command: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
        let Self { input: mut to_git, output: from_git, stop, exit_code } = Self::start(command)?;
        let mut output = Vec::new();
        std::thread::scope(|scope| {
            if !input.is_empty() {
                // The write fails only if git has exited, which its exit code shows.
                std::thread::Builder::new().spawn_scoped(scope, move || to_git.write_all(input).ok())?;
            }
            from_git.take(MAX_OUTPUT).read_to_end(&mut output)
        })?;
        // The send fails if the time has run out, and there is no exit code then.
        stop.send(()).ok();
        match exit_code.recv() {
            Ok(Some(0 | 1)) => Ok(output),
            _ => Err(io::Error::other("git has failed")),
        }
    }
}
