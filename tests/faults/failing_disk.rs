//! Sessions can be revoked and stopped while the disk with the audit log is full or hangs.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    HangingMount, HttpServer, McpClient, RunExt, SHELL_TOOLS, User, World, is_sleep_running, isolated,
    wait_until,
};

/// Starts a detached session in the folder `name`. Returns a function that checks whether its command still runs.
fn start(world: &World, name: &str) -> impl Fn() -> bool + use<> {
    world.outside(&format!("mkdir {name}; airlock run -d -C {name} --name {name} sleep 1000")).ok();
    let folder = world.workspace.join(name);
    wait_until("the session's command runs", || is_sleep_running(&folder));
    move || is_sleep_running(&folder)
}

fn hang_audit_log(world: &World) -> HangingMount {
    let mut mount = HangingMount::over(&world.state.join("audit.log"), world);
    mount.hang();
    mount
}

/// Waits for the delayed records of a revocation and of the session's end. No new event is needed to flush them.
fn wait_for_late_records(world: &World) {
    wait_until("the end is recorded", || !world.events("session.end").is_empty());
    let records = world.events("session.");
    let last: Vec<Value> =
        records.iter().rev().take(2).map(|record| json!([record["event"], record["reason"]])).collect();
    assert_eq!(last, [json!(["session.end", "revoked"]), json!(["session.revoke", null])]);
    world.outside("airlock audit verify").ok();
}

#[test]
fn revoke_ends_a_session_on_a_full_disk_and_is_recorded_later() {
    isolated("", || {
        for world in World::each() {
            let mount = r#"mount -t tmpfs -o "size=128k,mode=700,uid=$1" none "$0""#;
            world.outside("mkdir ~/.airlock").ok();
            Command::new("sh")
                .args(["-ec", mount])
                .arg(&world.state)
                .arg(world.user.id().to_string())
                .run()
                .ok();
            let victim_runs = start(&world, "victim");
            let bystander_runs = start(&world, "bystander");
            world.outside("cat /dev/zero >~/.airlock/filler").exits_with(1, "No space left");
            // These records are shorter than a revocation's, and use up the log's last page.
            wait_until("the log is full", || {
                world.outside("airlock session allow victim a.b").stderr.contains("No space left")
            });
            world.outside("airlock session deny bystander a.b").exits_with(1, "the denial is in effect");

            world.outside("airlock session revoke victim").ok();
            assert!(!victim_runs() && bystander_runs());
            assert_eq!(world.events("session.revoke").len(), 0);
            world.outside("rm ~/.airlock/filler").ok();
            wait_for_late_records(&world);
            assert_eq!(world.events("session.deny").len(), 1);
            world.outside("airlock daemon stop --force").ok();
            Command::new("umount").arg("--lazy").arg(&world.state).run().ok();
        }
    });
}

#[test]
fn revoke_ends_a_session_while_the_log_hangs_and_is_recorded_later() {
    isolated("", || {
        User::both_in_parallel(|user| {
            let world = World::new(user);
            let victim_runs = start(&world, "victim");
            let bystander_runs = start(&world, "bystander");
            let mut mount = hang_audit_log(&world);
            world.airlock(&["session", "revoke", "victim"]).background().wait().ok();
            mount.wait_for_request();
            assert!(!victim_runs() && bystander_runs());
            assert_eq!(world.json(&["session", "list"]).as_array().unwrap().len(), 1);
            mount.unmount();
            wait_for_late_records(&world);
        });
    });
}

#[test]
fn closed_ports_are_reported_at_a_sessions_end_while_the_log_hangs() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let servers = [HttpServer::replying("hello"), HttpServer::replying("hello")];
        let mut shell = world.shell(&[]);
        let mount = hang_audit_log(&world);
        let [first, second] = servers.each_ref().map(|server| &server.port);
        shell.send(&format!("curl -s 127.0.0.1:{first} 127.0.0.1:{second}; exit 0"));
        let outcome = shell.wait();
        for port in [first, second] {
            outcome.exits_with(0, &format!("localhost:{port}"));
        }
        mount.unmount();
        wait_until("the end is recorded", || !world.events("session.end").is_empty());
        assert!(!world.read("../.airlock/daemon.log").contains("did not stop in time"));
    });
}

