//! The policy's `resources`. In these tests root can create cgroups, and the unprivileged user cannot.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::harness::{Outcome, RunExt, User, World, kill, wait_until};

fn world_with_hog(user: User, policy: &str) -> World {
    let world = World::new(user);
    world.write("hog.py", include_str!("../fixtures/hog.py"));
    world.user_policy(policy);
    world
}

fn cgroups_of(daemon: u32) -> String {
    let search = format!("airlock-session-{daemon}-*");
    std::process::Command::new("find").args(["/sys/fs/cgroup", "-name", &search, "-prune"]).run().stdout
}

#[test]
fn a_cgroup_enforces_the_memory_and_process_limits() {
    let world = world_with_hog(User::Root, "resources: {memory: 96MB, max_pids: 16}\naccept_gaps: true");
    for backend in ["namespaces", "bwrap", "landlock", "none"] {
        let run = |task: &str| {
            world.sandbox(&["--sandbox", backend], &format!("exec python3 -S hog.py {task}")).run()
        };
        let within = run("memory 20");
        assert_eq!((within.ok(), &*within.stderr), ("held 20", ""));
        run("memory 300").exits_with(137, "the limit resources.memory killed a process at 96 MiB");
        let forks = run("processes 40");
        assert_eq!(forks.ok(), "started 15");
        forks.exits_with(0, "the limit resources.max_pids refused");
    }
    assert_eq!(world.events("session.limit")[1]["limit"], "max_pids");
    let mut session = world.shell(&[]);
    // The session must not be able to raise its own limit. On the host, the same search finds a writable file.
    let writable =
        "find /sys/fs/cgroup -path '*airlock-session*' -name pids.max -writable 2>/dev/null | wc -l";
    assert_eq!(session.eval(writable), "0");
    assert_ne!(world.outside(writable).ok(), "0");
    assert_ne!(cgroups_of(world.daemon_pid()), "");
    session.finish().ok();
    assert_eq!(cgroups_of(world.daemon_pid()), "");
}

#[test]
fn tools_share_their_sessions_cgroup_and_a_new_daemon_removes_stale_cgroups() {
    let world = world_with_hog(
        User::Root,
        "resources: {memory: 96MB}\ntools: {t: {command: [python3, -S, hog.py, memory]}}",
    );
    assert_eq!(world.inside("t 20").ok(), "held 20");
    world.inside("t 300").exits_with(137, "resources.memory killed");
    let mut session = world.shell(&[]);
    let daemon = world.daemon_pid();
    kill(daemon, rustix::process::Signal::KILL);
    session.wait();
    wait_until("the next daemon has removed the cgroups", || {
        world.inside("true").status == 0 && cgroups_of(daemon).is_empty()
    });
}

#[test]
fn without_a_cgroup_rlimits_apply_with_a_warning() {
    let world = world_with_hog(User::Unprivileged, "resources: {memory: 96MB, max_pids: 16}");
    let outcome = world.inside("ulimit -v; exec python3 -S hog.py processes 40");
    // The program itself and the write broker's threads count too.
    let started: u32 = outcome.ok().strip_prefix("4194304\nstarted ").unwrap().parse().unwrap();
    assert!((11..=14).contains(&started), "{started}");
    outcome.exits_with(0, "no cgroup, so memory is limited only for each process, to 4096 MiB");
    world.user_policy("");
    let free = world.inside("ulimit -v; exec python3 -S hog.py processes 40");
    assert_eq!((free.ok(), &*free.stderr), ("unlimited\nstarted 40", ""));
}

#[test]
fn processor_time_and_open_files_are_limited() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        world.user_policy("resources: {cpu: 1s, max_fds: 32}");
        assert_eq!(world.inside("ulimit -n; ulimit -Hn").ok(), "32\n32");
        world
            .sandbox(&["--timeout", "120"], "while :; do :; done")
            .run()
            .exits_with(152, "the limit resources.cpu killed a process after 1 s");
    });
}

#[test]
fn a_project_can_lower_a_limit_without_approval_but_not_raise_it() {
    let world = world_with_hog(User::Unprivileged, "resources: {max_fds: 64}");
    world.write("airlock.yaml", "resources: {max_fds: 32}");
    assert_eq!(world.inside("ulimit -n").ok(), "32");
    world.write("airlock.yaml", "resources: {max_fds: 128}");
    world.inside("true").exits_with(125, "not approved");
}

/// A small cgroup beneath this process's own. A launcher in it takes it for the machine, so its defaults are small.
struct SmallMachine([PathBuf; 2]);

impl SmallMachine {
    /// 128 MiB of memory and 40 processes. The world's daemon starts outside.
    fn new(world: &World) -> Self {
        world.outside("airlock daemon start").ok();
        let own_groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let limits = [("memory", "memory.limit_in_bytes", "128M"), ("pids", "pids.max", "40")];
        Self(limits.map(|(controller, file, limit)| {
            let own = own_groups.lines().find_map(|line| line.split_once(&format!(":{controller}:")));
            let (_, own) = own.expect("this test needs cgroups v1");
            let folder = PathBuf::from(format!("/sys/fs/cgroup/{controller}{own}"));
            let folder = folder.join(format!("test-{}", world.root.file_name().unwrap().display()));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join(file), limit).unwrap();
            std::os::unix::fs::chown(folder.join("tasks"), Some(world.user.id()), None).unwrap();
            folder
        }))
    }

    fn run(&self, world: &World, script: &str) -> Outcome {
        let [memory, pids] = self.0.each_ref().map(|folder| folder.display());
        world.outside(&format!("echo 0 >{memory}/tasks; echo 0 >{pids}/tasks; {script}"))
    }
}

