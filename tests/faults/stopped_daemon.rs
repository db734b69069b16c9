//! The daemon's process is stopped by SIGSTOP.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{McpClient, RunExt, Tmux, User, World, accept_unix, kill, processes_in, wait_until};

/// Sends SIGCONT to the daemon when dropped.
struct StoppedDaemon(u32);

impl StoppedDaemon {
    fn daemon_of(world: &World) -> Self {
        let pid = world.daemon_pid();
        kill(pid, Signal::STOP);
        Self(pid)
    }

    fn message(&self) -> String {
        format!(
            "(pid {0}) is suspended, for example by SIGSTOP, and does not respond; `kill -CONT {0}`",
            self.0
        )
    }
}

impl Drop for StoppedDaemon {
    fn drop(&mut self) {
        kill(self.0, Signal::CONT);
    }
}

#[test]
fn every_command_reports_a_stopped_daemon() {
    let commands = [
        "run touch ran",
        "run -d touch ran",
        "attach kept",
        "session list",
        "session revoke --all",
        "session kill kept",
        "session read kept",
        "session deny kept a.test",
        "daemon status",
        "daemon start",
        "daemon stop --force",
        "daemon restart --force",
        "wing reload",
    ];
    for world in World::each() {
        world.outside("airlock run -d --name kept sleep 1000").ok();
        let mut waiting = world.airlock(&["session", "wait", "kept"]).background();
        let stopped = StoppedDaemon::daemon_of(&world);
        let clients = commands.map(|line| world.airlock(&Vec::from_iter(line.split(' '))).background());
        for (line, mut client) in commands.into_iter().zip(clients) {
            client.wait().exits_with(if line.starts_with("run ") { 125 } else { 1 }, &stopped.message());
        }
        waiting.wait().exits_with(1, &stopped.message());
        drop(stopped);
        assert_eq!(world.json(&["session", "list"])[0]["state"], "running");
        assert!(!world.workspace.join("ran").exists());
    }
}

#[test]
fn a_launcher_exits_on_a_signal_that_a_stopped_daemon_cannot_forward() {
    for world in World::each() {
        let mut launchers = [Signal::TERM, Signal::INT, Signal::HUP].map(|signal| {
            let script = "trap 'echo caught' TERM INT HUP; echo ready; while :; do sleep 0.1 || :; done";
            // A test run that was started in the background ignores some of these signals, which commands inherit.
            let launch = ["--default-signal", "airlock", "run", "--", "sh", "-ec", script];
            let mut launcher = world.command("env").args(launch).background();
            assert_eq!(launcher.read_line(), "ready");
            (signal, launcher)
        });
        // A running daemon forwards each signal, and the command continues.
        for (signal, launcher) in &mut launchers {
            launcher.signal(*signal);
            assert_eq!(launcher.read_line(), "caught");
        }
        let stopped = StoppedDaemon::daemon_of(&world);
        for (signal, launcher) in &launchers {
            launcher.signal(*signal);
        }
        let message = stopped.message();
        // The commands hold their launchers' output open, so the output can be read only after the sessions end.
        wait_until("the launchers have exited", || {
            processes_in(&world.workspace).iter().all(|(_, command)| !command.contains("airlock run"))
        });
        drop(stopped);
        for (signal, mut launcher) in launchers {
            launcher.wait().exits_with(128 + signal.as_raw(), &message);
        }
        wait_until("their sessions have ended", || world.daemon_status()["sessions"] == 0);
    }
}

#[test]
fn input_typed_while_the_daemon_is_stopped_is_reported_and_not_lost() {
    let world = World::new(User::Unprivileged);
    let tmux = Tmux::start(&world);
    // With --keep, the daemon reads the terminal itself.
    for flag in ["", "--keep"] {
        tmux.enter(&format!("clear; airlock run {flag} sh -c 'echo ready{flag}; read word; echo got-$word'"));
        tmux.expect(&format!("ready{flag}"));
        let stopped = StoppedDaemon::daemon_of(&world);
        tmux.enter("hello");
        wait_until("the screen names the daemon", || tmux.screen().contains(&stopped.message()));
        drop(stopped);
        tmux.expect("got-hello");
        tmux.expect_prompt("host$");
    }
}

#[test]
fn an_mcp_call_reports_a_stopped_daemon() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock wing start --local-only").ok();
    let mut client = McpClient::connect(&world, &[]);
    client.call("terminal_start", json!({"command": ["sleep", "1000"], "name": "t"}));
    client.send_call("terminal_wait", json!({"session": "t"}));
    wait_until("the call has started", || world.read("../.airlock/mcp-audit.log").contains("terminal_wait"));
    let stopped = StoppedDaemon::daemon_of(&world);
    assert!(client.read_response().unwrap_err().contains(&stopped.message()));
    client.call_fails_with("terminal_list", json!({}), &stopped.message());
    drop(stopped);
    client.call("terminal_list", json!({}));
}

#[test]
fn a_client_keeps_waiting_for_a_daemon_that_is_only_slow() {
    let world = World::new(User::Root);
    let other_world = World::new(User::Root);
    std::fs::create_dir(&world.state).unwrap();
    let path = world.state.join("control.sock");
    // This test acts as the daemon. It does not respond, but its process is not stopped.
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let mut client = world.airlock(&["daemon", "status"]).background();
    let connection = accept_unix(&listener);
    airlock_base::framing::receive::<serde_json::Value>(&connection).unwrap();

    // Two later clients detect a stopped daemon in turn. The first client has had time for the same check by then.
    other_world.outside("airlock daemon start").ok();
    let stopped = StoppedDaemon::daemon_of(&other_world);
    for _ in 0..2 {
        other_world.outside("airlock daemon status").exits_with(1, &stopped.message());
    }
    let welcome = json!({"protocol": 0, "version": "0.0.1", "sessions": 2, "retiring": false});
    airlock_base::framing::send(&connection, &welcome, &[]).unwrap();
    client.wait().exits_with(1, "version 0.0.1");
    std::fs::remove_file(path).unwrap();
}
