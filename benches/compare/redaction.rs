//! The speed of redaction, alone and through `exec`, and the daemon's memory meanwhile.

use std::hint::black_box;
use std::process::Stdio;
use std::time::{Duration, Instant};

use airlock_actors::redact::{Patterns, Redaction};

use crate::{Bench, Target, medians, report, succeed};

const SECRETS: usize = 20;
const CHUNK: usize = 64 << 10;
const LOG_BYTES: usize = 64 << 20;

/// The same numbers in every run.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn text(&mut self, alphabet: &[u8], length: usize) -> String {
        (0..length).map(|_| char::from(alphabet[self.below(alphabet.len())])).collect()
    }
}

/// Tokens in the shapes that services issue, from 16 to 93 bytes.
fn secrets() -> Vec<String> {
    const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let shapes = [
        ("ghp_", &BASE64[..62], 36),
        ("AKIA", &BASE64[..26], 16),
        ("", BASE64, 40),
        ("sk-", &BASE64[..62], 90),
        ("", b"0123456789abcdef", 16),
    ];
    let mut random = Random(1);
    shapes
        .iter()
        .cycle()
        .take(SECRETS)
        .map(|(start, alphabet, length)| format!("{start}{}", random.text(alphabet, *length)))
        .collect()
}

/// Lines of about 100 bytes, with times, words, paths and hex ids.
fn log_text() -> Vec<u8> {
    let words = [
        "request",
        "completed",
        "GET",
        "/api/v1/users",
        "status=200",
        "cache",
        "miss",
        "retrying",
        "worker",
        "in",
        "compiling",
    ];
    let (mut random, mut text) = (Random(2), String::new());
    while text.len() < LOG_BYTES {
        let message: Vec<&str> = (0..3 + random.below(8)).map(|_| words[random.below(words.len())]).collect();
        let (time, id) = (random.text(b"0123456789", 6), random.text(b"0123456789abcdef", 16));
        text += &format!("2030-01-01T00:00:00.{time}Z INFO {} id={id}\n", message.join(" "));
    }
    text.into_bytes()
}

fn seconds_to_redact(patterns: &Patterns, text: &[u8]) -> f64 {
    let (mut redaction, mut output, start) = (Redaction::default(), Vec::new(), Instant::now());
    for chunk in text.chunks(CHUNK) {
        output.clear();
        redaction.push(patterns, chunk, &mut output);
        black_box(&output);
    }
    start.elapsed().as_secs_f64()
}

fn alone(secrets: &[String], log: &[u8]) -> [bool; 2] {
    let patterns = Patterns::new(secrets.iter().map(|value| ("NAME", value.as_bytes()))).unwrap();
    let speeds = medians(15, || log.len() as f64 / 1e9 / seconds_to_redact(&patterns, log), || 2.0);
    let near_matches: Vec<u8> = secrets
        .iter()
        .flat_map(|value| value[..value.len() - 1].bytes().chain([b'!']))
        .cycle()
        .take(LOG_BYTES)
        .collect();
    let per_byte = |text: &[u8]| seconds_to_redact(&patterns, text) * 1e9 / text.len() as f64;
    let times = medians(5, || per_byte(&near_matches), || per_byte(&near_matches[..LOG_BYTES / 16]));
    [
        report("the redactor on one core, beside the speed asked for", "GB/s", speeds, Target::AtLeast(1.0)),
        report("near-matches, 64 MiB beside 4 MiB", "ns/byte", times, Target::AtMost(1.5)),
    ]
}

/// The most memory that the daemon has had.
fn peak_megabytes(bench: &Bench) -> f64 {
    let status: serde_json::Value =
        serde_json::from_str(&succeed(bench.airlock().args(["daemon", "status", "--json"]))).unwrap();
    let memory = std::fs::read_to_string(format!("/proc/{}/status", status["pid"])).unwrap();
    let peak = memory.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub fn compare(bench: &Bench) -> bool {
    let (secrets, log) = (secrets(), log_text());
    let alone = alone(&secrets, &log);
    std::fs::write(bench.workspace().join("log"), &log).unwrap();
    let declared: String = (0..SECRETS).map(|index| format!("  S{index}: {{env: S{index}}}\n")).collect();
    std::fs::write(
        bench.workspace().join("bench.yaml"),
        format!("secrets:\n{declared}tools: {{show: {{command: [cat]}}}}"),
    )
    .unwrap();
    let files = |bytes: f64| "log ".repeat((bytes / log.len() as f64).ceil() as usize);
    let session = |script: String| {
        let mut command = bench.airlock();
        command.envs(secrets.iter().enumerate().map(|(index, value)| (format!("S{index}"), value)));
        command.args(["run", "--policy", "bench.yaml", "sh", "-ec", &script]);
        command
    };
    let speed = |pipeline: &str| {
        let (mut command, start) = (session(pipeline.replace("FILES", &files(2e9))), Instant::now());
        succeed(&mut command);
        (files(2e9).len() / 4 * log.len()) as f64 / 1e9 / start.elapsed().as_secs_f64()
    };
    let speeds = medians(7, || speed("show FILES >/dev/null"), || speed("cat FILES | cat | cat >/dev/null"));
    let through =
        report("log text through exec, beside cat, cat and cat", "GB/s", speeds, Target::AtLeast(0.7));

    succeed(bench.airlock().args(["daemon", "restart"]));
    let peak_after = |bytes| {
        succeed(&mut session(format!("show {} >/dev/null", files(bytes))));
        peak_megabytes(bench)
    };
    let (small, large) = (peak_after(1e8), peak_after(1e10));
    let mut unread = session(format!("show {}", files(1e10))).stdout(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(5));
    let stalled = peak_megabytes(bench);
    unread.kill().and_then(|()| unread.wait()).unwrap();
    let flat = [
        report("the daemon's peak memory, 10 GB beside 0.1 GB", "MiB", [large, small], Target::AtMost(1.25)),
        report("the same, after a reader stopped for 5 s", "MiB", [stalled, small], Target::AtMost(1.25)),
    ];
    through && !alone.contains(&false) && !flat.contains(&false)
}
