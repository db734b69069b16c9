//! What ordinary work costs inside a session.

use crate::timer::Timer;
use crate::{Bench, Target, medians, report};

fn beside_unsandboxed(bench: &Bench, what: &str, rounds: usize, command: &[&str]) -> bool {
    let (mut inside, mut outside) = (Timer::inside(bench, &[], command), Timer::outside(bench, command));
    report(
        what,
        "ms",
        medians(rounds, || inside.milliseconds(), || outside.milliseconds()),
        Target::AtMost(1.02),
    )
}

pub fn compare(bench: &Bench) -> bool {
    // Both sides keep their files on the same file system.
    let build = "export GOCACHE=$PWD/go/cache GOTMPDIR=$PWD/go GOFLAGS=-buildvcs=false GOTOOLCHAIN=local
                 mkdir -p go; go build -a encoding/json";
    beside_unsandboxed(bench, "a build, beside no sandbox", 21, &["sh", "-ec", build])
        & beside_unsandboxed(
            &Bench::large(),
            "git status on 100,000 files",
            201,
            &["git", "status", "--short"],
        )
}
