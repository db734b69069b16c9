//! Measures elapsed time across suspends of the machine.

use std::time::{Duration, SystemTime};

use airlock_sandbox::platform::this_process::time_asleep;
use tokio::time::Instant;

/// Measures time for things that expire. It never reads less than the time that has really passed.
///
/// The monotonic clock stops while the machine is suspended, so the time in suspend is added to it. A virtual machine
/// that resumes may advance only its wall clock, so the wall clock counts when it shows more.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch<F = fn() -> Duration> {
    started: Instant,
    started_on_wall_clock: SystemTime,
    time_asleep: F,
    asleep_before_start: Duration,
}

impl Stopwatch {
    /// Starts to measure.
    pub fn start() -> Self {
        Self::start_with(time_asleep)
    }
}

impl<F: Fn() -> Duration> Stopwatch<F> {
    /// Starts to measure, with `time_asleep` as the total time that the machine has been suspended.
    pub(crate) fn start_with(time_asleep: F) -> Self {
        let asleep_before_start = time_asleep();
        Self {
            started: Instant::now(),
            started_on_wall_clock: SystemTime::now(),
            time_asleep,
            asleep_before_start,
        }
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        let asleep = (self.time_asleep)().saturating_sub(self.asleep_before_start);
        (self.started.elapsed() + asleep).max(self.started_on_wall_clock.elapsed().unwrap_or_default())
    }
}
