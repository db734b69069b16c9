//! `airlock session reload` applies a changed policy to a running session.

use crate::harness::{HttpServer, NOT_FOUND, RunExt, SECRET, User, World, wait_until};
use crate::network::{LOOPBACK_HOSTS, fetch};

#[test]
fn reload_applies_network_changes_to_open_connections() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        world.user_policy(LOOPBACK_HOSTS);
        world.trusted_policy("network: a.test");
        let mut shell = world.shell(&["--name", "s"]);
        let hold = format!(
            "curl -sp telnet://a.test:{} --proxy $HTTP_PROXY </dev/null >/dev/null 2>&1 &",
            server.port
        );
        shell.send(&hold);
        wait_until("the tunnel is open", || server.open_connections() == 1);
        world.trusted_policy("network: b.test");
        let outcome = world.outside("cd /; airlock session reload s");
        assert!(outcome.ok().starts_with("reloaded ") && outcome.stderr.is_empty(), "{outcome:?}");
        wait_until("the tunnel is closed", || server.open_connections() == 0);
        assert_eq!(
            [fetch(&mut shell, "a.test", &server), fetch(&mut shell, "b.test", &server)],
            ["refused", "hello"]
        );
        world.outside("airlock session allow s a.test").ok();
        world.trusted_policy("network: {domains: []}");
        world.outside("airlock session reload s").ok();
        assert_eq!(
            [fetch(&mut shell, "a.test", &server), fetch(&mut shell, "b.test", &server)],
            ["hello", "refused"]
        );
    }
}

#[test]
fn reload_changes_secrets_and_tools_and_still_redacts_old_values() {
    let world = World::new(User::Unprivileged);
    let tool = |name: &str, secret: &str| {
        format!("  {name}: {{command: [sh, -c], env: {{T: {{secret: {secret}}}}}}}\n")
    };
    let policy = world.policy(&format!(
        "secrets: {{A: {{env: TOKEN}}, B: {{env: TOKEN}}}}\ntools:\n{}{}",
        tool("kept", "A"),
        tool("old", "A")
    ));
    let mut shell = world.shell(&["--name", "s", "--policy", &policy]);
    world.policy(&format!(
        "secrets: {{A: {{env: TOKEN}}, C: {{env: NEW}}}}\ntools:\n{}{}",
        tool("kept", "A"),
        tool("new", "C")
    ));
    world.outside("airlock session reload s").exits_with(1, "$NEW, which is empty");
    assert_eq!(shell.eval("old 'echo ${#T}'"), SECRET.len().to_string());
    world
        .outside("TOKEN=another-value NEW=123456789 airlock session reload s")
        .exits_with(0, "the name new on PATH");
    assert_eq!(
        shell.eval("airlock exec new 'echo $T ${#T}'; kept 'echo ${#T}'; airlock tools list"),
        format!("[REDACTED:C] 9 {} kept new", SECRET.len())
    );
    assert!(shell.eval("old true").contains("no such tool"));
    world.policy("tools: {kept: {command: [sh, -c]}}");
    world.outside("airlock session reload s").ok();
    assert_eq!(shell.eval("kept 'echo 123456789 $T'"), "[REDACTED:C]");
}

#[test]
fn a_failed_reload_keeps_the_old_policy() {
    let world = World::new(User::Unprivileged);
    let server = HttpServer::replying("hello");
    world.user_policy(LOOPBACK_HOSTS);
    world.outside("echo true >script; chmod +x script").ok();
    let policy = world.policy("network: a.test");
    let mut shell = world.shell(&["--name", "s", "--policy", &policy]);
    for (broken, problem) in [
        ("network: [b.test\n", "not YAML"),
        ("network: b.test\nfs: [deyn:x]", "policy.yaml:2: unknown rule"),
        ("network: b.test\ntools: {t: {command: [./script]}}", "which the sandbox can change"),
    ] {
        world.policy(broken);
        let outcome = world.outside("airlock session reload s");
        outcome.exits_with(1, problem);
        outcome.exits_with(1, "keeps its old policy");
        assert_eq!(
            [fetch(&mut shell, "a.test", &server), fetch(&mut shell, "b.test", &server)],
            ["hello", "refused"]
        );
    }
    world.policy("fs: [ro:~/.aws, deny:new]\nenv: TOKEN\nnetwork: {domains: b.test}");
    let outcome = world.outside("airlock session reload s");
    for change in ["the change to fs", "the change to env"] {
        outcome.exits_with(0, &format!("session restart`): {change}"));
    }
    assert!(shell.eval("cat ~/.aws/credentials").contains(NOT_FOUND));
    assert_eq!(fetch(&mut shell, "b.test", &server), "hello");
}

#[test]
fn a_policy_is_not_saved_through_a_symlink_or_reloaded_from_a_stream() {
    let world = World::new(User::Unprivileged);
    world.user_policy("fs: [deny:x]");
    let _shell = world.shell(&["--name", "linked"]);
    world.outside("ln -s ~/.airlock/airlock.yaml airlock.yaml").ok();
    world.outside("airlock session allow linked a.test --save").exits_with(1, "is a symlink");
    assert_eq!(world.read("../.airlock/airlock.yaml"), "fs: [deny:x]");
    let script =
        r#"exec airlock run --name piped --policy /dev/fd/3 sh -c 'echo up; cat' 3<~/.airlock/airlock.yaml"#;
    let mut piped = world.command("sh").args(["-c", script]).background();
    assert_eq!(piped.read_line(), "up");
    world.outside("airlock session reload piped 3<~/.airlock/audit.log").exits_with(1, "came from a stream");
}
