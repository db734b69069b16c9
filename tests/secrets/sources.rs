//! Where secrets come from, and how they are refreshed.

use std::fs;

use super::{REVEAL, policy, run_with_source};
use crate::harness::{CANARY, DENIED, NOT_FOUND, RunExt, SECRET, User, World, processes_in, wait_until};

#[test]
fn a_file_or_command_source_yields_its_text_without_the_final_newline() {
    for world in World::each() {
        for (file, ending) in [("~/token", "\\n"), ("token", "\\r\\n"), ("../../token", "")] {
            world.outside(&format!("printf '{CANARY}{ending}' >{file}")).ok();
            assert_eq!(world.inside(&format!("head -c 13 {file}")).ok(), CANARY);
            let source = format!("{{file: {file}}}");
            assert_eq!(
                run_with_source(&world, &source, &format!("tool 'echo $T ${{#T}}'; {REVEAL}")).ok(),
                format!("[REDACTED:S] 13\n{CANARY}")
            );
            // A hidden file in a writable folder is covered by an unreadable file. A tool cannot write the workspace,
            // so in a tool's sandbox the file is absent.
            let cause = if file == "token" { DENIED } else { NOT_FOUND };
            run_with_source(&world, &source, &format!("cat {file}")).fails_with(cause);
            run_with_source(&world, &source, &format!("bare 'cat {file}'")).fails_with(NOT_FOUND);
        }
        // The command reads a file that no sandbox can read, gets the launcher's variables, and leaves a background
        // process running.
        let command = "{command: [sh, -c, 'sleep 2 & echo $PWD$TOKEN$(cat ~/.netrc)']}";
        assert_eq!(run_with_source(&world, command, REVEAL).ok(), format!("/{SECRET}{CANARY}"));
    }
}

#[test]
fn sources_are_read_concurrently() {
    let world = World::new(User::Unprivileged);
    world.outside("mkfifo ~/meeting").ok();
    let secrets =
        "A: {command: [sh, -c, 'cat ~/meeting']}, B: {command: [sh, -c, 'echo handed-over | tee ~/meeting']}";
    assert_eq!(world.sandbox(&["--policy", &policy(&world, secrets, "A")], REVEAL).run().ok(), "handed-over");
}

#[test]
fn a_failed_source_stops_the_launch_without_showing_a_value() {
    for world in World::each() {
        for (source, problem) in [
            (
                "{command: [sh, -c, 'echo please log in, $TOKEN >&2; exit 3']}",
                "Its error output: please log in, [REDACTED:OTHER]",
            ),
            (
                "{command: [sh, -c, 'cat ~/.netrc | tee /dev/stderr; false']}",
                "Its error output: [REDACTED:S]",
            ),
            (
                "{command: [sh, -c, 'cat ~/.netrc; cd ~; sleep 100 & sleep 100'], timeout: 0.3s}",
                "was not read within 300ms",
            ),
            ("{command: ['true']}", "is empty"),
            ("{command: [echo, short]}", "too short to redact"),
            ("{command: [sh, -c, 'yes $(cat ~/.netrc) | tee /dev/stderr']}", "over 256 KiB"),
            ("{command: [printf, 'long-with\\0nul']}", "NUL"),
            ("{command: [absent]}", "not on PATH"),
            ("{file: ~/absent}", "No such file"),
            ("{file: ~/.ssh}", "not a regular file"),
            ("{file: ~/.netrc, fields: {A: /a}}", "is not JSON"),
            ("{command: [echo, '{\"b\": 1}'], fields: {A: /a}}", "S.A (/a) that is not in the JSON"),
        ] {
            let flags =
                ["--policy", &policy(&world, &format!("S: {source}, OTHER: {{env: TOKEN}}"), "OTHER")];
            let outcome = world.sandbox(&flags, &format!("touch ran {SECRET}")).run();
            outcome.exits_with(125, "policy.yaml:1: the secret S ");
            outcome.exits_with(125, problem);
            assert!(
                !outcome.stderr.contains(CANARY)
                    && !outcome.stderr.contains(SECRET)
                    && !world.workspace.join("ran").exists(),
                "{outcome:?}"
            );
        }
        world.outside(&format!("grep -rl -e {CANARY} -e $TOKEN ~/.airlock")).finds_nothing();
        assert_eq!(world.events("session.end").len(), 12);
        wait_until("the command that hung is gone", || processes_in(&world.home).is_empty());
    }
}

