//! `airlock exec`: tools that hold secrets, called by an agent that never does.

use serde_json::json;

use crate::harness::{
    CANARY, HttpServer, NOT_FOUND, Outcome, READ_ONLY, RunExt, SECRET, SHELL_TOOLS, User, World, processes_in,
};

fn with_tools(world: &World, more_policy: &str, script: &str) -> Outcome {
    world.sandbox(&["--policy", &world.policy(&format!("{SHELL_TOOLS}{more_policy}"))], script).run()
}

#[test]
fn a_tool_gets_its_secret_and_the_agent_sees_it_redacted() {
    for world in World::each() {
        let length = SECRET.len();
        let outcome = with_tools(&world, "", "airlock exec tool 'echo ${#T} $T; printf %s $T >&2; exit 3'");
        assert_eq!(
            (outcome.status, outcome.stdout, outcome.stderr.as_str()),
            (3, format!("{length} [REDACTED:TOKEN]\n"), "[REDACTED:TOKEN]")
        );
        // The tool prints a line and the start of the secret. It prints the rest of the secret only after the redactor
        // has forwarded that line.
        let split = r#"mkfifo /tmp/in
            tool 'printf "start\n%s" ${T%??????}; read go; printf %s ${T#???????????}' <>/tmp/in |
                { read start; echo >/tmp/in; cat; }"#;
        assert_eq!(with_tools(&world, "", split).ok(), "[REDACTED:TOKEN]");
        assert_eq!(with_tools(&world, "", "bare 'echo \"[$T$TOKEN]\"'").ok(), "[]");
        let start = &world.events("exec.start")[0];
        assert_eq!((&start["tool"], &start["secrets"]), (&json!("tool"), &json!(["TOKEN"])));
        assert_eq!(world.events("exec.end")[0]["status"], 3);
    }
}

#[test]
fn a_tools_secret_is_visible_neither_to_the_agent_nor_in_a_log() {
    for world in World::each() {
        let search =
            "mkfifo /tmp/up; tool 'echo $T >/tmp/mine; echo up; sleep 100' >/tmp/up & read up </tmp/up
            env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /tmp/mine || :";
        let output = with_tools(&world, "env: '*'", search);
        assert!(output.ok().contains("AIRLOCK_SESSION=") && !output.stdout.contains(SECRET), "{output:?}");
        let copied = world
            .sandbox(&["--env", "*", "--policy", &world.policy(SHELL_TOOLS)], "env")
            .env("COPY", format!("Bearer {SECRET}"))
            .run();
        assert!(!copied.ok().contains(SECRET));
        assert!(world.sandbox(&["--env", "*"], "env").run().ok().contains(SECRET));

        with_tools(&world, "", &format!("tool 'true {SECRET}'")).ok();
        world.outside("grep -r REDACTED:TOKEN ~/.airlock").ok();
        world.outside("grep -r \"$TOKEN\" ~").finds_nothing();
    }
}

#[test]
fn input_reaches_the_tool_and_other_output_passes_unchanged() {
    for world in World::each() {
        world.write("wait.py", include_str!("../fixtures/wait_for_full_pipe.py"));
        let script = "head -c 3000000 /dev/urandom >blob; tool cat <blob | cmp - blob
            tool 'cat blob' | (python3 -S wait.py; cmp - blob)
            tool 'head -c 100000 blob' | (python3 -S wait.py; wc -c)
            tool 'for n in 1 2 3; do echo $n; echo e$n >&2; done' 2>&1 | xargs; tool yes | head -1";
        let outcome = with_tools(&world, "", script);
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("100000\n1 e1 2 e2 3 e3\ny", ""));
    }
}

#[test]
fn a_prompt_without_a_newline_appears_at_once() {
    let world = World::new(User::Unprivileged);
    let script = "mkfifo /tmp/in; tool 'printf Name:; read name; echo $name' </tmp/in | (exec 3>/tmp/in; \
        head -c 5; echo Ada >&3; cat)";
    assert_eq!(
        world.sandbox(&["--timeout", "60", "--policy", &world.policy(SHELL_TOOLS)], script).run().ok(),
        "Name:Ada"
    );
}

#[test]
fn a_tool_has_a_sandbox_of_its_own() {
    for world in World::each() {
        let server = HttpServer::replying("hello");
        let more = format!(
            "  able: {{command: [sh, -c], fs: [rw:./], network: {{local_ports: [{}]}}}}\n",
            server.port
        );
        let run = |script: &str| with_tools(&world, &more, script);
        let fetch = format!("curl -sS http://localhost:{}", server.port);
        for (script, cause) in [("touch new", READ_ONLY), (&fetch, "Failed to connect")] {
            run(&format!("tool '{script}'")).fails_with(cause);
            run(&format!("able '{script}'")).ok();
        }
        assert_eq!(world.events("net.allow")[0]["tool"], "able");
        world.write(".env", CANARY);
        run("tool 'cat .env'").shows_copy();
        run("mkdir ~/.cache; echo planted >~/.cache/plugin").ok();
        for file in ["~/.netrc", "~/.cache/plugin"] {
            run(&format!("tool 'cat {file}'")).fails_with(NOT_FOUND);
        }
        run("tool 'airlock exec bare true'").exits_with(125, "only inside a session");
        let workspace = world.workspace.display();
        let folders = run("mkdir sub; cd sub; tool 'pwd; echo $WHERE'; cd /usr; tool pwd");
        assert_eq!(folders.ok(), format!("{workspace}/sub\n{workspace}/x\n{workspace}"));
    }
}

