//! Running a command, to its end or in the background. A command that takes too long is killed, and the test fails
//! with the output so far.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::proc_fs::is_stopped;
use super::wait::wait_readable;
use super::{DENIED, HIDDEN, Outcome, TIMEOUT, descendants, wait_until};

/// The default timeout for a command to end. Agents and compilers are slow on a busy machine.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);

pub trait RunExt {
    /// Runs the command to its end, with no input.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.run_with_timeout(COMMAND_TIMEOUT)
    }

    #[track_caller]
    fn run_with_timeout(&mut self, timeout: Duration) -> Outcome;

    /// Starts the command with pipes for its input and output.
    #[track_caller]
    fn background(&mut self) -> Background;
}

impl RunExt for Command {
    fn run_with_timeout(&mut self, timeout: Duration) -> Outcome {
        Background::spawn(self.stdin(Stdio::null())).wait_with_timeout(timeout)
    }

    fn background(&mut self) -> Background {
        Background::spawn(self.stdin(Stdio::piped()))
    }
}

/// A running command. Dropping it kills the process.
pub struct Background {
    /// The program and its arguments, for failure messages.
    command_line: String,
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

impl Background {
    #[track_caller]
    fn spawn(command: &mut Command) -> Self {
        let command_line = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
        let mut child = match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command_line}: {error}"),
        };
        let stdout = Lines::read_from(child.stdout.take().unwrap());
        let stderr = Lines::read_from(child.stderr.take().unwrap());
        Self { command_line, child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the next line of standard output, without its line ending.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        match self.stdout.0.recv_timeout(TIMEOUT) {
            Ok(line) => String::from_utf8_lossy(&line).lines().collect(),
            Err(RecvTimeoutError::Timeout) => self.kill_and_panic("printed no line in time", &[], &[]),
            Err(RecvTimeoutError::Disconnected) => self.kill_and_panic("closed its output", &[], &[]),
        }
    }

    /// Writes `line` and a newline to standard input.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// For a command that is a shell: runs `script` in it, and returns the script's standard output and error, joined
    /// into one line.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> String {
        self.send(&format!("echo $({{ {script}; }} 2>&1 </dev/null)"));
        self.read_line()
    }

    /// For a shell in a sandbox: waits until the daemon has hidden a file that appeared during the session.
    #[track_caller]
    pub fn wait_until_hidden(&mut self, path: &str) {
        wait_until(&format!("{path} is hidden"), || {
            let output = self.eval(&format!("cat {path}"));
            output.contains(DENIED) || output.starts_with(HIDDEN)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal);
    }

    /// Waits for the command to end, with its input still open.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        self.wait_with_timeout(COMMAND_TIMEOUT)
    }

    /// Closes the command's input, and waits for the command to end.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        self.wait()
    }

    #[track_caller]
    fn wait_with_timeout(&mut self, timeout: Duration) -> Outcome {
        let deadline = Instant::now() + timeout;
        let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
        if !wait_readable(process, deadline) {
            self.kill_and_panic(&format!("did not end within {timeout:?}"), &[], &[]);
        }
        // Processes that the command started may hold its pipes open for longer, and may be reading its input.
        drop(self.child.stdin.take());
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        if !self.stdout.read_to_end(&mut stdout, deadline) || !self.stderr.read_to_end(&mut stderr, deadline)
        {
            self.kill_and_panic("ended, but another process keeps its output open", &stdout, &stderr);
        }
        Outcome::new(self.child.wait().unwrap(), &stdout, &stderr)
    }

    /// Kills the command and its descendants, and fails the test with the command's output. `stdout` and `stderr` are
    /// the part of the output that the caller has already taken.
    #[track_caller]
    fn kill_and_panic(&mut self, problem: &str, stdout: &[u8], stderr: &[u8]) -> ! {
        let descendants = descendants(self.pid());
        self.child.kill().unwrap();
        for pid in descendants {
            let result = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
            assert!(matches!(result, Ok(()) | Err(Errno::SRCH)), "{result:?}");
        }
        // A process outside the command's tree, such as a sandbox, may keep the pipes open.
        let deadline = Instant::now() + Duration::from_secs(1);
        let mut stdout = stdout.to_vec();
        let mut stderr = stderr.to_vec();
        self.stdout.read_to_end(&mut stdout, deadline);
        self.stderr.read_to_end(&mut stderr, deadline);
        let outcome = Outcome::new(self.child.wait().unwrap(), &stdout, &stderr);
        panic!("{} {problem}: {outcome:#?}", self.command_line)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// The lines of a pipe, with their line endings. A thread reads them, so the writer never blocks.
struct Lines(Receiver<Vec<u8>>);

impl Lines {
    fn read_from(pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut reader = BufReader::new(pipe);
            loop {
                let mut line = Vec::new();
                if reader.read_until(b'\n', &mut line).unwrap() == 0 || sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self(receiver)
    }

    /// Appends the remaining lines to `buffer`. Returns whether the pipe was closed before `deadline`.
    fn read_to_end(&self, buffer: &mut Vec<u8>, deadline: Instant) -> bool {
        loop {
            match self.0.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => buffer.extend(line),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
    }
}

/// Sends `signal`. After SIGSTOP, also waits until the process has stopped: the kernel gives the signal to one thread,
/// and the other threads keep running until that thread is scheduled.
#[track_caller]
pub fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    if signal == Signal::STOP {
        wait_until("every thread of the process has stopped", || is_stopped(pid));
    }
}

#[test]
#[should_panic(expected = "printed before the hang")]
fn a_command_that_hangs_is_killed_and_the_failure_shows_its_output() {
    let script = "printf 'printed %s the hang' before; touch ready; sleep 1000";
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh").args(["-c", script]).current_dir(&folder).background();
    wait_until("the command has printed", || folder.path().join("ready").exists());
    command.wait_with_timeout(Duration::ZERO);
}
