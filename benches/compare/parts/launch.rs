//! Measures the time from starting `true` in a sandbox until the launcher exits, and the time of an `exec` call.

use std::fs;
use std::process::Command;

use crate::harness::fixture::Fixture;
use crate::harness::process::{run_checked, time_ms};
use crate::harness::sampling::{Figures, after_pause, alternating_medians};
use crate::harness::table::{Row, Table};
use crate::harness::timer::Timer;

const BASELINE: &str = "bubblewrap";
const BUBBLEWRAP_ARGV: [&str; 12] = [
    "bwrap",
    "--ro-bind",
    "/",
    "/",
    "--dev",
    "/dev",
    "--proc",
    "/proc",
    "--tmpfs",
    "/tmp",
    "--unshare-all",
    "true",
];

/// Each round takes one sample of each side. A sample is the mean time of consecutive launches.
struct Schedule {
    rounds: usize,
    launches_per_sample: u32,
}

impl Schedule {
    fn single_launches(rounds: usize) -> Self {
        Self { rounds, launches_per_sample: 1 }
    }
}

pub fn run(fixture: &Fixture, table: &mut Table) {
    let times = compare_launches(fixture, Schedule::single_launches(300), || {});
    table.print(Row::new("Launch time, 20 ms between launches", BASELINE, times, "ms").ratio_at_most(1.0));

    let times = compare_launches(fixture, Schedule { rounds: 21, launches_per_sample: 50 }, || {});
    table.print(Row::new("Launch time, launches back to back", BASELINE, times, "ms").ratio_at_most(1.5));

    let times = compare_launches(fixture, Schedule::single_launches(100), || stop_daemon(fixture));
    table.print(Row::new("Launch time, no daemon running", BASELINE, times, "ms").ratio_at_most(4.0));

    let large_fixture = Fixture::large();
    let times = compare_launches(&large_fixture, Schedule::single_launches(300), || {});
    let label = "Launch time, 100,000 workspace files and a large home directory";
    table.print(Row::new(label, BASELINE, times, "ms").ratio_at_most(2.0));

    compare_home_sizes(table);

    let times = compare_exec(fixture);
    let label = "Time to run a trivial tool with `airlock exec`";
    table.print(Row::new(label, BASELINE, times, "ms").ratio_at_most(1.0));
}

/// Compares Airlock's launch time with bubblewrap's. `prepare` runs, untimed, before each of Airlock's samples.
fn compare_launches(fixture: &Fixture, schedule: Schedule, mut prepare: impl FnMut()) -> Figures {
    let mut airlock = fixture.session("true");
    let mut bubblewrap = fixture.command(BUBBLEWRAP_ARGV[0]);
    bubblewrap.args(&BUBBLEWRAP_ARGV[1..]);

    let Schedule { rounds, launches_per_sample } = schedule;
    let sample_airlock = || {
        prepare();
        after_pause(|| mean_time_ms(&mut airlock, launches_per_sample))
    };
    let sample_bubblewrap = || after_pause(|| mean_time_ms(&mut bubblewrap, launches_per_sample));
    alternating_medians(rounds, sample_airlock, sample_bubblewrap)
}

fn mean_time_ms(command: &mut Command, runs: u32) -> f64 {
    let total: f64 = (0..runs).map(|_| time_ms(command)).sum();
    total / f64::from(runs)
}

/// Compares launches in home directories of two sizes, with an index and as the daemon's first launch.
fn compare_home_sizes(table: &mut Table) {
    let [large, small] = [500_000, 50_000].map(Fixture::with_other_projects);
    let baseline = "Airlock with 50,000 files";
    let launch = |fixture: &Fixture| after_pause(|| time_ms(&mut fixture.session("true")));
    let times = alternating_medians(300, || launch(&large), || launch(&small));
    table.print(
        Row::new("Launch time, 500,000 files in other projects", baseline, times, "ms").ratio_at_most(1.25),
    );

    let first_launch = |fixture: &Fixture| {
        let time = launch(fixture);
        stop_daemon(fixture);
        time
    };
    [&large, &small].into_iter().for_each(stop_daemon);
    let times = alternating_medians(21, || first_launch(&large), || first_launch(&small));
    let label = "Launch time with no daemon running, 500,000 files in other projects";
    table.print(Row::new(label, baseline, times, "ms").ratio_at_most(1.25));
}

fn stop_daemon(fixture: &Fixture) {
    run_checked(fixture.airlock().args(["daemon", "stop"]));
}

/// Compares an `exec` call, timed from inside a session, with a launch of bubblewrap.
fn compare_exec(fixture: &Fixture) -> Figures {
    let policy_path = fixture.home().join("exec.yaml");
    let policy = "secrets: {TOKEN: {command: [echo, made-up-token]}}\n\
                  tools: {trivial: {command: [/usr/bin/true], env: {TOKEN: {secret: TOKEN}}}}";
    fs::write(&policy_path, policy).unwrap();

    let run_flags = ["--policy", policy_path.to_str().unwrap()];
    let mut exec = Timer::in_session(fixture, &run_flags, &["airlock", "exec", "trivial"]);
    let mut bubblewrap = Timer::on_host(fixture, &BUBBLEWRAP_ARGV);
    alternating_medians(300, || after_pause(|| exec.sample_ms()), || after_pause(|| bubblewrap.sample_ms()))
}
