//! Launch time and memory, beside other sandboxes for agents. `benches/run` installs them.

use std::process::Command;

use crate::idle::{self, Crowd};
use crate::launch::{self, after_pause};
use crate::timer::milliseconds;
use crate::{Bench, Target, medians, report};

/// The words before the command.
const PEERS: [(&str, &[&str]); 3] = [
    ("Codex's sandbox", &["codex", "sandbox", "--"]),
    ("nono", &["nono", "run", "--silent", "--allow-cwd", "--block-net", "--"]),
    ("sandbox-runtime", &["srt"]),
];

fn launcher(bench: &Bench, words: &[&str], program: &str) -> Command {
    let mut command = bench.command(words[0]);
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("NONO_NO_UPDATE_CHECK", "1");
    command.args(&words[1..]).arg(program);
    command
}

fn memory_at_10(daemon: Option<u32>, launcher: &mut Command) -> f64 {
    let mut crowd = Crowd::default();
    crowd.grow_to(10, launcher);
    crowd.mebibytes_each(daemon)
}

pub fn compare(bench: &Bench) -> bool {
    let (daemon, mut airlock) = idle::afresh(bench);
    let memory = memory_at_10(daemon, &mut airlock);
    for (name, words) in PEERS {
        let (mut ours, mut theirs) = (launch::airlock(bench), launcher(bench, words, "true"));
        let times = medians(
            41,
            || after_pause(|| milliseconds(&mut ours)),
            || after_pause(|| milliseconds(&mut theirs)),
        );
        report(&format!("launch, beside {name}"), "ms", times, Target::None);
        let memory = [memory, memory_at_10(None, &mut launcher(bench, words, "cat"))];
        report(&format!("memory a session at 10, beside {name}"), "MiB", memory, Target::None);
    }
    true
}
