//! Airlock beside its baselines, in one run: `benches/run`.
//!
//! Each figure is a ratio of medians from samples taken in turns, so that both sides meet the same noise.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agent_state;
mod connections;
mod idle;
mod launch;
mod peers;
mod redaction;
mod roost;
mod terminal;
mod timer;
mod tunnel;
mod work;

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

    /// With 100,000 committed files in 2,000 folders three deep, and 500 more entries in the home folder.
    fn large() -> Self {
        let bench = Self::new();
        for number in 0..2000 {
            let folder =
                bench.workspace().join(format!("{}/{}/{}", number / 200, number / 20 % 10, number % 20));
            std::fs::create_dir_all(&folder).unwrap();
            (0..50)
                .for_each(|file| std::fs::write(folder.join(format!("{file}.c")), file.to_string()).unwrap());
        }
        let setup = "git add .; git -c user.name=B -c user.email=b@example.test commit -qm files
                     cd; mkdir $(seq -f folder%g 200) $(seq -f .folder%g 50); touch $(seq -f file%g 200) $(seq -f .file%g 50)
                     sync; sleep 2; cd project; git status";
        succeed(bench.command("sh").args(["-ec", setup]));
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
    let args: Vec<String> = std::env::args().skip(1).collect();
    match (args.first().map(String::as_str), &args[..]) {
        (Some(tunnel::CLIENT_ARGUMENT), [_, route, port]) => tunnel::client(route, port),
        (Some(connections::CLIENT_ARGUMENT), [_, proxy, port, clients]) => {
            connections::client(proxy, port, clients.parse().unwrap())
        }
        (Some(timer::CLIENT_ARGUMENT), [_, command @ ..]) => timer::client(command),
        _ => return print_table(args.iter().filter(|word| *word != "--bench").collect()),
    }
    ExitCode::SUCCESS
}

fn print_table(wanted: Vec<&String>) -> ExitCode {
    let parts = [
        ("launch", launch::compare as fn(&Bench) -> bool),
        ("work", work::compare),
        ("idle", idle::compare),
        ("state", agent_state::compare),
        ("peers", peers::compare),
        ("tunnel", tunnel::compare),
        ("connections", connections::compare),
        ("redaction", redaction::compare),
        ("terminal", terminal::compare),
        ("roost", roost::compare),
    ];
    let names = parts.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&word.as_str())), "the parts are {names:?}");
    println!("| | Airlock | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|word| *word == name);
    let met = parts.map(|(name, compare)| !is_wanted(name) || compare(&Bench::new()));
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
