//! Runs, times and stops child processes.

use std::process::{Child, Command};
use std::time::Instant;

/// Runs `command`, asserts that it succeeds, and returns its stdout.
///
/// Stdout and stderr are pipes, so that neither side of a comparison writes to a terminal.
pub fn run_checked(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a client that prints a single measurement, and returns that number.
pub fn run_for_number(client: &mut Command) -> f64 {
    run_checked(client).trim().parse().unwrap()
}

/// Runs `command` and returns its wall-clock time in milliseconds.
pub fn time_ms(command: &mut Command) -> f64 {
    let start = Instant::now();
    run_checked(command);
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn kill_and_wait(child: &mut Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}
