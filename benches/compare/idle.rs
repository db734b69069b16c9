//! What sessions cost while they do nothing, and how that grows with their number.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::launch::{self, after_pause};
use crate::timer::milliseconds;
use crate::{Bench, Target, median, report, succeed};

const WATCHED: Duration = Duration::from_secs(10);

/// Sandboxes in each of which `cat` waits.
#[derive(Default)]
pub struct Crowd(Vec<Child>);

impl Crowd {
    /// `launcher` must run `cat`.
    pub fn grow_to(&mut self, size: usize, launcher: &mut Command) {
        while self.0.len() < size {
            let mut child = launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            self.0.push(child);
        }
        std::thread::sleep(Duration::from_millis(500));
    }

    /// The launchers, `daemon`, and all that they have started but `cat`.
    fn processes(&self, daemon: Option<u32>) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        let mut next: Vec<String> =
            self.0.iter().map(Child::id).chain(daemon).map(|pid| pid.to_string()).collect();
        while let Some(pid) = next.pop() {
            let process = Path::new("/proc").join(pid);
            next.extend(of_each_thread(&process, "children").concat().split_whitespace().map(str::to_owned));
            if fs::read_to_string(process.join("comm")).unwrap() != "cat\n" {
                found.push(process);
            }
        }
        found
    }

    pub fn mebibytes_each(&self, daemon: Option<u32>) -> f64 {
        self.processes(daemon).iter().map(|process| kibibytes(process)).sum::<f64>()
            / 1024.0
            / self.0.len() as f64
    }

    fn cpu_milliseconds(&self, daemon: Option<u32>) -> f64 {
        let threads =
            self.processes(daemon).into_iter().flat_map(|process| of_each_thread(&process, "schedstat"));
        threads.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.wait().unwrap());
    }
}

/// A process's PSS.
pub fn kibibytes(process: &Path) -> f64 {
    let sums = fs::read_to_string(process.join("smaps_rollup")).expect("only root can read this");
    let line = sums.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

fn of_each_thread(process: &Path, file: &str) -> Vec<String> {
    let threads = fs::read_dir(process.join("task")).unwrap();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join(file)).ok()).collect()
}

/// Starts a new daemon, so that nothing of earlier work is counted. Returns its pid and a launcher of `cat`.
pub fn afresh(bench: &Bench) -> (Option<u32>, Command) {
    succeed(bench.airlock().args(["daemon", "restart"]));
    let status: serde_json::Value =
        serde_json::from_str(&succeed(bench.airlock().args(["daemon", "status", "--json"]))).unwrap();
    let mut launcher = bench.airlock();
    launcher.args(["run", "--", "cat"]);
    (status["pid"].as_u64().map(|pid| pid as u32), launcher)
}

pub fn compare(bench: &Bench) -> bool {
    let ((daemon, mut launcher), mut crowd) = (afresh(bench), Crowd::default());
    let [(at_10, _), (at_50, launch_at_50), (at_500, launch_at_500)] = [10, 50, 500].map(|size| {
        crowd.grow_to(size, &mut launcher);
        let memory = crowd.mebibytes_each(daemon);
        (
            memory,
            median((0..200).map(|_| after_pause(|| milliseconds(&mut launch::airlock(bench)))).collect()),
        )
    });
    // The daemon's spare threads leave after ten seconds.
    std::thread::sleep(Duration::from_secs(12));
    let before = crowd.cpu_milliseconds(daemon);
    std::thread::sleep(WATCHED);
    let used = [crowd.cpu_milliseconds(daemon) - before, WATCHED.as_millis() as f64];
    let met = [
        report(
            "memory a session at 10, beside the amount asked for",
            "MiB",
            [at_10, 2.5],
            Target::AtMost(1.0),
        ),
        report("memory a session at 500, beside 50", "MiB", [at_500, at_50], Target::AtMost(1.5)),
        report("launch at 500 sessions, beside 50", "ms", [launch_at_500, launch_at_50], Target::AtMost(1.5)),
        report("CPU time of 500 idle sessions, beside the time watched", "ms", used, Target::AtMost(0.0)),
    ];
    !met.contains(&false)
}
