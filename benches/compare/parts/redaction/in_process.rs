//! Measures only the redactor, by calling it in this process.

use std::hint::black_box;
use std::time::Instant;

use airlock_actors::redact::{Patterns, Redaction};

use super::input::{self, TEXT_BYTES};
use crate::harness::sampling::alternating_medians;
use crate::harness::table::{Row, Table};

const CHUNK_BYTES: usize = 64 << 10;
const GOAL_GB_PER_SECOND: f64 = 2.0;

pub fn run(table: &mut Table, secrets: &[String], log: &[u8]) {
    let patterns = Patterns::new(secrets.iter().map(|secret| ("NAME", secret.as_bytes()))).unwrap();

    let gb_per_second = || log.len() as f64 / 1e9 / seconds_to_redact(&patterns, log);
    let speeds = alternating_medians(15, gb_per_second, || GOAL_GB_PER_SECOND);
    let label = "Redactor throughput on one core";
    table.print(Row::new(label, "A fixed goal", speeds, "GB/s").ratio_at_least(1.0));

    // If redaction takes linear time, the time per byte does not depend on the input's length.
    let long_input = input::near_matches(secrets);
    let short_input = &long_input[..TEXT_BYTES / 16];
    let ns_per_byte = |text: &[u8]| seconds_to_redact(&patterns, text) * 1e9 / text.len() as f64;
    let times = alternating_medians(5, || ns_per_byte(&long_input), || ns_per_byte(short_input));
    let label = "Redaction time, 64 MiB of text that nearly matches secrets";
    table.print(Row::new(label, "Airlock on 4 MiB of such text", times, "ns/byte").ratio_at_most(1.5));
}

fn seconds_to_redact(patterns: &Patterns, text: &[u8]) -> f64 {
    let mut redaction = Redaction::default();
    let mut output = Vec::new();
    let start = Instant::now();
    for chunk in text.chunks(CHUNK_BYTES) {
        output.clear();
        redaction.push(patterns, chunk, &mut output);
        black_box(&output);
    }
    start.elapsed().as_secs_f64()
}
