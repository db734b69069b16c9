//! Where a campaign takes place: a state directory and a `/tmp` of its own, which can be filled, and searched afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::sync::Mutex;

use rustix::process::{Gid, Uid};
use serde_json::Value;

use crate::harness::{HttpServer, RunExt, SECRET, User, World, wait_until};
use crate::mcp::SCRIPTED_AGENT;

const TOOLS: &str = "secrets: {TOKEN: {env: TOKEN}, FRESH: {command: [date, +fresh-%s%N], refresh: 1s}}
tools: {tool: {command: [sh, -c], env: {T: {secret: TOKEN}, F: {secret: FRESH}, S: '{tool_state}'}}}";

/// It needs a mount namespace of its own.
pub struct Ground {
    pub server: HttpServer,
    pub world: World,
    /// The names of the sessions that are known to have run.
    pub worked: Mutex<Vec<String>>,
    /// The folders in which, as the user was told, an agent's state was left because it could not be saved.
    pub unsaved: Mutex<BTreeSet<String>>,
    mounts: String,
}

fn as_root(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).run().ok().to_owned()
}

fn mounts() -> String {
    fs::read_to_string("/proc/thread-self/mountinfo").unwrap()
}

impl Ground {
    pub fn new(user: User) -> Self {
        let world = World::new(user);
        let (state, id) = (world.state.display(), user.id());
        as_root(&format!(
            "mount -t tmpfs none /tmp; mkdir {state}; mount -t tmpfs -o size=48m,mode=700,uid={id} none {state}"
        ));
        world.user_policy("accept_gaps: true");
        world.write("../.airlock/profiles/scripted.yaml", SCRIPTED_AGENT);
        world.write("../tools.yaml", TOOLS);
        world.write("../limits.yaml", "resources: {memory: 256MB}");
        world.outside("git init -q").ok();
        Self {
            server: HttpServer::replying("hello"),
            world,
            worked: Mutex::default(),
            unsaved: Mutex::default(),
            mounts: mounts(),
        }
    }

    /// The daemon listens to its own user alone.
    pub fn as_user<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let id = self.world.user.id();
        let run = || {
            rustix::thread::set_thread_gid(Gid::from_raw(id)).unwrap();
            rustix::thread::set_thread_uid(Uid::from_raw(id)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    pub fn hear(&self, said: &str) {
        let folders = said.lines().filter_map(|line| line.split_once(" its files are in "));
        self.unsaved.lock().unwrap().extend(folders.map(|(_, folder)| folder.to_owned()));
    }

    /// Each with its name.
    fn processes(&self) -> Vec<(u32, String)> {
        let found = fs::read_dir("/proc").unwrap().filter_map(|entry| {
            let process = entry.ok()?.path();
            let is_ours =
                |link| process.join(link).read_link().is_ok_and(|path| path.starts_with(&self.world.root));
            let is_inside =
                fs::read_to_string(process.join("mountinfo")).ok()?.contains(self.world.workspace.to_str()?);
            (is_ours("exe") || is_ours("cwd") || is_inside).then_some(())?;
            Some((
                process.file_name()?.to_str()?.parse().ok()?,
                fs::read_to_string(process.join("comm")).ok()?,
            ))
        });
        found.collect()
    }

    /// Found without its help.
    pub fn daemon(&self) -> Option<u32> {
        self.processes().into_iter().find(|(_, name)| name == "airlock-daemon\n").map(|(pid, _)| pid)
    }

    /// In KiB.
    pub fn daemons_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.world.daemon_pid())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// How many the daemons have had. Each must be one that was asked for.
    pub fn panics(&self) -> usize {
        let log = self.world.read("../.airlock/daemon.log");
        let panics: Vec<&str> =
            log.split("panicked at ").skip(1).filter(|rest| rest.lines().count() > 1).collect();
        assert!(panics.iter().all(|rest| rest.starts_with("actors/src/supervision/actor.rs")), "{log}");
        panics.len()
    }

    /// The daemon must come to hold no more than it began with.
    pub fn assert_idle(&self, descriptors: usize) {
        wait_until("only the daemon's own actors are left", || {
            let tree = self.world.daemon_status()["tree"].to_string();
            !tree.contains("\"Session\"")
                && !tree.contains("AgentRun")
                && tree.matches("\"Connection\"").count() == 1
        });
        wait_until("no descriptor is left", || self.world.daemon_fd_count() <= descriptors);
        let is_own =
            |name: &str| ["airlock-daemon", "airlock-helper", "airlock-spare"].contains(&name.trim_end());
        wait_until("no process is left", || self.processes().iter().all(|(_, name)| is_own(name)));
    }

    /// Stops the daemon, looks for all that it could have left, and returns how many sessions have started.
    pub fn assert_clean(&self) -> usize {
        let world = &self.world;
        world.outside("airlock daemon stop").ok();
        wait_until("no process is left", || self.processes().is_empty());
        assert_eq!(mounts(), self.mounts);
        let groups = as_root("find /sys/fs/cgroup -name 'airlock-session-*' -prune 2>/dev/null || :");
        for start in world.events("daemon.start") {
            assert!(!groups.contains(&format!("airlock-session-{}-", start["pid"])), "{groups}");
        }
        let (home, state) = (world.home.display(), world.state.display());
        assert_eq!(as_root(&format!("grep -rlE '{SECRET}|fresh-[0-9]' {home} || test $? = 1")), "");
        for report in world.events("session.report") {
            report["notes"].as_array().unwrap().iter().for_each(|note| self.hear(note.as_str().unwrap()));
        }
        self.unsaved
            .lock()
            .unwrap()
            .iter()
            .for_each(|folder| fs::remove_dir_all(folder.trim_end_matches("/files")).unwrap());
        let files = format!(
            "find /tmp {state}/stand-ins {state}/tool-state -mindepth 1 ! -path '/tmp/wt-?'; ls -A {home}/project; find {state} -mindepth 1 -maxdepth 1 -name '.*'"
        );
        assert_eq!(as_root(&files), ".git");
        self.panics();

        world.outside("airlock audit verify").ok();
        let mut lives: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for record in world.events("session.") {
            if ["session.start", "session.end"].map(Value::from).contains(&record["event"]) {
                lives.entry(record["session"].to_string()).or_default().push(record["event"].clone());
            }
        }
        lives.iter().for_each(|(id, events)| assert_eq!(events, &["session.start", "session.end"], "{id}"));
        let starts = world.events("session.start");
        let names: BTreeSet<&str> = starts.iter().filter_map(|start| start["name"].as_str()).collect();
        let worked = self.worked.lock().unwrap().clone();
        worked.iter().for_each(|name| assert!(names.contains(&**name), "{name} ran, and is not in the log"));
        lives.len()
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        self.world.airlock(&["daemon", "stop", "--force"]).run();
        if std::thread::panicking() {
            eprintln!(
                "{:?}\n{}",
                self.processes(),
                self.world.outside("tail -n 15 ~/.airlock/daemon.log").stdout
            );
        }
        as_root(&format!("umount --lazy /tmp {0}; rmdir {0}", self.world.state.display()));
    }
}
