//! `airlock wing`, and the files of the access policy.

use rustix::process::Signal;
use serde_json::json;

use super::{set_clients, start_wing};
use crate::daemon::wait_for_idle_exit_of_another_daemon;
use crate::harness::{McpClient, RunExt, User, World, kill, wait_until, yaml_examples};

/// A file's name, invalid content for it, and the expected error.
#[rustfmt::skip]
const INVALID_FILES: [(&str, &str, &str); 10] = [
    ("wing.yaml", "pahts: [~/x]", "wing.yaml:1: unknown key"),
    ("wing.yaml", "paths: [relative]", "not an absolute path"),
    ("wing.yaml", "allow_unsandboxed: perhaps", "unknown value"),
    ("wing.yaml", "version: 2", "upgrade Airlock"),
    ("clients.yaml", "clients:\n  c: {grants: [terminal.reed]}", "clients.yaml:2: unknown grant"),
    ("clients.yaml", "clients: {c: {grant: []}}", "unknown key"),
    ("clients.yaml", "clients: {c: {bounds: {max_sessions: -1}}}", "from 0 to 1000"),
    ("clients.yaml", "clients: {c: {bounds: {max_spawns_per_hour: 10001}}}", "from 0 to 10000"),
    ("clients.yaml", "clients: {c: , c: }", "given twice"),
    ("local-owner.yaml", "version: 1", "id is missing"),
];

#[test]
fn concurrent_wing_starts_create_one_owner_and_one_persistent_daemon() {
    for world in World::each() {
        world.outside("airlock wing status").exits_with(1, "airlock wing start");
        // The wing takes over a daemon that was started on demand, and would otherwise exit when idle.
        let mut shell = world.airlock(&["run", "sh"]).env("AIRLOCK_IDLE_EXIT", "0.2").background();
        assert_eq!(shell.eval("echo ready"), "ready");
        let mut starts = [(); 8].map(|()| world.airlock(&["wing", "start", "--local-only"]).background());
        for start in &mut starts {
            start.finish().ok();
        }
        shell.finish().ok();
        let status = world.json(&["wing", "status"]);
        assert_eq!(
            world.read("../.airlock/local-owner.yaml"),
            format!("version: 1\nid: {}\n", status["owner"].as_str().unwrap())
        );
        assert_eq!(world.outside("stat -c %a ~/.airlock/local-owner.yaml").ok(), "600");
        let listeners = std::process::Command::new("ss").arg("-Hlpn").run();
        let daemon_sockets: Vec<&str> =
            listeners.ok().lines().filter(|line| line.contains(&format!("pid={},", status["pid"]))).collect();
        assert!(matches!(daemon_sockets[..], [line] if line.contains("control.sock")), "{daemon_sockets:?}");
        wait_for_idle_exit_of_another_daemon("0.3");
        assert_eq!(
            world.outside("airlock wing status").ok().split(',').next().unwrap(),
            format!("pid {}", status["pid"])
        );
        world.outside("airlock run -d cat; airlock wing stop").exits_with(1, "--force");
        world.outside("airlock wing stop --force; airlock wing start").ok();
        assert_eq!(world.json(&["wing", "status"])["owner"], status["owner"]);
    }
}

