//! Measures the cost of idle sessions, and how the cost grows with their number.

use std::time::Duration;

use crate::harness::fixture::Fixture;
use crate::harness::idle_sandboxes::IdleSandboxes;
use crate::harness::process::time_ms;
use crate::harness::sampling::{Figures, after_pause, median};
use crate::harness::table::{Row, Table};

const MEMORY_GOAL_MIB: f64 = 2.5;
const CPU_OBSERVATION_TIME: Duration = Duration::from_secs(10);

/// The measurements taken with one number of idle sessions.
struct Costs {
    mib_per_session: f64,
    /// The median time to launch one more session.
    launch_ms: f64,
}

pub fn run(fixture: &Fixture, table: &mut Table) {
    let mut sessions = IdleSandboxes::new(Some(fixture.restart_daemon()));
    let at_10 = grow_and_measure(fixture, &mut sessions, 10);
    let at_50 = grow_and_measure(fixture, &mut sessions, 50);
    let at_500 = grow_and_measure(fixture, &mut sessions, 500);
    let cpu_ms = idle_cpu_time_ms(&sessions);

    let memory = Figures { airlock: at_10.mib_per_session, baseline: MEMORY_GOAL_MIB };
    table
        .print(Row::new("Memory per session, 10 sessions", "A fixed goal", memory, "MiB").ratio_at_most(1.0));

    let baseline = "Airlock with 50 sessions";
    let memory = Figures { airlock: at_500.mib_per_session, baseline: at_50.mib_per_session };
    table.print(Row::new("Memory per session, 500 sessions", baseline, memory, "MiB").ratio_at_most(1.5));

    let times = Figures { airlock: at_500.launch_ms, baseline: at_50.launch_ms };
    table.print(Row::new("Launch time, 500 sessions running", baseline, times, "ms").ratio_at_most(1.5));

    let times = Figures { airlock: cpu_ms, baseline: CPU_OBSERVATION_TIME.as_millis() as f64 };
    table.print(Row::new("CPU time of 500 idle sessions", "Elapsed time", times, "ms").ratio_at_most(0.0));
}

fn grow_and_measure(fixture: &Fixture, sessions: &mut IdleSandboxes, count: usize) -> Costs {
    sessions.grow_to(count, &mut fixture.session("cat"));
    let mib_per_session = sessions.mib_per_sandbox();
    let mut launcher = fixture.session("true");
    let launch_times = (0..200).map(|_| after_pause(|| time_ms(&mut launcher))).collect();
    Costs { mib_per_session, launch_ms: median(launch_times) }
}

/// Returns the CPU time that the sessions and the daemon use during `CPU_OBSERVATION_TIME`.
fn idle_cpu_time_ms(sessions: &IdleSandboxes) -> f64 {
    // Wait for the daemon's unused threads to exit, which they do after ten seconds.
    std::thread::sleep(Duration::from_secs(12));
    let before = sessions.total_cpu_time_ms();
    std::thread::sleep(CPU_OBSERVATION_TIME);
    sessions.total_cpu_time_ms() - before
}
