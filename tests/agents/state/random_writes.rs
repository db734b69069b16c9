//! Several sessions and the host write at random, while sessions and the daemon are killed and disks fill up. The
//! result must be the same as with no sandbox: each file has the last value written, and each appended line appears
//! once.

use std::collections::BTreeMap;
use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    CLAUDE, HISTORY, LOGIN, SETTINGS, SHARED_FILE, SmallDisk, as_claude, json_at, save,
    wait_for_next_file_time,
};
use crate::harness::{Background, User, World, isolated, kill};

const STEPS: usize = 120;
const UNKNOWN: &str = "../.claude/unknown.json";

struct Simulation<'a> {
    world: &'a World,
    random: fastrand::Rng,
    sessions: Vec<Background>,
    /// The disk with the host's files and the disk with the stand-ins. A disk is full while it has a filler file.
    disks: [(SmallDisk, Option<File>); 2],
    values: BTreeMap<&'static str, Value>,
    lines: Vec<String>,
    /// Keys of one settings file, each of which is written once.
    keys: Vec<String>,
}

impl Simulation<'_> {
    /// Runs `script` in a random session, and returns whether it succeeded. It may fail because a disk is full.
    fn run_in_session(&mut self, script: &str) -> bool {
        match self.random.choice(&mut self.sessions) {
            Some(session) => session.eval(&format!("{script} && echo done")) == "done",
            None => false,
        }
    }

    /// Like [`Self::run_in_session`], but the host is as likely to be chosen as each session.
    fn run_anywhere(&mut self, script: &str) -> bool {
        if self.random.usize(..=self.sessions.len()) == 0 {
            self.world.outside(script).status == 0
        } else {
            self.run_in_session(script)
        }
    }

    fn step(&mut self, step: usize) {
        let can_launch = self.disks[1].1.is_none();
        match self.random.u8(..20) {
            0..8 => self.replace_file(step),
            8..10 => self.append_line(step),
            10 => self.rewrite_history(),
            11 => self.add_key(step),
            12..15 if can_launch && self.sessions.len() < 3 => self.sessions.push(self.world.shell(&CLAUDE)),
            15 if !self.sessions.is_empty() => self.end_session(),
            16 if can_launch => self.crash_while_writing(),
            17 if !self.sessions.is_empty() => self.kill_daemon(),
            18 => self.fill_or_free_one_disk(),
            19 => self.free_disks(),
            _ => {}
        }
    }

    fn replace_file(&mut self, step: usize) {
        let path = [LOGIN, SETTINGS, SHARED_FILE, UNKNOWN][self.random.usize(..4)];
        let value = json!({"model": format!("v{step}")});
        let script = save(path, &value);
        let succeeded =
            if path == UNKNOWN { self.run_in_session(&script) } else { self.run_anywhere(&script) };
        if succeeded {
            self.values.insert(path, value);
        }
    }

    fn append_line(&mut self, step: usize) {
        let line = format!("<{step}>");
        if self.run_anywhere(&format!("echo '{line}' >>{HISTORY}")) {
            self.lines.push(line);
        }
    }

    /// Rewrites the history as Claude Code does, under the lock that Airlock takes too.
    fn rewrite_history(&mut self) {
        self.run_anywhere(&format!(
            "until mkdir {HISTORY}.lock 2>/dev/null; do :; done; \
             tac {HISTORY} >{HISTORY}.tmp && mv {HISTORY}.tmp {HISTORY} || :; rmdir {HISTORY}.lock"
        ));
    }

    fn add_key(&mut self, step: usize) {
        let key = format!("k{step}");
        if self.run_in_session(&format!(r#"sed -i 's/"seen": *1/&, "{key}": 1/' ~/.claude/.claude.json"#)) {
            self.keys.push(key);
        }
    }

    fn end_session(&mut self) {
        let mut session = self.sessions.swap_remove(self.random.usize(..self.sessions.len()));
        session.send(if self.random.bool() { "exit" } else { "kill -9 $$" });
        session.wait();
    }

    fn crash_while_writing(&mut self) {
        let size = self.random.usize(..12);
        let script =
            format!("truncate -s {size} {LOGIN} {SETTINGS} {SHARED_FILE} ~/.claude.json; kill -9 $$");
        assert_eq!(as_claude(self.world, &script).status, 137);
    }

    fn kill_daemon(&mut self) {
        kill(self.world.daemon_pid(), Signal::KILL);
        for mut session in self.sessions.drain(..) {
            session.wait().exits_with(125, "lost the daemon");
        }
    }

    fn fill_or_free_one_disk(&mut self) {
        let (disk, filler) = &mut self.disks[self.random.usize(..2)];
        *filler = if filler.is_some() { None } else { Some(disk.fill()) };
    }

    fn free_disks(&mut self) {
        for (_, filler) in &mut self.disks {
            *filler = None;
        }
    }
}

fn simulate(seed: u64, world: &World) {
    let disks = [world.home.join(".claude"), world.state.join("stand-ins")]
        .map(|folder| (SmallDisk::at(world, &folder), None));
    let values =
        BTreeMap::from([LOGIN, SETTINGS, SHARED_FILE, UNKNOWN].map(|path| (path, json!({"model": "first"}))));
    for (path, value) in &values {
        world.write(path, &value.to_string());
    }
    world.write(HISTORY, "");
    world.write("../.claude.json", r#"{"tipsHistory": {"seen": 1}}"#);
    let random = fastrand::Rng::with_seed(seed);
    let mut simulation = Simulation {
        world,
        random,
        sessions: Vec::new(),
        disks,
        values,
        lines: Vec::new(),
        keys: Vec::new(),
    };
    for step in 0..STEPS {
        wait_for_next_file_time();
        simulation.step(step);
        for path in [LOGIN, SETTINGS, SHARED_FILE] {
            assert!(json_at(world, path)["model"].is_string(), "seed {seed}, step {step}: {path}");
        }
    }
    simulation.free_disks();
    for session in &mut simulation.sessions {
        session.finish();
    }

    let unknown: Value = serde_json::from_str(as_claude(world, &format!("cat {UNKNOWN}")).ok()).unwrap();
    assert_eq!(json_at(world, UNKNOWN), json!({"model": "first"}));
    for (path, value) in &simulation.values {
        assert_eq!(
            if *path == UNKNOWN { unknown.clone() } else { json_at(world, path) },
            *value,
            "seed {seed}: {path}"
        );
    }
    let history = world.read(HISTORY);
    let tips = &json_at(world, "../.claude.json")["tipsHistory"];
    assert!(
        simulation.lines.iter().all(|line| history.matches(line).count() == 1),
        "seed {seed}: {:?} {history}",
        simulation.lines
    );
    assert!(simulation.keys.iter().all(|key| tips[key] == 1), "seed {seed}: {:?} {tips}", simulation.keys);
    assert!(!simulation.lines.is_empty() && world.outside("ls ~/.airlock/stand-ins").ok().is_empty());
}

/// `AIRLOCK_TEST_SEEDS` sets the number of seeds. The default is 3.
#[test]
fn random_writes_kills_and_full_disks_lose_no_state() {
    let seeds = std::env::var("AIRLOCK_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        isolated("", || simulate(seed, &World::new(User::BOTH[seed as usize % 2])));
    }
}
