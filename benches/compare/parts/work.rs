//! Measures how much a session slows down ordinary commands.

use crate::harness::fixture::Fixture;
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};
use crate::harness::timer::Timer;

const BASELINE: &str = "No sandbox";
const MAX_SLOWDOWN: f64 = 1.02;

/// Go's cache and temporary files go in the workspace, so that both sides use the same file system.
const BUILD_SCRIPT: &str = "
    export GOCACHE=$PWD/go/cache GOTMPDIR=$PWD/go GOFLAGS=-buildvcs=false GOTOOLCHAIN=local
    mkdir -p go
    go build -a encoding/json";

pub fn run(fixture: &Fixture, table: &mut Table) {
    let times = compare_with_host(fixture, 21, &["sh", "-ec", BUILD_SCRIPT]);
    table.print(Row::new("Time of a Go build", BASELINE, times, "ms").ratio_at_most(MAX_SLOWDOWN));

    let times = compare_with_host(&Fixture::large(), 201, &["git", "status", "--short"]);
    let label = "Time of `git status` on 100,000 files";
    table.print(Row::new(label, BASELINE, times, "ms").ratio_at_most(MAX_SLOWDOWN));
}

fn compare_with_host(fixture: &Fixture, rounds: usize, argv: &[&str]) -> Figures {
    let mut in_session = Timer::in_session(fixture, &[], argv);
    let mut on_host = Timer::on_host(fixture, argv);
    alternating_medians(rounds, || in_session.sample_ms(), || on_host.sample_ms())
}
