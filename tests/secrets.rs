//! Where secrets come from, how they are refreshed, and where they are not.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::harness::{CANARY, Ran, RunExt, SECRET, User, World, processes_in, wait_until};

/// `tool SCRIPT` runs a script with the secret `name` in `$T`; `bare SCRIPT` runs one without.
fn policy(world: &World, secrets: &str, name: &str) -> String {
    world.policy(&format!("secrets: {{{secrets}}}\ntools:\n  tool: {{command: [sh, -c], env: {{T: {{secret: {name}}}}}}}\n  bare: {{command: [sh, -c]}}"))
}

fn run(world: &World, source: &str, script: &str) -> Ran {
    world.sandbox(&["--policy", &policy(world, &format!("S: {source}"), "S")], script).run()
}

/// The test tells the tool to give its secret away, in a form that is not redacted.
const REVEAL: &str = "tool 'printf %s \"$T\" | rev' | rev";

#[test]
fn a_file_or_a_command_gives_its_text_without_the_final_line_end() {
    for world in World::each() {
        for (file, ending) in [("~/token", "\\n"), ("token", "\\r\\n"), ("../../token", "")] {
            world.outside(&format!("printf '{CANARY}{ending}' >{file}")).ok();
            assert_eq!(world.inside(&format!("head -c 13 {file}")).ok(), CANARY);
            let source = format!("{{file: {file}}}");
            assert_eq!(
                run(&world, &source, &format!("tool 'echo $T ${{#T}}'; {REVEAL}")).ok(),
                format!("[REDACTED:S] 13\n{CANARY}")
            );
            run(&world, &source, &format!("cat {file} || bare 'cat {file}'")).refused();
        }
        // The command reads a file that no sandbox can, with the launcher's variables, and leaves a helper running.
        let command = "{command: [sh, -c, 'sleep 2 & echo $PWD$TOKEN$(cat ~/.netrc)']}";
        assert_eq!(run(&world, command, REVEAL).ok(), format!("/{SECRET}{CANARY}"));
    }
}

#[test]
fn sources_are_read_side_by_side() {
    let world = World::new(User::Unprivileged);
    world.outside("mkfifo ~/meeting").ok();
    let secrets =
        "A: {command: [sh, -c, 'cat ~/meeting']}, B: {command: [sh, -c, 'echo handed-over | tee ~/meeting']}";
    assert_eq!(world.sandbox(&["--policy", &policy(&world, secrets, "A")], REVEAL).run().ok(), "handed-over");
}

#[test]
fn a_source_that_fails_stops_the_launch_with_its_name_and_no_value() {
    for world in World::each() {
        for (source, problem) in [
            (
                "{command: [sh, -c, 'echo please log in, $TOKEN >&2; exit 3']}",
                "It said: please log in, [REDACTED:OTHER]",
            ),
            ("{command: [sh, -c, 'cat ~/.netrc | tee /dev/stderr; false']}", "It said: [REDACTED:S]"),
            (
                "{command: [sh, -c, 'cat ~/.netrc; cd ~; sleep 100 & sleep 100'], timeout: 0.3s}",
                "did not come within 300ms",
            ),
            ("{command: ['true']}", "is empty"),
            ("{command: [echo, short]}", "too short to redact"),
            ("{command: [sh, -c, 'yes $(cat ~/.netrc) | tee /dev/stderr']}", "over 256 KiB"),
            ("{command: [printf, 'long-with\\0nul']}", "NUL"),
            ("{command: [absent]}", "not on PATH"),
            ("{file: ~/absent}", "No such file"),
            ("{file: ~/.ssh}", "not a regular file"),
            ("{file: ~/.netrc, fields: {A: /a}}", "is not JSON"),
            ("{command: [echo, '{\"b\": 1}'], fields: {A: /a}}", "S.A (/a) that is not in the answer"),
        ] {
            let flags =
                ["--policy", &policy(&world, &format!("S: {source}, OTHER: {{env: TOKEN}}"), "OTHER")];
            let ran = world.sandbox(&flags, &format!("touch ran {SECRET}")).run();
            ran.exits(125, "policy.yaml:1: the secret S ");
            ran.exits(125, problem);
            assert!(
                !ran.err.contains(CANARY)
                    && !ran.err.contains(SECRET)
                    && !world.workspace.join("ran").exists(),
                "{ran:?}"
            );
        }
        world.outside(&format!("! grep -rl -e {CANARY} -e $TOKEN ~/.airlock")).ok();
        assert_eq!(world.events("session.end").len(), 12);
        wait_until("the command that hung is gone", || processes_in(&world.home).is_empty());
    }
}

