//! Several sessions and the host write at random, while sessions and the daemon are killed and disks fill up. The model
//! is what would hold with no sandbox: each value is the last one written, and each appended line is there once.

use std::collections::BTreeMap;
use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    CLAUDE, HISTORY, LOGIN, PLAIN, SETTINGS, SmallDisk, as_claude, json_at, save, wait_for_next_file_time,
};
use crate::harness::{Background, User, World, isolated, kill};

const STEPS: usize = 120;
const UNKNOWN: &str = "../.claude/unknown.json";

struct Run<'a> {
    world: &'a World,
    random: fastrand::Rng,
    sessions: Vec<Background>,
    /// The host's disk and the one with the stand-ins, each with the file that fills it.
    disks: [(SmallDisk, Option<File>); 2],
    values: BTreeMap<&'static str, Value>,
    lines: Vec<String>,
    /// Keys of one settings file, each of which is written once.
    keys: Vec<String>,
}

impl Run<'_> {
    /// Runs `script` in a session or on the host, and returns whether it succeeded.
    fn somewhere(&mut self, may_be_host: bool, script: &str) -> bool {
        let index =
            self.random.usize(..self.sessions.len() + usize::from(may_be_host || self.sessions.is_empty()));
        match self.sessions.get_mut(index) {
            Some(session) => session.eval(&format!("{script} && echo done")) == "done",
            None => may_be_host && self.world.outside(script).status == 0,
        }
    }

    fn step(&mut self, step: usize) {
        let (world, can_launch) = (self.world, self.disks[1].1.is_none());
        match self.random.u8(..20) {
            0..8 => {
                let (path, value) = (
                    [LOGIN, SETTINGS, PLAIN, UNKNOWN][self.random.usize(..4)],
                    json!({"model": format!("v{step}")}),
                );
                if self.somewhere(path != UNKNOWN, &save(path, &value)) {
                    self.values.insert(path, value);
                }
            }
            8..10 => {
                let line = format!("<{step}>");
                if self.somewhere(true, &format!("echo '{line}' >>{HISTORY}")) {
                    self.lines.push(line);
                }
            }
            10 => {
                // As Claude Code does, with the lock that Airlock takes too.
                let rewrite = format!(
                    "until mkdir {HISTORY}.lock 2>/dev/null; do :; done; tac {HISTORY} >{HISTORY}.tmp && mv {HISTORY}.tmp {HISTORY} || :; rmdir {HISTORY}.lock"
                );
                self.somewhere(true, &rewrite);
            }
            11 => {
                let key = format!("k{step}");
                if self.somewhere(
                    false,
                    &format!(r#"sed -i 's/"seen": *1/&, "{key}": 1/' ~/.claude/.claude.json"#),
                ) {
                    self.keys.push(key);
                }
            }
            12..15 if can_launch && self.sessions.len() < 3 => self.sessions.push(world.shell(&CLAUDE)),
            15 if !self.sessions.is_empty() => {
                let mut session = self.sessions.swap_remove(self.random.usize(..self.sessions.len()));
                session.send(if self.random.bool() { "exit" } else { "kill -9 $$" });
                session.wait();
            }
            16 if can_launch => {
                let size = self.random.usize(..12);
                let cut = format!("truncate -s {size} {LOGIN} {SETTINGS} {PLAIN} ~/.claude.json; kill -9 $$");
                assert_eq!(as_claude(world, &cut).status, 137);
            }
            17 if !self.sessions.is_empty() => {
                kill(world.daemon_pid(), Signal::KILL);
                self.sessions
                    .drain(..)
                    .for_each(|mut session| session.wait().exits_with(125, "lost the daemon"));
            }
            18 => {
                let (disk, filler) = &mut self.disks[self.random.usize(..2)];
                *filler = Some(disk.fill()).filter(|_| filler.is_none());
            }
            19 => self.disks.iter_mut().for_each(|(_, filler)| *filler = None),
            _ => {}
        }
    }
}

fn run(seed: u64, world: &World) {
    let disks = [world.home.join(".claude"), world.state.join("stand-ins")]
        .map(|folder| (SmallDisk::at(world, &folder), None));
    let values =
        BTreeMap::from([LOGIN, SETTINGS, PLAIN, UNKNOWN].map(|path| (path, json!({"model": "first"}))));
    values.iter().for_each(|(path, value)| world.write(path, &value.to_string()));
    world.write(HISTORY, "");
    world.write("../.claude.json", r#"{"tipsHistory": {"seen": 1}}"#);
    let random = fastrand::Rng::with_seed(seed);
    let mut run =
        Run { world, random, sessions: Vec::new(), disks, values, lines: Vec::new(), keys: Vec::new() };
    for step in 0..STEPS {
        wait_for_next_file_time();
        run.step(step);
        for path in [LOGIN, SETTINGS, PLAIN] {
            assert!(json_at(world, path)["model"].is_string(), "seed {seed}, step {step}: {path}");
        }
    }
    run.disks.iter_mut().for_each(|(_, filler)| *filler = None);
    run.sessions.iter_mut().for_each(|session| _ = session.finish());

    let unknown: Value = serde_json::from_str(as_claude(world, &format!("cat {UNKNOWN}")).ok()).unwrap();
    assert_eq!(json_at(world, UNKNOWN), json!({"model": "first"}));
    for (path, value) in &run.values {
        assert_eq!(
            if *path == UNKNOWN { unknown.clone() } else { json_at(world, path) },
            *value,
            "seed {seed}: {path}"
        );
    }
    let (history, tips) = (world.read(HISTORY), &json_at(world, "../.claude.json")["tipsHistory"]);
    assert!(
        run.lines.iter().all(|line| history.matches(line).count() == 1),
        "seed {seed}: {:?} {history}",
        run.lines
    );
    assert!(run.keys.iter().all(|key| tips[key] == 1), "seed {seed}: {:?} {tips}", run.keys);
    assert!(!run.lines.is_empty() && world.outside("ls ~/.airlock/stand-ins").ok().is_empty());
}

/// `AIRLOCK_TEST_SEEDS` asks for more seeds than three.
#[test]
fn random_writes_kills_and_full_disks_leave_what_they_would_with_no_sandbox() {
    let seeds = std::env::var("AIRLOCK_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        isolated("", || run(seed, &World::new(User::BOTH[seed as usize % 2])));
    }
}
