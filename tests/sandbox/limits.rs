//! The policy's `resources`. In these tests root can create cgroups, and the unprivileged user cannot.

use crate::harness::{RunExt, User, World, kill, wait_until};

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
