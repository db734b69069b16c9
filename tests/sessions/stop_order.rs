//! However a session or a tool call ends, its actors stop in order and nothing is left running.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Background, HIDDEN, HttpServer, RunExt, SECRET, SHELL_TOOLS, User, World, has_exited, is_sleep_running,
    kill, processes_in, wait_until,
};

const STOP_ORDER: [&str; 13] = [
    "ToolSocket",
    "Proxy",
    "SecretStore",
    "Child",
    "PathGrants",
    "PathGuard",
    "OverlayGuard",
    "WriteBroker",
    "Journal",
    "Redactor",
    "PrivateLayer",
    "Cgroup",
    "Exec",
];

/// A session with an open tunnel, a running tool, and a process that has left its process group.
struct BusySession {
    launcher: Background,
    server: HttpServer,
    folder: PathBuf,
}

impl BusySession {
    fn start(world: &World, name: &str, flags: &[&str]) -> Self {
        let server = HttpServer::replying("hello");
        let folder = world.workspace.join(name);
        world.write(&format!("{name}/probe_at_sigterm.py"), include_str!("../fixtures/probe_at_sigterm.py"));
        let policy = world.policy(SHELL_TOOLS);
        let mut command =
            world.airlock(&["run", "--name", name, "--policy", &policy, "--local-port", &server.port]);
        let mut launcher = command.args(flags).arg("sh").current_dir(&folder).background();
        launcher.send(&format!("(setsid python3 probe_at_sigterm.py {} &)", server.port));
        assert_eq!(launcher.read_line(), "probe: tools open");
        // The tool's output ends with the start of its secret, so the redactor keeps that part in its buffer.
        launcher.send("tool 'printf \"up\\n%.6s\" $T; sleep 1000' &");
        assert_eq!(launcher.read_line(), "up");
        wait_until("the tunnel is open", || server.open_connections() == 1);
        Self { launcher, server, folder }
    }

    fn assert_untouched(&mut self) {
        assert_eq!(self.server.open_connections(), 1);
        assert!(processes_in(&self.folder).iter().any(|(_, command)| command == "sleep 1000 "));
        assert_eq!(self.launcher.eval("tool 'echo $T'"), "[REDACTED:TOKEN]");
        assert_eq!(self.launcher.eval(&format!("curl -sS localhost:{}", self.server.port)), "hello");
        wait_until("only the held tunnel is open", || self.server.open_connections() == 1);
    }

    fn assert_gone(&self) {
        assert_eq!(processes_in(&self.folder), []);
        wait_until("the tunnel is closed", || self.server.open_connections() == 0);
    }
}

/// Ends one of two busy sessions with `end`. Checks the stop order, the audit records, and that the other is
/// unaffected.
fn assert_stops_in_order(
    flags: &[&str],
    reason: &str,
    status: i32,
    end: impl Fn(&World, &mut Background) + Sync,
) {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        let mut bystander = BusySession::start(&world, "bystander", &[]);
        let before = world.daemon_fd_count();
        let mut victim = BusySession::start(&world, "victim", flags);
        end(&world, &mut victim.launcher);
        // Waiting for the launcher closes the shell's input, which would be a second reason for the session to end.
        wait_until("the end is recorded", || !world.events("session.end").is_empty());
        assert_eq!(victim.launcher.wait().status, status);
        victim.assert_gone();

        assert_eq!(world.read("victim/reachable-at-sigterm"), "tunnel closed port closed tools closed\n");
        let ends: Vec<Value> =
            world.events("").into_iter().filter(|record| record.get("stopped").is_some()).collect();
        let summary: Vec<Value> =
            ends.iter().map(|end| json!([end["event"], end["reason"], end["stopped"]])).collect();
        // In these tests, only root can create a cgroup.
        let stop_order =
            Vec::from_iter(STOP_ORDER.into_iter().filter(|role| *role != "Cgroup" || user == User::Root));
        assert_eq!(
            summary,
            [
                json!(["exec.end", reason, ["Proxy", "Child", "PathGuard", "OverlayGuard", "Redactor"]]),
                json!(["session.end", reason, stop_order])
            ]
        );
        wait_until("the daemon holds no more descriptors than before", || world.daemon_fd_count() <= before);
        bystander.assert_untouched();
    });
}