#[test]
fn an_invalid_access_file_fails_the_start_and_is_ignored_on_sighup() {
    let world = start_wing(User::Unprivileged, "clients: {c: {grants: [terminal.read]}}");
    let mut client = McpClient::connect(&world, &["--client", "c"]);
    let stopped_wing = World::new(User::Unprivileged);
    for (index, (file, text, problem)) in INVALID_FILES.into_iter().enumerate() {
        stopped_wing.write(&format!("../.airlock/{file}"), text);
        for start in ["wing start --local-only", "daemon start", "daemon start --foreground"] {
            stopped_wing.outside(&format!("airlock {start}")).exits_with(1, problem);
        }
        stopped_wing
            .outside(&format!("rm ~/.airlock/{file}; airlock daemon status"))
            .exits_with(1, "no daemon");

        world.outside(&format!("cd ~/.airlock; touch {file}; mv {file} saved")).ok();
        world.write(&format!("../.airlock/{file}"), text);
        kill(world.daemon_pid(), Signal::HUP);
        wait_until("the error is logged", || world.events("access.error").len() == index + 1);
        assert!(world.events("access.error")[index]["error"].as_str().unwrap().contains(problem));
        client.call("terminal_list", json!({}));
        client.call_fails_with("terminal_start", json!({"command": ["true"]}), "lacks the grant");
        world.outside(&format!("mv ~/.airlock/saved ~/.airlock/{file}")).ok();
    }
    world.write("../.airlock/clients.yaml", "clients: {c: {grants: [terminal.start]}}");
    kill(world.daemon_pid(), Signal::HUP);
    wait_until("the daemon has reloaded", || world.events("access.reload").len() == 2);
    client.call("terminal_start", json!({"command": ["true"]}));
    client.call_fails_with("terminal_list", json!({}), "lacks the grant");
}

#[test]
fn an_invalid_access_file_disables_mcp_but_not_the_command_line() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/.airlock; ln -s absent ~/.airlock/clients.yaml; airlock run true").ok();
    let mut client = McpClient::connect(&world, &[]);
    client.call_fails_with("terminal_list", json!({}), "clients.yaml");
    world.outside("airlock wing status").exits_with(1, "clients.yaml");
    set_clients(&world, "");
    client.call("terminal_list", json!({}));
}

#[test]
fn an_unlisted_client_is_refused_and_so_is_an_unnamed_one_if_names_are_required() {
    let world = start_wing(User::Unprivileged, "clients: {c: {grants: capabilities.read}, bare: }");
    let [mut unnamed, mut listed, mut other, mut without_grants] =
        [&[][..], &["--client", "c"], &["--client", "x"], &["--client", "bare"]]
            .map(|flags| McpClient::connect(&world, flags));
    assert_eq!(unnamed.call("airlock_capabilities", json!({}))["principal"], "local");
    other.call_fails_with("airlock_capabilities", json!({}), "has no client x");
    without_grants.call_fails_with("airlock_capabilities", json!({}), "lacks the grant");
    let owner = world.json(&["wing", "status"])["owner"].clone();
    set_clients(
        &world,
        &format!("require_client: true\nclients: {{c: {{grants: capabilities.read, owner: {owner}}}}}"),
    );
    unnamed.call_fails_with("airlock_capabilities", json!({}), "--client NAME");
    assert_eq!(unnamed.list_tools()["tools"], json!([]));
    let capabilities = listed.call("airlock_capabilities", json!({}));
    assert_eq!(
        json!([capabilities["owner"], capabilities["tools"], capabilities["bounds"]["max_sessions"]]),
        json!(["local", ["airlock_capabilities"], 8])
    );
    world.outside("airlock mcp stdio --client local").exits_with(2, "choose another name");
}

#[test]
fn config_set_writes_all_or_nothing() {
    let world = World::new(User::Unprivileged);
    world.write("../.airlock/wing.yaml", "# mine\nallow_unsandboxed: false\n");
    world.outside("airlock wing config set allow_unsandboxed=true pahts=/x").exits_with(1, "did you mean");
    world.outside("airlock wing config set paths").exits_with(2, "write it like");
    world.outside("airlock wing config set 'paths=~/a,/b'").ok();
    assert_eq!(
        world.read("../.airlock/wing.yaml"),
        "# mine\nallow_unsandboxed: false\npaths: [\"~/a\",\"/b\"]\n"
    );
    for example in yaml_examples("docs/mcp.md") {
        // The first line is a comment with the file's path.
        world.write(&example.lines().next().unwrap().replace("# ~", ".."), &example);
    }
    world.outside("airlock wing start --local-only").ok();
    assert_eq!(world.json(&["wing", "status"])["require_client"], true);
}