#[test]
fn no_program_that_the_agent_can_write_becomes_a_tool() {
    let world = World::new(User::Unprivileged);
    world
        .outside(
            "mkdir bin; printf '#!/bin/sh\\necho planted' >bin/uname; chmod +x bin/uname; \
             cp bin/uname bin/own",
        )
        .ok();
    let run = |more: &str, script: &str| {
        let policy = world.policy(&format!("{SHELL_TOOLS}{more}"));
        world.outside(&format!("PATH=$PWD/bin:bin:$PATH airlock run --policy {policy} sh -c '{script}'"))
    };
    assert_eq!(run("", "uname").ok(), "planted");
    assert_eq!(run("  uname:", "uname; tool uname").ok(), "Linux\nLinux");
    world.outside("printf '#!%s/bin/own' $PWD >~/script; chmod +x ~/script").ok();
    for tool in [
        "  own:",
        "  t: {command: [./bin/own]}",
        "  t: {command: [~/script]}",
        "  t: {command: [sh, bin/own], env: {T: {secret: TOKEN}}}",
    ] {
        run(tool, "true").exits_with(125, "which the sandbox can change");
    }
}

#[test]
fn each_kind_of_tool_failure_has_its_own_status() {
    let world = World::new(User::Unprivileged);
    let more =
        "  slow: {command: [sleep, '100'], timeout: 0.2}\n  missing:\n  text: {command: [/etc/passwd]}\n";
    for (call, status, message) in [
        ("airlock exec nope", 127, "no such tool"),
        ("missing", 127, "was not on PATH"),
        ("text", 126, "cannot run /etc/passwd"),
        ("slow", 124, "the tool slow ran out of time"),
    ] {
        with_tools(&world, more, call).exits_with(status, message);
    }
    assert_eq!(with_tools(&world, "", "tool 'kill -KILL $$'").status, 137);
    assert_eq!(world.events("exec.deny")[0]["tool"], "nope");
    for (value, message) in [("", "empty or not set"), ("short", "the secret TOKEN is shorter than 8 bytes")]
    {
        world
            .sandbox(&["--policy", &world.policy(SHELL_TOOLS)], "true")
            .env("TOKEN", value)
            .run()
            .exits_with(125, message);
    }
}

#[test]
fn signals_to_the_client_reach_the_tool() {
    let world = World::new(User::Unprivileged);
    let script = "mkfifo /tmp/up; tool 'trap \"exit 9\" TERM; echo up; sleep 100 & wait' >/tmp/up &
        read up </tmp/up; kill $!; wait $!";
    assert_eq!(with_tools(&world, "", script).status, 9);
}

#[test]
fn at_most_64_tools_run_at_once() {
    let world = World::new(User::Unprivileged);
    let script =
        "for n in $(seq 64); do bare 'echo up; sleep 100' & done | { head -64 >/dev/null; bare true; }";
    with_tools(&world, "", script).exits_with(125, "64 tools are already running");
    assert_eq!((world.events("exec.end").len(), processes_in(&world.workspace)), (64, Vec::new()));
}

#[test]
fn garbage_on_the_tool_socket_does_not_affect_later_calls() {
    let world = World::new(User::Unprivileged);
    world.write(
        "garbage.py",
        "import os, socket
for junk in [b'\\xff' * 99, b'\\0\\0\\0\\1\\xc1', b'\\0\\0\\0\\0', b'\\0\\1\\0\\0' + b'\\x91' * 65536, \
        b'\\0\\0\\0\\7\\xa6Status']:
    client = socket.socket(socket.AF_UNIX); client.connect(os.environ['AIRLOCK_SOCKET']); client.sendall(junk)
    assert b'refused' in client.recv(999)",
    );
    assert_eq!(with_tools(&world, "", "python3 garbage.py; bare 'echo fine'").ok(), "fine");
}

#[test]
fn tools_are_listed_inside_and_outside_a_session() {
    let world = World::new(User::Unprivileged);
    let expected = json!([{
        "name": "bare",
        "description": ""}, {"name": "tool",
        "description": "A shell with the token",
    }]);
    assert_eq!(with_tools(&world, "", "airlock tools list --json").ok(), expected.to_string());
    assert_eq!(world.json(&["tools", "list", "--policy", &world.policy(SHELL_TOOLS)]), expected);
    assert_eq!(with_tools(&world, "", "airlock tools list").ok(), "bare\ntool  A shell with the token");
}

#[test]
fn a_stalled_reader_blocks_the_tool_and_loses_no_output() {
    let world = World::new(User::Unprivileged);
    world.user_policy("secrets: {S: {env: TOKEN}}\ntools: {tool: {command: [sh, -c], fs: [rw:./]}}");
    // The tool writes until its output stays full, and records how many bytes the buffers accepted. A slow machine
    // can only make it stop early, which the assertions allow.
    let fill = "import os, select
os.set_blocking(1, False); written = 0
while select.select([], [1], [], 1)[1]: written += os.write(1, bytes(4096))
open('written', 'w').write(str(written))";
    world.write("fill.py", fill);
    let outcome = world
        .inside("tool '/usr/bin/python3 fill.py' | { until test -s written; do sleep 0.05; done; wc -c; }");
    assert_eq!(outcome.ok(), world.read("written"));
    assert!(outcome.ok().parse::<usize>().unwrap() < 4 << 20);
}