#[test]
fn the_agent_has_no_say_in_what_a_source_runs_or_reads() {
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
        run(&world, source, "true").exits(125, "which the sandbox can change");
    }
    run(&world, "{file: link}", "true").exits(125, "a symlink that a sandbox can replace");
    let policy = policy(&world, "S: {command: [env, sh, -c, 'env echo trusted-$MODULES-$KEPT']}", "S");
    let script = format!(
        "PATH=$PWD/bin:$PATH MODULES=/usr:$HOME/.cache/lib KEPT=/usr airlock run --policy {policy} sh -c \"$0\""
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
    shell.send("mkfifo /tmp/in /tmp/out; tool 'echo up; read word; echo $T $word' <>/tmp/in >/tmp/out & exec 3</tmp/out; read up <&3");
    assert_eq!(shell.ask(REVEAL), "first-value");
    world.outside("rm ~/token").ok();
    wait_until("the secret is stale", || !world.events("secret.stale").is_empty());
    let refusal = shell.ask("tool true; echo status=$?; bare 'echo goes on'");
    assert!(
        refusal.contains("the secret S is stale") && refusal.ends_with("status=125 goes on"),
        "{refusal}"
    );
    assert!(world.events("secret.stale")[0]["error"].as_str().unwrap().contains("No such file"));
    assert_eq!(world.events("exec.deny")[0]["reason"], "stale-secret");
    world.outside("echo second-value >~/staged; mv ~/staged ~/token").ok();
    wait_until("it has recovered", || shell.ask(REVEAL) == "second-value");
    // The tool that has been running all along holds the old value, and is told the new one.
    assert_eq!(shell.ask("echo second-value >/tmp/in; cat <&3"), "[REDACTED:S] [REDACTED:S]");
    assert!(world.outside("airlock daemon status").ok().contains("Refresher"));
}

#[test]
fn reload_reads_each_source_again_and_keeps_the_old_values_if_one_fails() {
    let world = World::new(User::Unprivileged);
    world.write("../token", "first-value");
    let mut shell = world.shell(&["--name", "s", "--policy", &policy(&world, "S: {file: ~/token}", "S")]);
    world.outside("echo >~/token; airlock session reload s").exits(1, "the secret S is empty");
    assert_eq!(shell.ask(REVEAL), "first-value");
    world.outside("echo second-value >~/token; airlock session reload s").ok();
    assert_eq!(shell.ask(REVEAL), "second-value");
    policy(&world, "S: {file: ~/.gitconfig}", "S");
    world.outside("airlock session reload s").exits(0, "restart of the session: hiding");
}

