//! Takes samples and reduces them to medians.

use std::time::Duration;

/// Airlock's figure and the baseline's figure, in the same unit.
#[derive(Clone, Copy)]
pub struct Figures {
    pub airlock: f64,
    pub baseline: f64,
}

/// Takes `rounds` samples of each side and returns the two medians.
///
/// The two sides alternate, so that noise on the machine affects both equally.
pub fn alternating_medians(
    rounds: usize,
    mut sample_airlock: impl FnMut() -> f64,
    mut sample_baseline: impl FnMut() -> f64,
) -> Figures {
    let mut airlock = Vec::with_capacity(rounds);
    let mut baseline = Vec::with_capacity(rounds);
    for _ in 0..rounds {
        airlock.push(sample_airlock());
        baseline.push(sample_baseline());
    }
    Figures { airlock: median(airlock), baseline: median(baseline) }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Sleeps for 20 ms and then takes a sample.
///
/// The kernel frees a sandbox's namespaces after its last process has exited. The pause keeps that cleanup out of the
/// next sample, which may belong to the other side of the comparison.
pub fn after_pause(sample: impl FnOnce() -> f64) -> f64 {
    std::thread::sleep(Duration::from_millis(20));
    sample()
}
