//! The environment of the fault tests. It has its own `/tmp`, and a small state directory that a test can fill. Both
//! are searched for leftovers at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use rustix::process::{Gid, Uid};
use serde_json::Value;

use super::workload::ORIGINAL_FILES;
use crate::harness::{HttpServer, RunExt, SECRET, User, World, wait_until};
use crate::mcp::SCRIPTED_AGENT;

const TOOLS: &str = "secrets: {TOKEN: {env: TOKEN}, FRESH: {command: [date, +fresh-%s%N], refresh: 1s}}
tools: {tool: {command: [sh, -c], env: {T: {secret: TOKEN}, F: {secret: FRESH}, S: '{tool_state}'}}}";

/// Use it inside `isolated`, which keeps its mounts private.
pub struct Testbed {
    pub server: HttpServer,
    pub world: World,
    /// The names of the sessions that are known to have run.
    pub completed: Mutex<Vec<String>>,
    /// The folders in which Airlock has reported leaving an agent's state that it could not save.
    pub unsaved: Mutex<BTreeSet<String>>,
    mounts: String,
}

fn as_root(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).run().ok().to_owned()
}

fn mounts() -> String {
    fs::read_to_string("/proc/thread-self/mountinfo").unwrap()
}

impl Testbed {
    pub fn new(user: User) -> Self {
        Self::with_world(World::new(user))
    }

    /// The checkout can be in `/tmp`, so `world` must already have what it needs from there.
    pub fn with_world(world: World) -> Self {
        let state = world.state.display();
        let id = world.user.id();
        as_root(&format!(
            "mount -t tmpfs none /tmp; mkdir {state}; \
             mount -t tmpfs -o size=48m,mode=700,uid={id} none {state}"
        ));
        world.user_policy("accept_gaps: true");
        world.write("../.airlock/profiles/scripted.yaml", SCRIPTED_AGENT);
        world.write("../tools.yaml", TOOLS);
        world.write("../limits.yaml", "resources: {memory: 256MB}");
        world.outside("git init -q").ok();
        Self {
            server: HttpServer::replying("hello"),
            world,
            completed: Mutex::default(),
            unsaved: Mutex::default(),
            mounts: mounts(),
        }
    }

    /// Runs `work` on a thread with the world's user id, because the daemon accepts connections only from its own user.
    pub fn as_user<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let id = self.world.user.id();
        let run = || {
            rustix::thread::set_thread_gid(Gid::from_raw(id)).unwrap();
            rustix::thread::set_thread_uid(Uid::from_raw(id)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    /// Remembers the folders that `messages` report as holding unsaved state.
    pub fn collect_unsaved_folders(&self, messages: &str) {
        let folders = messages.lines().filter_map(|line| line.split_once(" its files are in "));
        self.unsaved.lock().unwrap().extend(folders.map(|(_, folder)| folder.to_owned()));
    }

    /// The id and the name of each process that belongs to this testbed.
    fn processes(&self) -> Vec<(u32, String)> {
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| self.own_process(&entry.path())).collect()
    }

    /// The id and the name of the process with this `/proc` folder, if the process belongs to this testbed.
    fn own_process(&self, folder: &Path) -> Option<(u32, String)> {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        let is_in_world =
            |link| folder.join(link).read_link().is_ok_and(|path| path.starts_with(&self.world.root));
        let is_in_sandbox =
            fs::read_to_string(folder.join("mountinfo")).ok()?.contains(self.world.workspace.to_str()?);
        if !is_in_world("exe") && !is_in_world("cwd") && !is_in_sandbox {
            return None;
        }
        Some((pid, fs::read_to_string(folder.join("comm")).ok()?))
    }

    /// Finds the daemon in `/proc`, which works even when the daemon cannot respond.
    pub fn find_daemon(&self) -> Option<u32> {
        self.processes().into_iter().find(|(_, name)| name == "airlock-daemon\n").map(|(pid, _)| pid)
    }

    /// The daemon's resident anonymous memory.
    pub fn daemon_memory_kib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.world.daemon_pid())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Counts the panics in the daemon's log, and asserts that `airlock daemon panic` caused each of them.
    pub fn count_panics(&self) -> usize {
        let log = self.world.read("../.airlock/daemon.log");
        let panics: Vec<&str> =
            log.split("panicked at ").skip(1).filter(|rest| rest.lines().count() > 1).collect();
        assert!(panics.iter().all(|rest| rest.starts_with("actors/src/supervision/actor.rs")), "{log}");
        panics.len()
    }

