//! Airlock beside its baselines, in one run: `cargo bench`. It needs bubblewrap, git, tinyproxy and tmux.
//!
//! Each figure is a ratio of medians from samples taken in turns, so that both sides meet the same noise.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod connections;
mod launch;
mod redaction;
mod terminal;
mod tunnel;

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

/// A throwaway home folder with keys to hide, and a git repository in it to work in.
struct Bench {
    home: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let bench = Self { home: tempfile::tempdir_in("/var/tmp").unwrap() };
        std::fs::create_dir(bench.workspace()).unwrap();
        let setup =
            "git init -q; mkdir ~/.ssh ~/.aws ~/.config; touch ~/.ssh/known_hosts ~/.netrc ~/.gitconfig";
        succeed(bench.command("sh").args(["-ec", setup]));
        succeed(bench.airlock().args(["daemon", "start"]));
        bench
    }

    fn workspace(&self) -> PathBuf {
        self.home.path().join("project")
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.home.path()).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.current_dir(self.workspace()).stdin(Stdio::null());
        command
    }

    fn airlock(&self) -> Command {
        self.command(env!("CARGO_BIN_EXE_airlock"))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        succeed(self.airlock().args(["daemon", "stop", "--force"]));
    }
}

/// Returns the output. Both streams are pipes, so that no side of a comparison has a terminal.
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The medians of `rounds` samples of each, taken in turns.
fn medians(rounds: usize, mut ours: impl FnMut() -> f64, mut baseline: impl FnMut() -> f64) -> [f64; 2] {
    let samples: (Vec<f64>, Vec<f64>) = (0..rounds).map(|_| (ours(), baseline())).unzip();
    <[_; 2]>::from(samples).map(median)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

/// Prints one row, and says whether it meets its target.
fn report(what: &str, unit: &str, [ours, baseline]: [f64; 2], target: Target) -> bool {
    let ratio = ours / baseline;
    let (met, target) = match target {
        Target::AtMost(limit) => (ratio <= limit, Some(format!("at most {limit}"))),
        Target::AtLeast(limit) => (ratio >= limit, Some(format!("at least {limit}"))),
        Target::None => (true, None),
    };
    let verdict =
        target.map(|target| format!("{target}: {}", if met { "met" } else { "MISSED" })).unwrap_or_default();
    let digits = if ours.min(baseline) < 30.0 { 2 } else { 0 };
    println!("| {what} | {ours:.digits$} {unit} | {baseline:.digits$} {unit} | {ratio:.2} | {verdict} |");
    met
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().collect();
    if let [_, mode, route, port] = &args[..]
        && mode == tunnel::CLIENT_ARGUMENT
    {
        tunnel::client(route, port);
        return ExitCode::SUCCESS;
    }
    if let [_, mode, proxy, port, clients] = &args[..]
        && mode == connections::CLIENT_ARGUMENT
    {
        connections::client(proxy, port, clients.parse().unwrap());
        return ExitCode::SUCCESS;
    }
    let bench = Bench::new();
    println!("| | Airlock | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    let groups = [
        ("launch", launch::compare as fn(&Bench) -> bool),
        ("tunnel", tunnel::compare),
        ("connections", connections::compare),
        ("redaction", redaction::compare),
        ("terminal", terminal::compare),
    ];
    let only = args.iter().find(|word| groups.iter().any(|(name, _)| word == name));
    let met = groups.map(|(name, compare)| only.is_some_and(|only| only != name) || compare(&bench));
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
