//! `airlock session restart`.

use crate::harness::{HttpServer, RunExt, Tmux, User, World, wait_until};

/// An agent that shows its arguments, and names its conversation when it gets Ctrl+C. A shell cannot trap
/// SIGINT if it has inherited that signal as ignored, as it does when the tests run in the background.
const AGENT: &str = r#"#!/usr/bin/env -S --default-signal=INT sh
trap 'printf "Resume with:\r\nhelper --go c-$AIRLOCK_SESSION\r\n"; exit' INT
echo "started: $*"
while :; do sleep .1; done"#;

fn install_agent(world: &World) {
    world.write(
        "../.airlock/profiles/helper.yaml",
        "keys: {KEY: api.test}\nresume: {flag: --go, replaces: [--go]}",
    );
    let program = world.root.join("bin/helper");
    std::fs::write(&program, AGENT).unwrap();
    std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn a_restart_applies_todays_policy_in_the_same_terminal_and_keeps_the_operators_decisions() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        let network = "network: {domains: [a.test], hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}";
        world.user_policy(network);
        world.outside("echo text >file; echo >~/notes").ok();
        let tmux = Tmux::start(&world);
        tmux.enter("ONLY_HERE=kept airlock run --name s --env ONLY_HERE -- env PS1='in$ ' bash --norc");
        tmux.expect_prompt("in$");
        let id = || world.json(&["ls"])[0]["id"].clone();
        let first = id();
        world.outside("airlock session deny a.test; airlock session allow b.test").ok();
        world.outside("airlock session allow --write ~/notes").exits_with(1, "the restarted session gets it");
        world.write("airlock.yaml", "fs: [");
        world.outside("airlock session restart").exits_with(1, "keeps running");
        assert_eq!(id(), first);

        world.write("airlock.yaml", "fs: [deny:file]");
        tmux.enter("trap exit TERM; echo ready; sleep 99 & wait");
        tmux.expect("ready");
        world.outside("airlock session restart").ok();
        wait_until("the new session runs", || ![first.clone(), serde_json::Value::Null].contains(&id()));
        tmux.expect_prompt("in$");
        let fetch = |host: &str| format!("$(curl -sf {host}:{} || echo refused)", server.port);
        tmux.enter(&format!(
            "echo new >~/notes; echo got $ONLY_HERE $(cat file 2>/dev/null) {} {}",
            fetch("a.test"),
            fetch("b.test")
        ));
        tmux.expect("got kept refused hello");
        assert_eq!(
            (world.read("../notes"), &world.json(&["ls"])[0]["name"]),
            ("new\n".to_owned(), &"s".into())
        );
    }
}

#[test]
fn a_detached_agent_resumes_its_conversation_without_its_first_prompt() {
    let world = World::new(User::Unprivileged);
    install_agent(&world);
    let with_key = |script: &str| world.outside(&format!("export KEY=a-long-key; {script}"));
    let mut id = with_key("airlock run -d --sandbox landlock --accept-gaps helper --model m 'first prompt'")
        .ok()
        .to_owned();
    world.outside("airlock session wait --contains 'started: --model m first prompt' --timeout 20").ok();
    world.outside("airlock session restart").exits_with(1, "KEY: the session was started with this variable");
    for _ in 0..2 {
        let next = with_key(&format!("cd /; airlock session restart {id}")).ok().to_owned();
        world
            .outside(&format!(
                "airlock session wait --contains 'started: --model m --go c-{id}' --timeout 20"
            ))
            .ok();
        let ended = world.outside(&format!("airlock session read {id}")).ok().to_owned();
        assert!(
            ended.ends_with(&format!(
                "\nairlock run --sandbox landlock --accept-gaps helper --model m --go c-{id}"
            )),
            "{ended}"
        );
        id = next;
    }
}

#[test]
fn a_grant_takes_nothing_away_in_the_next_session_and_outweighs_a_flag() {
    for backend in ["namespaces", "landlock"] {
        let world = World::new(User::Unprivileged);
        world.outside("mkdir src; echo text >~/notes; ln -s ~/.aws link").ok();
        let script = "touch src/file && echo \"wrote [$(cat ~/notes 2>/dev/null)]\"; exec cat";
        let start =
            ["run", "-d", "--sandbox", backend, "--accept-gaps", "--deny", "~/notes", "sh", "-c", script];
        world.airlock(&start).run().ok();
        world.outside("airlock session wait --contains 'wrote []' --timeout 20").ok();
        world.outside("airlock session allow --read link").exits_with(1, "symlink");
        world.outside("airlock session allow --read absent").exits_with(1, "does not exist");
        world.outside("airlock session allow --read src; airlock session allow --read ~/notes || true").ok();
        world
            .outside("airlock session restart; airlock session wait --contains 'wrote [text]' --timeout 20")
            .ok();
    }
}

#[test]
fn a_session_keeps_running_if_its_successor_could_not_start() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir private").ok();
    let mut shell = world.shell(&["--deny", "private"]);
    world.user_policy("secrets: {A: {env: LATER}}");
    world.outside("LATER=a-long-value airlock session restart").exits_with(1, "`airlock run` does not have");
    world.user_policy("");
    world.outside("airlock session allow --read private; mv private old; ln -s ~/.aws private").ok();
    world.outside("airlock session restart").exits_with(1, "keeps running");
    assert_eq!(shell.eval("echo alive"), "alive");
}
