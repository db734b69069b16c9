//! Measures elapsed time across suspends of the machine.

use std::time::{Duration, Instant};

use airlock_sandbox::platform::this_process::time_asleep;

/// An [`Instant`] stops while the machine is suspended, so this adds the time spent in suspend.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    asleep_before_start: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: Instant::now(), asleep_before_start: time_asleep() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed() + time_asleep().saturating_sub(self.asleep_before_start)
    }
}
