//! Keeps many sandboxes running at once, and measures their overhead.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::proc_fs;

/// A group of sandboxes, each running a `cat` that is waiting for input.
pub struct IdleSandboxes {
    launchers: Vec<Child>,
    /// The daemon that serves the sandboxes. Sandbox programs other than Airlock have no daemon.
    daemon_pid: Option<u32>,
}

impl IdleSandboxes {
    pub fn new(daemon_pid: Option<u32>) -> Self {
        Self { launchers: Vec::new(), daemon_pid }
    }

    /// Starts sandboxes until `count` are running. `launcher` must run `cat` in a sandbox.
    pub fn grow_to(&mut self, count: usize, launcher: &mut Command) {
        while self.launchers.len() < count {
            let mut child = launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            // The sandbox is ready once `cat` has echoed a byte.
            child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            self.launchers.push(child);
        }
        std::thread::sleep(Duration::from_millis(500));
    }

    pub fn mib_per_sandbox(&self) -> f64 {
        let total_kib: f64 = self.overhead_pids().into_iter().map(proc_fs::pss_kib).sum();
        total_kib / 1024.0 / self.launchers.len() as f64
    }

    pub fn total_cpu_time_ms(&self) -> f64 {
        self.overhead_pids().into_iter().map(proc_fs::cpu_time_ms).sum()
    }

    /// Returns the launchers, the daemon and all their descendants, except the `cat` processes.
    fn overhead_pids(&self) -> Vec<u32> {
        let mut overhead = Vec::new();
        let mut unvisited: Vec<u32> = self.launchers.iter().map(Child::id).chain(self.daemon_pid).collect();
        while let Some(pid) = unvisited.pop() {
            unvisited.extend(proc_fs::children(pid));
            if proc_fs::command_name(pid) != "cat" {
                overhead.push(pid);
            }
        }
        overhead
    }
}

impl Drop for IdleSandboxes {
    fn drop(&mut self) {
        for launcher in &mut self.launchers {
            // `wait` closes the launcher's stdin, which makes `cat` exit.
            launcher.wait().unwrap();
        }
    }
}