#[test]
fn what_real_encoders_make_of_a_secret_is_redacted() {
    let world = World::new(User::Unprivileged);
    world.write(
        "../token",
        "-----KEY-----\npa/ss+w=rd!$(,) \"é\\<&>?~\n\nline three of the key, which is long enough to wrap\n",
    );
    let python = |call: &str| {
        format!(
            "/usr/bin/python3 -c 'import base64, json, os, urllib.parse as u; T = os.environ[\"T\"]; print({call})'"
        )
    };
    let node = |call: &str| format!("node -p '{call}(process.env.T)'");
    let piped = [
        "cat",
        "sed 's/$/\\r/'",
        "base64",
        "base64 -w 9",
        "basenc --base64url",
        "basenc --base16",
        "od -An -v -tx1 | tr -d ' '",
    ];
    let scripts = piped.iter().flat_map(|encoder| {
        ["", "x", "xy"].map(|before| format!("printf '{before}%s\\n' \"$T\" | {encoder}"))
    });
    let calls = [
        "json.dumps(T)",
        "json.dumps(T, ensure_ascii=False)",
        "u.quote(T)",
        "u.quote(T, safe=\"\")",
        "u.quote_plus(T)",
    ];
    let scripts: Vec<String> = scripts
        .chain(calls.map(python))
        .chain(
            [
                "encodeURIComponent",
                "encodeURI",
                "JSON.stringify",
                "(T => Object.assign(new URL(\"a://b\"), {password: T}).password)",
            ]
            .map(node),
        )
        .collect();
    let each = "for script; do echo \"$(tool \"$script\" | tr -d '\\r\\n')\"; done";
    let ran = world
        .sandbox(&["--policy", &policy(&world, "S: {file: ~/token}", "S")], each)
        .arg("sh")
        .args(&scripts)
        .run();
    assert_eq!(ran.ok().lines().count(), scripts.len());
    for (script, output) in scripts.iter().zip(ran.out.lines()) {
        assert!(
            output.contains("[REDACTED:S]") && output.len() <= "[REDACTED:S]".len() + 10,
            "{script}: {output}"
        );
    }
}

#[test]
fn one_sessions_secrets_and_tool_state_are_never_anothers() {
    let world = World::new(User::Unprivileged);
    let policy = world.policy("secrets: {S: {env: TOKEN}}\ntools: {tool: {command: [sh, -c], env: {T: {secret: S}, D: '{tool_state}'}}}");
    let mut shells = ["value-of-one", "value-of-two"].map(|value| {
        (value, world.airlock(&["run", "--policy", &policy, "sh"]).env("TOKEN", value).background())
    });
    for (value, shell) in &mut shells {
        assert_eq!(shell.ask(&format!("tool 'ls $D; touch $D/mine'; {REVEAL}")), *value);
    }
    let id = shells[0].1.ask("echo $AIRLOCK_SESSION");
    world.inside(&format!("AIRLOCK_SESSION={id} airlock exec tool true")).exits(127, "no such tool");
}

