//! Times a command repeatedly from one long-lived process.
//!
//! The timer process can run inside a session, so the samples do not include the time to launch the session.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::fixture::Fixture;
use super::process::time_ms;

/// The first argument of the timer process. The remaining arguments are the command to time.
pub const SUBCOMMAND: &str = "time";

/// A handle to a timer process.
pub struct Timer {
    process: Child,
    responses: BufReader<ChildStdout>,
}

impl Timer {
    pub fn on_host(fixture: &Fixture, argv: &[&str]) -> Self {
        Self::spawn(fixture.benchmark_on_host(), argv)
    }

    pub fn in_session(fixture: &Fixture, run_flags: &[&str], argv: &[&str]) -> Self {
        Self::spawn(fixture.benchmark_in_session(run_flags), argv)
    }

    /// `command` must run this benchmark program.
    pub fn spawn(mut command: Command, argv: &[&str]) -> Self {
        command.arg(SUBCOMMAND).args(argv).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let responses = BufReader::new(process.stdout.take().unwrap());
        let mut timer = Self { process, responses };
        // The first sample is a warm-up, and is discarded.
        timer.sample_ms();
        timer
    }

    /// Runs the command once and returns its wall-clock time in milliseconds.
    pub fn sample_ms(&mut self) -> f64 {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
        let mut response = String::new();
        self.responses.read_line(&mut response).unwrap();
        response.trim().parse().unwrap()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // `wait` closes the timer's stdin, which makes the timer exit.
        let status = self.process.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "the timer process failed: {status}");
    }
}

/// The timer process's main loop. For each line on stdin, runs `argv` and prints the time taken in milliseconds.
pub fn serve_requests(argv: &[&str]) {
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).stdin(Stdio::null());
    for _ in std::io::stdin().lines() {
        println!("{}", time_ms(&mut command));
    }
}