    /// Waits until the daemon has no session's actors or processes left, and at most `descriptors` open files.
    pub fn assert_idle(&self, descriptors: usize) {
        wait_until("only the daemon's own actors are left", || {
            let tree = self.world.daemon_status()["tree"].to_string();
            !tree.contains("\"Session\"")
                && !tree.contains(r#""AgentRun""#)
                && tree.matches("\"Connection\"").count() == 1
        });
        wait_until("no descriptor is left", || self.world.daemon_fd_count() <= descriptors);
        let is_permanent =
            |name: &str| ["airlock-daemon", "airlock-helper", "airlock-spare"].contains(&name.trim_end());
        wait_until("no process is left", || self.processes().iter().all(|(_, name)| is_permanent(name)));
    }

    /// Stops the daemon, asserts that nothing is leaked or lost, and returns the number of sessions that have started.
    pub fn assert_clean(&self) -> usize {
        self.assert_no_leftovers();
        self.assert_edits_can_be_undone();
        self.count_panics();
        self.assert_log_is_complete()
    }

    fn assert_no_leftovers(&self) {
        let world = &self.world;
        world.outside("airlock daemon stop").ok();
        wait_until("no process is left", || self.processes().is_empty());
        assert_eq!(mounts(), self.mounts);
        let groups = as_root("find /sys/fs/cgroup -name 'airlock-session-*' -prune 2>/dev/null || :");
        for start in world.events("daemon.start") {
            assert!(!groups.contains(&format!("airlock-session-{}-", start["pid"])), "{groups}");
        }
        let home = world.home.display();
        let state = world.state.display();
        assert_eq!(as_root(&format!("grep -rlE '{SECRET}|fresh-[0-9]' {home} || test $? = 1")), "");
        for report in world.events("session.report") {
            for note in report["notes"].as_array().unwrap() {
                self.collect_unsaved_folders(note.as_str().unwrap());
            }
        }
        for folder in self.unsaved.lock().unwrap().iter() {
            fs::remove_dir_all(folder.trim_end_matches("/files")).unwrap();
        }
        let files = format!(
            "find /tmp {state}/stand-ins {state}/tool-state -mindepth 1 ! -path '/tmp/wt-?'; \
             ls -A {home}/project; find {state} -mindepth 1 -maxdepth 1 -name '.*'"
        );
        assert_eq!(as_root(&files), ".git");
    }

    fn assert_edits_can_be_undone(&self) {
        let script = format!(
            "mkdir -p ~/original ~/edits; cd ~/original; {ORIGINAL_FILES}
             for folder in $(find ~/edits -mindepth 1 -maxdepth 1); do
                 cd $folder; diff -r --no-dereference ~/original . >/dev/null || airlock undo --yes
                 diff -r --no-dereference ~/original .
             done"
        );
        self.world.outside(&script).ok();
    }

    /// Asserts that every session has a start record and an end record, and returns the number of sessions.
    fn assert_log_is_complete(&self) -> usize {
        let world = &self.world;
        world.outside("airlock audit verify").ok();
        let mut events_by_session: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for record in world.events("session.") {
            if ["session.start", "session.end"].map(Value::from).contains(&record["event"]) {
                events_by_session
                    .entry(record["session"].to_string())
                    .or_default()
                    .push(record["event"].clone());
            }
        }
        for (id, events) in &events_by_session {
            assert_eq!(events, &["session.start", "session.end"], "{id}");
        }
        let starts = world.events("session.start");
        let names: BTreeSet<&str> = starts.iter().filter_map(|start| start["name"].as_str()).collect();
        let completed = self.completed.lock().unwrap().clone();
        for name in &completed {
            assert!(names.contains(&**name), "{name} ran, and is not in the log");
        }
        events_by_session.len()
    }
}

impl Drop for Testbed {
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
