//! The time from starting `true` in a sandbox until the launcher has exited.

use std::process::Command;
use std::time::Duration;

use crate::timer::{Timer, milliseconds};
use crate::{Bench, Target, medians, report, succeed};

const BUBBLEWRAP: [&str; 12] = [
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

/// The kernel frees namespaces after their process has gone, so a pause keeps one side's clean-up out of the other's time.
pub fn after_pause(sample: impl FnOnce() -> f64) -> f64 {
    std::thread::sleep(Duration::from_millis(20));
    sample()
}

pub fn airlock(bench: &Bench) -> Command {
    let mut command = bench.airlock();
    command.args(["run", "--", "true"]);
    command
}

fn beside_bubblewrap(bench: &Bench, rounds: usize, launches: u32, mut before: impl FnMut()) -> [f64; 2] {
    let (mut airlock, mut bubblewrap) = (airlock(bench), bench.command(BUBBLEWRAP[0]));
    bubblewrap.args(&BUBBLEWRAP[1..]);
    let batch = |command: &mut Command| {
        after_pause(|| (0..launches).map(|_| milliseconds(command)).sum::<f64>() / f64::from(launches))
    };
    let ours = || {
        before();
        batch(&mut airlock)
    };
    medians(rounds, ours, || batch(&mut bubblewrap))
}

fn exec(bench: &Bench) -> [f64; 2] {
    let policy = bench.home.path().join("exec.yaml");
    let text = "secrets: {TOKEN: {command: [echo, made-up-token]}}\n\
                tools: {trivial: {command: [/usr/bin/true], env: {TOKEN: {secret: TOKEN}}}}";
    std::fs::write(&policy, text).unwrap();
    let mut ours =
        Timer::inside(bench, &["--policy", policy.to_str().unwrap()], &["airlock", "exec", "trivial"]);
    let mut bubblewrap = Timer::outside(bench, &BUBBLEWRAP);
    medians(300, || after_pause(|| ours.milliseconds()), || after_pause(|| bubblewrap.milliseconds()))
}

pub fn compare(bench: &Bench) -> bool {
    let row = |what, times, most| report(what, "ms", times, Target::AtMost(most));
    let stop = || drop(succeed(bench.airlock().args(["daemon", "stop"])));
    let change_host = || {
        let config = bench.workspace().join(".git/config");
        std::fs::copy(&config, config.with_extension("new")).unwrap();
        std::fs::rename(config.with_extension("new"), config).unwrap();
    };
    let met = [
        row("launch, 20 ms apart, beside bubblewrap", beside_bubblewrap(bench, 300, 1, || {}), 1.0),
        row("launch, back to back", beside_bubblewrap(bench, 21, 50, || {}), 1.5),
        report(
            "launch, with no sandbox built ahead",
            "ms",
            beside_bubblewrap(bench, 100, 1, change_host),
            Target::None,
        ),
        row("launch, with no daemon running", beside_bubblewrap(bench, 100, 1, stop), 4.0),
        row(
            "launch, with 100,000 files and a crowded home",
            beside_bubblewrap(&Bench::large(), 300, 1, || {}),
            2.0,
        ),
        row("exec of a trivial tool", exec(bench), 1.0),
    ];
    !met.contains(&false)
}