#[test]
fn revoke_completes_even_if_its_caller_is_killed() {
    isolated("", || {
        for world in World::each() {
            let server = HttpServer::replying("hello");
            let victim_runs = start(&world, "victim");
            world.user_policy(SHELL_TOOLS);
            let mut kept = world.shell(&["--name", "kept", "--local-port", &server.port]);
            let probe_access =
                format!("curl -s localhost:{} || echo curl-$?; tool true 2>&-; echo \" $?\"", server.port);
            assert_eq!(kept.eval(&probe_access), "hello 0");

            let mut mount = hang_audit_log(&world);
            let callers = [&["victim"][..], &["kept", "--keep-running"]]
                .map(|arguments| world.airlock(&["session", "revoke"]).args(arguments).background());
            mount.wait_for_request();
            let is_running = |session: &Value| session["state"] == "running";
            wait_until("both revocations have begun", || {
                !world.json(&["session", "list"]).as_array().unwrap().iter().any(is_running)
            });
            drop(callers);
            wait_until("the victim has ended", || !victim_runs());
            wait_until("the kept session has lost its network and its tools", || {
                kept.eval(&probe_access) == "curl-7 125"
            });
            mount.unmount();
            wait_until("both revocations are recorded", || world.events("session.revoke").len() == 2);
        }
    });
}

#[test]
fn while_the_log_hangs_sessions_can_be_stopped_and_none_starts() {
    isolated("", || {
        User::both_in_parallel(|user| {
            let world = World::new(user);
            let first_runs = start(&world, "first");
            let second_runs = start(&world, "second");
            world.inside("true").ok();
            let mount = hang_audit_log(&world);
            world.inside("touch ran").exits_with(125, "its disk does not respond; check the file system");
            assert!(!world.workspace.join("ran").exists());

            world.airlock(&["session", "kill", "first"]).background().wait().ok();
            assert!(!first_runs() && second_runs());
            let mut stop = world.airlock(&["daemon", "stop", "--force"]).background();
            wait_until("the last session has ended", || !second_runs());
            mount.unmount();
            stop.wait().ok();
            world.outside("airlock daemon start; airlock audit verify").ok();
            assert_eq!(world.events("session.start").len(), world.events("session.end").len());
        });
    });
}

#[test]
fn an_mcp_client_can_stop_its_session_while_the_mcp_log_cannot_be_written() {
    for world in World::each() {
        world.outside("airlock wing start --local-only").ok();
        let mut client = McpClient::connect(&world, &[]);
        client.call("terminal_start", json!({"command": ["sleep", "1000"], "name": "t"}));
        wait_until("the session's command runs", || is_sleep_running(&world.workspace));
        world.outside("cd ~/.airlock; rm mcp-audit.log; mkdir mcp-audit.log").ok();
        client.call_fails_with("terminal_read", json!({"session": "t"}), "cannot write the audit log");
        client.call("terminal_stop", json!({"session": "t"}));
        assert!(!is_sleep_running(&world.workspace));
        world.outside("rmdir ~/.airlock/mcp-audit.log").ok();
        wait_until("the call is recorded", || {
            world.outside("grep terminal_stop ~/.airlock/mcp-audit.log").status == 0
        });
    }
}

#[test]
fn a_recording_that_hangs_blocks_only_its_own_session() {
    isolated("", || {
        for world in World::each() {
            let policy = world.policy("audit: true");
            let recorded =
                || world.airlock(&["run", "-d", "--policy", &policy, "sleep", "1000"]).background();
            world.airlock(&["session", "kill", recorded().wait().ok()]).run().ok();
            let mut mount = HangingMount::over(&world.state.join("recordings"), &world);
            mount.hang();
            let mut launcher = recorded();
            mount.wait_for_request();
            world.sandbox(&[], "true").background().wait().ok();
            wait_until("its command runs", || is_sleep_running(&world.workspace));
            launcher.signal(Signal::TERM);
            assert_eq!(launcher.wait().status, 128 + Signal::TERM.as_raw());
            assert!(!is_sleep_running(&world.workspace));
            mount.unmount();
        }
    });
}