#[test]
fn exit_stops_everything_in_order() {
    assert_stops_in_order(&[], "exited", 3, |_, shell| shell.send("exit 3"));
}

#[test]
fn timeout_stops_everything_in_order() {
    assert_stops_in_order(&["--timeout", "6"], "timeout", 124, |_, _| ());
}

#[test]
fn a_killed_launcher_stops_everything_in_order() {
    assert_stops_in_order(&[], "disconnected", -9, |_, launcher| launcher.signal(Signal::KILL));
}

#[test]
fn revoke_stops_everything_in_order_before_it_returns() {
    assert_stops_in_order(&[], "revoked", 125, |world, _| {
        world.airlock(&["session", "revoke", "victim"]).run().ok();
        let left = processes_in(&world.workspace.join("victim"));
        assert!(left.iter().all(|(_, command)| command.contains(" run ")), "{left:?}");
    });
}

#[test]
fn a_panic_in_any_actor_of_a_session_stops_everything_in_order() {
    for role in [
        "Session",
        "SecretStore",
        "ToolSocket",
        "Proxy",
        "PathGrants",
        "PathGuard",
        "OverlayGuard",
        "PrivateLayer",
        "WriteBroker",
        "Journal",
        "Child",
    ] {
        assert_stops_in_order(&[], "failed", 125, |world, _| {
            _ = world.airlock(&["daemon", "panic", role, "victim"]).run().ok()
        });
    }
}

/// Ends a session's running tool with `end`, and checks that nothing else ends. Returns, for each user, the tool's
/// final output followed by its status.
fn assert_only_the_tool_call_ends(reason: &str, end: impl Fn(&World, &mut Background)) -> Vec<String> {
    let final_output = World::each().map(|world| {
        let mut bystander = BusySession::start(&world, "bystander", &[]);
        let mut victim = BusySession::start(&world, "victim", &[]);
        end(&world, &mut victim.launcher);
        wait_until("the exec's end is recorded", || !world.events("exec.end").is_empty());
        let ended = &world.events("exec.end")[0];
        assert_eq!(
            (&ended["reason"], &ended["stopped"]),
            (&json!(reason), &json!(["Proxy", "Child", "PathGuard", "OverlayGuard", "Redactor"]))
        );
        let left = processes_in(&victim.folder);
        assert!(left.iter().all(|(_, command)| command != "sleep 1000 "), "{left:?}");
        victim.launcher.send("wait $!; echo \" $?\"");
        let final_output = victim.launcher.read_line();

        // The next tool call works, and leaks no descriptor.
        let before = world.daemon_fd_count();
        assert_eq!(victim.launcher.eval("bare 'echo again'"), "again");
        wait_until("no descriptor is left", || world.daemon_fd_count() <= before);
        assert_eq!(victim.server.open_connections(), 1);
        bystander.assert_untouched();
        final_output
    });
    final_output.collect()
}

#[test]
fn a_killed_client_ends_only_its_own_tool_call() {
    assert_eq!(
        assert_only_the_tool_call_ends("disconnected", |_, shell| shell.send("kill -KILL $!")),
        [" 137"; 2]
    );
}

#[test]
fn a_panic_in_a_tool_call_ends_only_that_call_and_flushes_its_output() {
    for role in ["Exec", "Redactor"] {
        let final_output = assert_only_the_tool_call_ends("failed", |world, _| {
            _ = world.airlock(&["daemon", "panic", role, "victim"]).run().ok()
        });
        assert_eq!(final_output, [0, 1].map(|_| format!("{} 125", &SECRET[..6])));
    }
}

