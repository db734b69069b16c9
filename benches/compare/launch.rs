//! The time from starting `true` in a sandbox until the launcher has exited.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::{Bench, Target, medians, report, succeed};

const BUBBLEWRAP: &str = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --unshare-all true";

fn milliseconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    succeed(command);
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn compare(bench: &Bench) -> bool {
    let (mut airlock, mut bubblewrap) = (bench.airlock(), bench.command("bwrap"));
    airlock.args(["run", "--", "true"]);
    bubblewrap.args(BUBBLEWRAP.split(' '));
    // The kernel frees namespaces after their process has gone, so the pause keeps one side's clean-up
    // out of the other's time.
    let batch = |command: &mut Command, launches: u32| {
        std::thread::sleep(Duration::from_millis(20));
        (0..launches).map(|_| milliseconds(command)).sum::<f64>() / f64::from(launches)
    };
    let rows = [
        ("launch, 20 ms apart, beside bubblewrap", 300, 1),
        ("launch, back to back, beside bubblewrap", 21, 50),
    ];
    let met = rows.map(|(what, rounds, launches)| {
        let times = medians(rounds, || batch(&mut airlock, launches), || batch(&mut bubblewrap, launches));
        report(what, "ms", times, Target::AtMost(2.0))
    });
    !met.contains(&false)
}
