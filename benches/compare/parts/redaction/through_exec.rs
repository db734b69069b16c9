//! Measures the throughput of a tool's redacted output, and the daemon's memory while it relays that output.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::harness::fixture::Fixture;
use crate::harness::proc_fs;
use crate::harness::process::{kill_and_wait, run_checked, time_ms};
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};

const GB: usize = 1_000_000_000;

pub fn run(fixture: &Fixture, table: &mut Table, secrets: &[String], log: &[u8]) {
    let workspace = LogWorkspace::create(fixture, secrets, log);
    measure_throughput(&workspace, table);
    measure_peak_memory(&workspace, table);
}

fn measure_throughput(workspace: &LogWorkspace<'_>, table: &mut Table) {
    let files = workspace.file_args(2 * GB);
    let gigabytes = (workspace.copies_for(2 * GB) * workspace.log_bytes) as f64 / 1e9;
    let gb_per_second = |script: &str| {
        let seconds = time_ms(&mut workspace.session(script)) / 1000.0;
        gigabytes / seconds
    };
    let through_exec = format!("show {files} >/dev/null");
    let through_pipes = format!("cat {files} | cat | cat >/dev/null");
    let speeds = alternating_medians(7, || gb_per_second(&through_exec), || gb_per_second(&through_pipes));

    let label = "Throughput of a tool's redacted output";
    table.print(Row::new(label, "A pipeline of three `cat` processes", speeds, "GB/s").ratio_at_least(0.7));
}

fn measure_peak_memory(workspace: &LogWorkspace<'_>, table: &mut Table) {
    workspace.fixture.restart_daemon();
    let small_output_mib = peak_mib_after_output(workspace, GB / 10);
    let large_output_mib = peak_mib_after_output(workspace, 10 * GB);
    let stalled_reader_mib = peak_mib_with_stalled_reader(workspace);

    let baseline = "Airlock after 0.1 GB of tool output";
    let label = "Peak daemon memory after 10 GB of tool output";
    let memory = Figures { airlock: large_output_mib, baseline: small_output_mib };
    table.print(Row::new(label, baseline, memory, "MiB").ratio_at_most(1.25));

    let label = "Peak daemon memory after tool output goes unread for 5 s";
    let memory = Figures { airlock: stalled_reader_mib, baseline: small_output_mib };
    table.print(Row::new(label, baseline, memory, "MiB").ratio_at_most(1.25));
}

fn peak_mib_after_output(workspace: &LogWorkspace<'_>, bytes: usize) -> f64 {
    let script = format!("show {} >/dev/null", workspace.file_args(bytes));
    run_checked(&mut workspace.session(&script));
    daemon_peak_mib(workspace.fixture)
}

fn peak_mib_with_stalled_reader(workspace: &LogWorkspace<'_>) -> f64 {
    let script = format!("show {}", workspace.file_args(10 * GB));
    // Nothing reads from this pipe.
    let mut launcher = workspace.session(&script).stdout(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(5));
    let peak_mib = daemon_peak_mib(workspace.fixture);
    kill_and_wait(&mut launcher);
    peak_mib
}

fn daemon_peak_mib(fixture: &Fixture) -> f64 {
    proc_fs::peak_rss_kib(fixture.daemon_pid()) / 1024.0
}

/// A workspace with a file named `log`, and a policy that declares the secrets and a tool `show`, which runs `cat`.
struct LogWorkspace<'a> {
    fixture: &'a Fixture,
    secrets: &'a [String],
    log_bytes: usize,
}

impl<'a> LogWorkspace<'a> {
    fn create(fixture: &'a Fixture, secrets: &'a [String], log: &[u8]) -> Self {
        fs::write(fixture.workspace().join("log"), log).unwrap();
        let mut policy = String::from("secrets:\n");
        for index in 0..secrets.len() {
            policy += &format!("  S{index}: {{env: S{index}}}\n");
        }
        policy += "tools: {show: {command: [cat]}}";
        fs::write(fixture.workspace().join("bench.yaml"), policy).unwrap();
        Self { fixture, secrets, log_bytes: log.len() }
    }

    /// Returns how many copies of the log add up to at least `bytes`.
    fn copies_for(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.log_bytes)
    }

    /// Returns arguments that make `cat` print at least `bytes`.
    fn file_args(&self, bytes: usize) -> String {
        "log ".repeat(self.copies_for(bytes))
    }

    /// Returns a command that runs `script` in a session with this workspace's policy.
    fn session(&self, script: &str) -> Command {
        let mut command = self.fixture.airlock();
        for (index, secret) in self.secrets.iter().enumerate() {
            command.env(format!("S{index}"), secret);
        }
        command.args(["run", "--policy", "bench.yaml", "sh", "-ec", script]);
        command
    }
}
