//! The daemon's process is stopped by SIGSTOP.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{McpClient, RunExt, Tmux, User, World, accept_unix, kill, processes_in, wait_until};

/// Continues the daemon when it is dropped.
struct Stopped(u32);

impl Stopped {
    fn daemon_of(world: &World) -> Self {
        let pid = world.daemon_pid();
        kill(pid, Signal::STOP);
        let status = format!("/proc/{pid}/status");
        wait_until("it has stopped", || std::fs::read_to_string(&status).unwrap().contains("T (stopped)"));
        Self(pid)
    }

    fn message(&self) -> String {
        format!("(pid {0}) is stopped, as by SIGSTOP, and answers nothing; `kill -CONT {0}`", self.0)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        kill(self.0, Signal::CONT);
    }
}

#[test]
fn every_command_names_a_stopped_daemon_and_changes_nothing() {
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
        let stopped = Stopped::daemon_of(&world);
        let clients = commands.map(|line| world.airlock(&Vec::from_iter(line.split(' '))).background());
        for (line, mut client) in commands.into_iter().zip(clients) {
            let outcome = client.wait();
            assert!(
                outcome.status != 0 && outcome.stderr.contains(&stopped.message()),
                "{line}: {outcome:?}"
            );
        }
        assert!(waiting.wait().stderr.contains(&stopped.message()));
        drop(stopped);
        assert_eq!(world.json(&["session", "list"])[0]["state"], "running");
        assert!(!world.workspace.join("ran").exists());
    }
}

#[test]
fn a_launcher_ends_on_a_signal_that_a_stopped_daemon_cannot_pass_on() {
    for world in World::each() {
        let mut launchers = [Signal::TERM, Signal::INT, Signal::HUP].map(|signal| {
            let script = "trap 'echo caught' TERM INT HUP; echo ready; while :; do sleep 0.1 || :; done";
            // Tests that were started in the background ignore some of these, and a command inherits that.
            let launch = ["--default-signal", "airlock", "run", "--", "sh", "-ec", script];
            let mut launcher = world.command("env").args(launch).background();
            assert_eq!(launcher.read_line(), "ready");
            (signal, launcher)
        });
        // A daemon that runs passes each on, and the command may go on.
        for (signal, launcher) in &mut launchers {
            launcher.signal(*signal);
            assert_eq!(launcher.read_line(), "caught");
        }
        let stopped = Stopped::daemon_of(&world);
        launchers.iter().for_each(|(signal, launcher)| launcher.signal(*signal));
        let message = stopped.message();
        // The commands hold their launchers' output open, so that is read once they have ended.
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
fn typing_into_a_session_names_a_stopped_daemon_and_loses_nothing() {
    let world = World::new(User::Unprivileged);
    let tmux = Tmux::start(&world);
    // With --keep, the daemon reads the terminal itself.
    for flag in ["", "--keep"] {
        tmux.enter(&format!("clear; airlock run {flag} sh -c 'echo ready{flag}; read word; echo got-$word'"));
        tmux.expect(&format!("ready{flag}"));
        let stopped = Stopped::daemon_of(&world);
        tmux.enter("hello");
        wait_until("the screen names the daemon", || tmux.screen().contains(&stopped.message()));
        drop(stopped);
        tmux.expect("got-hello");
        tmux.expect_prompt("host$");
    }
}

#[test]
fn an_mcp_call_names_a_stopped_daemon() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock wing start --local-only").ok();
    let mut client = McpClient::connect(&world, &[]);
    client.call("terminal_start", json!({"command": ["sleep", "1000"], "name": "t"}));
    client.send_call("terminal_wait", json!({"session": "t"}));
    wait_until("the call is under way", || world.read("../.airlock/mcp-audit.log").contains("terminal_wait"));
    let stopped = Stopped::daemon_of(&world);
    assert!(client.read_response().unwrap_err().contains(&stopped.message()));
    client.call_fails_with("terminal_list", json!({}), &stopped.message());
    drop(stopped);
    client.call("terminal_list", json!({}));
}

#[test]
fn a_daemon_that_is_only_slow_is_waited_for() {
    let (world, clock) = (World::new(User::Root), World::new(User::Root));
    std::fs::create_dir(&world.state).unwrap();
    let path = world.state.join("control.sock");
    // This test plays the daemon, and its process is not stopped.
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let mut client = world.airlock(&["daemon", "status"]).background();
    let connection = accept_unix(&listener);
    airlock_sandbox::wire::receive::<serde_json::Value>(&connection).unwrap();

    // Two clients of a daemon that is stopped tell when this one would have given up.
    clock.outside("airlock daemon start").ok();
    let stopped = Stopped::daemon_of(&clock);
    (0..2).for_each(|_| clock.outside("airlock daemon status").exits_with(1, &stopped.message()));
    let welcome = json!({"protocol": 0, "version": "0.0.1", "sessions": 2, "retiring": false});
    airlock_sandbox::wire::send(&connection, &welcome, &[]).unwrap();
    client.wait().exits_with(1, "version 0.0.1");
    std::fs::remove_file(path).unwrap();
}