/// How often `text` is in the readable memory of a process.
fn occurrences_in_memory(pid: u32, text: &str) -> usize {
    let (memory, maps) = (
        File::open(format!("/proc/{pid}/mem")).unwrap(),
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap(),
    );
    let count_in = |line: &str| {
        let [start, end] =
            [0, 1].map(|index| u64::from_str_radix(line.split(['-', ' ']).nth(index).unwrap(), 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        // A thread may have ended since the list was read.
        memory
            .read_exact_at(&mut bytes, start)
            .map_or(0, |()| String::from_utf8_lossy(&bytes).matches(text).count())
    };
    maps.lines().filter(|line| line.contains(" rw-p ")).map(count_in).sum()
}

#[test]
fn the_daemon_forgets_a_secret_with_its_session_and_cannot_be_read_or_dumped() {
    let world = World::new(User::Unprivileged);
    let value = "a-value-long-enough-to-outlast-a-register-0123456789-0123456789-0123456789";
    world.write("../token", value);
    let flags =
        ["--policy", &policy(&world, "S: {command: [sh, -c, 'ulimit -c >~/limit; cat ~/token']}", "S")];
    world.outside("ulimit -c unlimited; airlock daemon start").ok();
    for end in ["--keep-running", ""] {
        let (mut shell, pid) = (world.shell(&flags), world.daemon_pid());
        assert_eq!(
            shell.ask("tool 'echo $T; echo $T | base64 >/dev/null; ulimit -Hc'; cat ~/limit"),
            "[REDACTED:S] 0 0"
        );
        assert!(occurrences_in_memory(pid, value) > 0);
        world.outside("cat /proc/$$/environ /proc/$$/maps").ok();
        world
            .outside(&format!("cat /proc/{pid}/environ || cat /proc/{pid}/maps || : </proc/{pid}/mem"))
            .refused();
        world.outside(&format!("airlock session revoke --all {end}")).ok();
        wait_until("the secret is wiped", || occurrences_in_memory(pid, value) == 0);
    }
}

#[test]
fn a_tools_script_cannot_be_swapped_for_the_agents() {
    let world = World::new(User::Unprivileged);
    world.write("run.sh", "echo mine");
    let with = |script: &str| {
        world.policy(&format!("fs: [deny-write:run.sh]\nsecrets: {{S: {{env: TOKEN}}}}\ntools: {{t: {{command: [sh, '{script}'], env: {{T: {{secret: S}}}}}}}}"))
    };
    assert_eq!(
        world
            .sandbox(&["--policy", &with("run.sh")], "mkdir sub; cd sub; echo 'echo agents' >run.sh; t")
            .run()
            .ok(),
        "mine"
    );
    for absent in ["{workspace}/later.sh", "./later.sh"] {
        world.sandbox(&["--policy", &with(absent)], "true").run().exits(125, "which the sandbox can change");
    }
}

#[test]
fn a_variable_that_holds_what_a_source_gave_is_not_passed_on() {
    let world = World::new(User::Unprivileged);
    let flags = ["--env", "*", "--policy", &policy(&world, "S: {command: [printenv, TOKEN]}", "S")];
    assert_eq!(world.sandbox(&flags[..2], "echo $TOKEN").run().ok(), SECRET);
    assert_eq!(world.sandbox(&flags, "echo \"[$TOKEN]\"; tool 'echo $T'").run().ok(), "[]\n[REDACTED:S]");
}

#[test]
fn a_file_that_now_leads_where_the_agent_can_read_is_not_used() {
    let world = World::new(User::Unprivileged);
    world.outside("cd; echo first-value >one; echo second-value >two; ln -s one token").ok();
    let mut shell = world.shell(&["--name", "s", "--policy", &policy(&world, "S: {file: ~/token}", "S")]);
    world.outside("airlock session reload s; ln -sf two ~/token").ok();
    world.outside("airlock session reload s").exits(1, "which the agent can read");
    assert_eq!(shell.ask(REVEAL), "first-value");
}

#[test]
fn a_slow_source_holds_up_neither_a_signal_nor_the_timeout_nor_other_tools() {
    let world = World::new(User::Unprivileged);
    let policy = policy(&world, "S: {command: [sh, -c, 'touch ~/asked; cat ~/pipe'], timeout: 10m}", "S");
    let is_asked = || wait_until("the source runs", || fs::remove_file(world.home.join("asked")).is_ok());
    world.outside("mkfifo ~/pipe").ok();
    let mut waiting = world.sandbox(&["--policy", &policy], "true").background();
    is_asked();
    waiting.signal(rustix::process::Signal::INT);
    waiting.wait().exits(130, "");
    world.sandbox(&["--policy", &policy, "--timeout", "1"], "true").run().exits(124, "ran out of time");
    is_asked();
    let mut shell = world.airlock(&["run", "--name", "s", "--policy", &policy, "sh"]).background();
    is_asked();
    world.outside("echo first-value >~/pipe").ok();
    let mut reload = world.airlock(&["session", "reload", "s"]).background();
    is_asked();
    assert_eq!(shell.ask(REVEAL), "first-value");
    world.outside("echo second-value >~/pipe").ok();
    reload.wait().ok();
    assert_eq!(shell.ask(REVEAL), "second-value");
}
