//! Times a command again and again from one process, which may be inside a session. So no launch is in the figure.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use crate::{Bench, succeed};

/// Makes this program the timer. The command follows.
pub const CLIENT_ARGUMENT: &str = "time";

pub struct Timer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Timer {
    pub fn outside(bench: &Bench, command: &[&str]) -> Self {
        Self::start(bench.command(std::env::current_exe().unwrap()), command)
    }

    pub fn inside(bench: &Bench, flags: &[&str], command: &[&str]) -> Self {
        let (this, mut launcher) = (std::env::current_exe().unwrap(), bench.airlock());
        launcher.arg("run").args(flags).arg("--allow-read").args([&this, &this]);
        Self::start(launcher, command)
    }

    fn start(mut timer: Command, command: &[&str]) -> Self {
        timer.arg(CLIENT_ARGUMENT).args(command).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = timer.spawn().unwrap();
        let mut timer = Self { answers: BufReader::new(process.stdout.take().unwrap()), process };
        timer.milliseconds();
        timer
    }

    pub fn milliseconds(&mut self) -> f64 {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().unwrap()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        assert!(self.process.wait().unwrap().success() || std::thread::panicking());
    }
}

pub fn milliseconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    succeed(command);
    start.elapsed().as_secs_f64() * 1000.0
}

/// Runs the command once for each line of input.
pub fn client(words: &[String]) {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    for _ in std::io::stdin().lines() {
        println!("{}", milliseconds(&mut command));
    }
}
