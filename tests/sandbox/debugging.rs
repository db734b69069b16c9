//! A session's processes may trace each other, and nothing else.

use std::process::Command;

use crate::harness::{Outcome, RunExt, SHELL_TOOLS, User, World, descendants, wait_until};

const BACKENDS: [&str; 3] = ["namespaces", "bwrap", "landlock"];
const REACHED: &str = "seize=OK read=EFAULT write=EFAULT mem=OK fd=OK mem-rw=";
const REFUSED: &str = "seize=EPERM read=EPERM write=EPERM mem=EACCES fd=EACCES mem-rw=";
const ABSENT: &str = "seize=ESRCH read=ESRCH write=ESRCH mem=ENOENT fd=ENOENT mem-rw=ENOENT";
const FILTERED: &str = "seize=EPERM read=EPERM write=EPERM mem=OK fd=OK mem-rw=EACCES";

fn world_with_tracer(user: User) -> World {
    let world = World::new(user);
    world.write("tracer.c", include_str!("../fixtures/tracer.c"));
    world.outside("cc -o tracer tracer.c").ok();
    world
}

fn on(backend: &str, world: &World, script: &str) -> Command {
    world.sandbox(&["--sandbox", backend, "--accept-gaps"], script)
}

/// Asserts that every attempt on at least `threads` threads was refused.
#[track_caller]
fn assert_refused(outcome: &Outcome, threads: usize) {
    let is_refused = |line: &str| matches!(line.strip_prefix(REFUSED), Some("EACCES" | "EROFS"));
    assert!(outcome.ok().lines().count() >= threads && outcome.ok().lines().all(is_refused), "{outcome:#?}");
}

#[test]
fn the_first_process_and_the_broker_cannot_be_traced() {
    for world in User::BOTH.map(world_with_tracer) {
        for backend in BACKENDS {
            // Root's `/proc` is mounted read-only.
            let write = if world.user == User::Root && backend != "landlock" { "EROFS" } else { "OK" };
            assert_eq!(
                on(backend, &world, "./tracer child").run().ok(),
                format!("{REACHED}{write}"),
                "{backend}"
            );
            let script =
                "grep -q airlock-broker /proc/$PPID/task/*/comm; ./tracer reach $(ls /proc/$PPID/task)";
            assert_refused(&on(backend, &world, script).run(), 2);
        }
    }
}

#[test]
fn tools_other_sessions_and_the_daemon_cannot_be_traced() {
    for world in User::BOTH.map(world_with_tracer) {
        world.user_policy(SHELL_TOOLS);
        for backend in BACKENDS {
            let mut other =
                on(backend, &world, "tool 'echo started; exec sleep 1000' & exec cat").background();
            assert_eq!(other.read_line(), "started");
            let daemon = world.daemon_pid();
            let find = |name: &str| {
                let has_name = |pid: &u32| {
                    std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name)
                };
                descendants(daemon).into_iter().find(has_name)
            };
            wait_until("both programs run", || find("sleep").is_some() && find("cat").is_some());
            let script =
                format!("./tracer reach {} {} {daemon}", find("sleep").unwrap(), find("cat").unwrap());
            let outcome = on(backend, &world, &script).run();
            if backend == "landlock" {
                assert_refused(&outcome, 3);
            } else {
                assert_eq!(outcome.ok(), [ABSENT; 3].join("\n"));
            }
            other.finish();
            wait_until("the tool has ended", || find("sleep").is_none());
        }
    }
}

#[test]
fn a_session_cannot_trace_its_own_tool_and_a_tool_cannot_trace_at_all() {
    let world = world_with_tracer(User::Unprivileged);
    world.user_policy(SHELL_TOOLS);
    for backend in BACKENDS {
        assert_eq!(on(backend, &world, "tool './tracer child'").run().ok(), FILTERED, "{backend}");
    }
    // Only on this backend does the tool's process id mean something to the session.
    let script = "tool 'echo $$; exec sleep 1000' | { read tool; ./tracer reach $tool; kill $$; }";
    let outcome = on("landlock", &world, script).run();
    assert_eq!(outcome.stdout, format!("{REFUSED}EACCES\n"));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_that_a_tracer_has_changed_still_meets_seccomp_and_the_broker() {
    for world in User::BOTH.map(world_with_tracer) {
        world.user_policy("fs: [deny-write:./refused]");
        for moment in ["entry", "filter"] {
            let script = format!("./tracer {moment} allowed refused");
            assert_eq!(world.outside(&format!("{script}; rmdir allowed refused")).ok(), "OK OK EINVAL");
            for backend in BACKENDS {
                assert_eq!(on(backend, &world, &script).run().ok(), "OK EROFS EPERM", "{backend} {moment}");
                // The broker has made the folder, so the journal has it.
                world
                    .outside("test -d allowed; airlock undo --yes; test ! -e allowed; test ! -e refused")
                    .ok();
            }
        }
        for backend in BACKENDS {
            // A kernel without checkpoint and restore does not know the option.
            let outcome = on(backend, &world, "./tracer suspend").run();
            assert!(["EPERM", "EINVAL"].contains(&outcome.ok()), "{outcome:#?}");
        }
    }
}

#[test]
fn a_command_that_asks_its_parent_to_trace_it_keeps_running() {
    let world = world_with_tracer(User::Unprivileged);
    for backend in BACKENDS {
        assert_eq!(on(backend, &world, "exec ./tracer traceme").run().ok(), "OK\ncontinued", "{backend}");
    }
}

#[test]
fn a_tracee_that_is_stopped_in_a_brokered_call_delays_no_other_call() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    shell.send("mkfifo pipe; strace -o /tmp/calls sh -c 'echo sent >pipe' & tracer=$!");
    wait_until("the tracee waits for the broker", || {
        shell.eval("tail -n1 /tmp/calls").contains("\"pipe\", O_WRONLY")
    });
    assert_eq!(shell.eval("kill -STOP $tracer $(pgrep -P $tracer); mkdir other && echo made"), "made");
    assert_eq!(shell.eval("kill -CONT $tracer $(pgrep -P $tracer); cat pipe"), "sent");
}

#[test]
fn a_traced_session_continues_after_an_undo() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.airlock(&["run", "strace", "-f", "-o", "/dev/null", "sh"]).background();
    assert_eq!(shell.eval("touch file; ls"), "file");
    world.outside("airlock undo --yes").ok();
    assert_eq!(shell.eval("touch other; ls"), "other");
}

#[test]
fn a_project_can_turn_debugging_off_but_needs_approval_to_turn_it_back_on() {
    let world = world_with_tracer(User::Unprivileged);
    world.write("airlock.yaml", "debugging: false");
    for backend in BACKENDS {
        assert_eq!(on(backend, &world, "./tracer child").run().ok(), FILTERED, "{backend}");
    }
    world.write("airlock.yaml", "debugging: true");
    assert_eq!(world.inside("./tracer child").ok(), format!("{REACHED}OK"));
    world.user_policy("debugging: false");
    world.inside("./tracer child").exits_with(125, "trace its own processes");
    world.outside("airlock trust --yes").ok();
    assert_eq!(world.inside("./tracer child").ok(), format!("{REACHED}OK"));
}