#[test]
fn the_agent_cannot_influence_what_a_source_runs_or_reads() {
    let world = World::new(User::Unprivileged);
    world
        .outside("mkdir bin; echo 'echo from-the-agent' >bin/echo; chmod +x bin/echo; ln -s ~/.netrc link")
        .ok();
    for source in [
        "{command: [./bin/echo]}",
        "{command: [sh, '{workspace}/bin/echo']}",
        "{command: [sh, '--rcfile={workspace}/bin/echo']}",
        "{command: [sh, '{workspace}/absent']}",
        "{command: [python3, '{workspace}/bin']}",
        "{command: [sh, -c, '~/project/bin/echo x']}",
    ] {
        run_with_source(&world, source, "true").exits_with(125, "which the sandbox can change");
    }
    run_with_source(&world, "{file: link}", "true").exits_with(125, "a symlink that a sandbox can replace");
    let policy = policy(&world, "S: {command: [env, sh, -c, 'env echo trusted-$MODULES-$KEPT']}", "S");
    let script = format!(
        "PATH=$PWD/bin:$PATH MODULES=/usr:$PWD/lib KEPT=/usr airlock run --policy {policy} sh \
         -c \"$0\""
    );
    assert_eq!(world.command("sh").args(["-c", &script, REVEAL]).run().ok(), "trusted--/usr");
}

#[test]
fn a_refresh_swaps_the_value_and_a_failed_one_stops_only_the_tools_that_need_it() {
    let world = World::new(User::Unprivileged);
    world.write("../token", "first-value");
    let policy = policy(
        &world,
        "S: {command: [sh, -c, 'cat ~/token'], refresh: 0.1s, refresh_max_backoff: 0.1s}",
        "S",
    );
    let mut shell = world.shell(&["--policy", &policy, "--deny", "~/token"]);
    shell.send(
        "mkfifo /tmp/in /tmp/out; tool 'echo up; read word; \
         echo $T $word' <>/tmp/in >/tmp/out & exec 3</tmp/out; read up <&3",
    );
    assert_eq!(shell.eval(REVEAL), "first-value");
    world.outside("rm ~/token").ok();
    wait_until("the secret is stale", || !world.events("secret.stale").is_empty());
    let refusal = shell.eval("tool true; echo status=$?; bare 'echo goes on'");
    assert!(
        refusal.contains("the secret S is stale") && refusal.ends_with("status=125 goes on"),
        "{refusal}"
    );
    assert!(world.events("secret.stale")[0]["error"].as_str().unwrap().contains("No such file"));
    assert_eq!(world.events("exec.deny")[0]["reason"], "stale-secret");
    world.outside("echo second-value >~/staged; mv ~/staged ~/token").ok();
    wait_until("the secret is available again", || shell.eval(REVEAL) == "second-value");
    // The tool that has been running all along has the old value, and reads the new one. Both are redacted.
    assert_eq!(shell.eval("echo second-value >/tmp/in; cat <&3"), "[REDACTED:S] [REDACTED:S]");
    assert!(world.outside("airlock daemon status").ok().contains("Refresher"));
}

#[test]
fn reload_reads_each_source_again_and_keeps_the_old_values_if_one_fails() {
    let world = World::new(User::Unprivileged);
    world.write("../token", "first-value");
    let mut shell = world.shell(&["--name", "s", "--policy", &policy(&world, "S: {file: ~/token}", "S")]);
    world.outside("echo >~/token; airlock session reload s").exits_with(1, "the secret S is empty");
    assert_eq!(shell.eval(REVEAL), "first-value");
    world.outside("echo second-value >~/token; airlock session reload s").ok();
    assert_eq!(shell.eval(REVEAL), "second-value");
    policy(&world, "S: {file: ~/.gitconfig}", "S");
    world.outside("airlock session reload s").exits_with(0, "session restart`): hiding");
}

#[test]
fn a_source_that_resolves_to_a_file_the_agent_can_read_is_refused() {
    let world = World::new(User::Unprivileged);
    world.outside("cd; echo first-value >one; echo second-value >two; ln -s one token").ok();
    let mut shell = world.shell(&["--name", "s", "--policy", &policy(&world, "S: {file: ~/token}", "S")]);
    world.outside("airlock session reload s; ln -sf two ~/token").ok();
    world.outside("airlock session reload s").exits_with(1, "which the agent can read");
    assert_eq!(shell.eval(REVEAL), "first-value");
}

#[test]
fn a_slow_source_blocks_no_signal_timeout_or_other_tool() {
    let world = World::new(User::Unprivileged);
    let policy = policy(&world, "S: {command: [sh, -c, 'touch ~/asked; cat ~/pipe'], timeout: 10m}", "S");
    let wait_for_source =
        || wait_until("the source runs", || fs::remove_file(world.home.join("asked")).is_ok());
    world.outside("mkfifo ~/pipe").ok();
    let mut waiting = world.sandbox(&["--policy", &policy], "true").background();
    wait_for_source();
    waiting.signal(rustix::process::Signal::INT);
    assert_eq!(waiting.wait().status, 130);
    world.sandbox(&["--policy", &policy, "--timeout", "1"], "true").run().exits_with(124, "ran out of time");
    wait_for_source();
    let mut shell = world.airlock(&["run", "--name", "s", "--policy", &policy, "sh"]).background();
    wait_for_source();
    world.outside("echo first-value >~/pipe").ok();
    let mut reload = world.airlock(&["session", "reload", "s"]).background();
    wait_for_source();
    assert_eq!(shell.eval(REVEAL), "first-value");
    world.outside("echo second-value >~/pipe").ok();
    reload.wait().ok();
    assert_eq!(shell.eval(REVEAL), "second-value");
}