impl Drop for SmallMachine {
    fn drop(&mut self) {
        wait_until("the cgroups are empty", || {
            self.0.iter().all(|folder| !folder.exists() || fs::remove_dir(folder).is_ok())
        });
    }
}

#[test]
fn with_no_policy_a_session_gets_only_part_of_the_machine() {
    let world = world_with_hog(User::Root, "");
    let machine = SmallMachine::new(&world);
    let hog = |task: &str| machine.run(&world, &format!("airlock run python3 -S hog.py {task}"));
    let within = hog("memory 20");
    assert_eq!((within.ok(), &*within.stderr), ("held 20", ""));
    hog("memory 150").exits_with(137, "the default limit resources.memory killed a process at 96 MiB");
    let forks = hog("processes 50");
    assert_eq!(forks.ok(), "started 29");
    forks.exits_with(0, "the default limit resources.max_pids refused a process or thread beyond 30");

    for policy in ["{memory: 256MB, max_pids: 60}", "{memory: unlimited, max_pids: unlimited}"] {
        world.user_policy(&format!("resources: {policy}"));
        assert_eq!((hog("memory 150").ok(), hog("processes 50").ok()), ("held 150", "started 50"));
    }
}

#[test]
fn without_a_cgroup_the_defaults_limit_processes_but_not_addresses_and_print_nothing() {
    let world = world_with_hog(User::Unprivileged, "");
    let machine = SmallMachine::new(&world);
    let hog = || machine.run(&world, "airlock run sh -c 'ulimit -v; exec python3 -S hog.py processes 50'");
    let outcome = hog();
    let started: u32 = outcome.ok().strip_prefix("unlimited\nstarted ").unwrap().parse().unwrap();
    assert!((20..30).contains(&started), "{started}");
    assert_eq!(outcome.stderr, "");
    world.user_policy("resources: {max_pids: unlimited}");
    assert_eq!(hog().ok(), "unlimited\nstarted 50");
}

#[test]
fn explain_shows_the_defaults_and_a_project_needs_approval_to_exceed_them() {
    let world = World::new(User::Unprivileged);
    let machine = SmallMachine::new(&world);
    let explained = machine.run(&world, "airlock explain --json");
    let summary: serde_json::Value = serde_json::from_str(explained.ok()).unwrap();
    assert_eq!(summary["gaps"], json!([]));
    for (key, amount) in [("memory", 96u64 << 20), ("max_pids", 30), ("tmp", 64 << 20), ("layer", 20 << 30)] {
        let option = json!({"name": format!("resources.{key}"), "value": amount, "source": "built-in", "layer": "base"});
        assert!(summary["options"].as_array().unwrap().contains(&option), "{option}");
        assert_eq!(summary["resources"]["defaults"][key], amount);

        let run_with = |value: String| {
            world.write("airlock.yaml", &format!("resources: {{{key}: {value}}}"));
            machine.run(&world, "airlock run true")
        };
        run_with(amount.to_string()).ok();
        run_with((amount + 1).to_string()).exits_with(125, &format!("raise the default resources.{key}"));
        run_with("unlimited".into()).exits_with(125, &format!("turn off the default resources.{key}"));
    }
    machine.run(&world, "airlock trust --yes; airlock run true").ok();
}

#[test]
fn the_kernel_kills_a_session_and_its_tools_before_the_daemon_or_a_keeper() {
    let own_score = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    assert_ne!(own_score, "1000\n");
    for world in World::each() {
        world.user_policy("accept_gaps: true\ntools: {score: {command: [cat, /proc/self/oom_score_adj]}}");
        for backend in ["namespaces", "bwrap", "landlock", "none"] {
            let mut session = world.shell(&["--sandbox", backend]);
            assert_eq!(session.eval("cat /proc/self/oom_score_adj; score"), "1000 1000", "{backend}");
            let lowered = session.eval("(echo 500 >/proc/self/oom_score_adj) 2>/dev/null && echo lowered");
            assert_eq!(lowered == "lowered", backend == "none", "{backend}");
            if backend == "namespaces" && world.user == User::Unprivileged {
                assert_eq!(
                    session.eval("printf name >/proc/self/comm; read name </proc/self/comm; echo $name"),
                    "name"
                );
            }
            if ["landlock", "none"].contains(&backend) {
                assert_eq!(session.eval("cat /proc/$PPID/oom_score_adj"), own_score.trim());
            }
            session.finish().ok();
        }
        let daemon_score = fs::read_to_string(format!("/proc/{}/oom_score_adj", world.daemon_pid()));
        assert_eq!(daemon_score.unwrap(), own_score);
    }
}