#[test]
fn killing_the_daemon_kills_every_sandbox() {
    for world in World::each() {
        let sessions = ["first", "second"].map(|name| BusySession::start(&world, name, &[]));
        let daemon = world.daemon_pid();
        let helpers = std::process::Command::new("pgrep").args(["-P", &daemon.to_string()]).run();
        kill(daemon, Signal::KILL);
        for mut session in sessions {
            session.launcher.wait().exits_with(125, "lost the daemon");
            wait_until("the session's processes are gone", || processes_in(&session.folder).is_empty());
            session.assert_gone();
            // The sandbox was killed at once, without SIGTERM, so it had no time to run unsupervised.
            assert_eq!(std::fs::read(session.folder.join("reachable-at-sigterm")).unwrap(), b"");
        }
        wait_until("the helper is gone", || has_exited(helpers.ok().parse().unwrap()));
        world.inside("true").ok();
    }
}

#[test]
fn sessions_survive_the_restart_of_a_daemon_actor_that_panics() {
    for world in World::each() {
        let mut bystander = BusySession::start(&world, "bystander", &[]);
        for (index, role) in ["AuditSink", "Spawner", "PathWatcher"].into_iter().enumerate() {
            world.airlock(&["daemon", "panic", role]).run().ok();
            wait_until("the restart is recorded", || world.events("actor.restart").len() > index);
            assert_eq!(world.events("actor.restart")[index]["role"], role);
            bystander.assert_untouched();
        }
        world.write("bystander/.env", "KEY=value");
        wait_until("a new .env is hidden", || bystander.launcher.eval("cat .env").starts_with(HIDDEN));
        world.airlock(&["daemon", "panic", "ControlListener"]).run();
        wait_until("the restart is recorded", || world.events("actor.restart").len() > 3);
        bystander.assert_untouched();
        world.inside("true").ok();
    }
}

#[test]
fn a_process_that_ignores_sigterm_is_killed_after_five_seconds() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        let start = Instant::now();
        world.inside("trap '' TERM; (setsid sleep 1000 &)").ok();
        assert!(start.elapsed() >= Duration::from_secs(5));
        assert_eq!(processes_in(&world.workspace), []);
    });
}

#[test]
fn a_session_whose_processes_obey_sigterm_ends_without_the_grace_period() {
    let world = World::new(User::Unprivileged);
    // Each session is killed as it starts, while its shell may be forking, so the test repeats.
    for round in 0..5 {
        // The grace period of this session starts first, and must still be running when the other session has ended.
        let folder = format!("ignores-{round}");
        world.outside(&format!("mkdir {folder}")).ok();
        let mut ignoring = world.shell(&["-C", &folder, "--name", &folder]);
        ignoring.send("trap '' TERM; sleep 1000 & trap 'echo got-sigterm' TERM; echo ready; wait; wait");
        assert_eq!(ignoring.read_line(), "ready");
        let _killing = world.airlock(&["session", "kill", &folder]).background();
        assert_eq!(ignoring.read_line(), "got-sigterm");

        world.outside("airlock session kill $(airlock run -d sh -c 'sleep 100; true')").ok();
        assert!(is_sleep_running(&world.workspace.join(folder)));
    }
}

#[test]
fn revoke_can_leave_the_processes_running_without_network_or_tools() {
    for world in World::each() {
        let mut session = BusySession::start(&world, "kept", &[]);
        world.airlock(&["session", "revoke", "kept", "--keep-running"]).run().ok();
        assert_eq!(world.json(&["session", "list"])[0]["state"], "revoked");
        wait_until("the tunnel is closed", || session.server.open_connections() == 0);
        session.launcher.send("wait $!; echo \" $?\"");
        assert!(session.launcher.read_line().ends_with(" 125"));
        assert!(session.launcher.eval("tool true; echo $?").ends_with(" 125"));
        assert!(session.launcher.eval(&format!("curl -s localhost:{}; echo $?", session.server.port)) == "7");
        session.launcher.send("exit 4");
        assert_eq!(session.launcher.wait().status, 4);
        session.assert_gone();
    }
}
