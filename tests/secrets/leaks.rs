//! A secret does not leak: through an encoding, to another session, through a variable or from the daemon's memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{REVEAL, policy};
use crate::harness::{DENIED, RunExt, SECRET, User, World, wait_until};

#[test]
fn a_secret_is_redacted_in_the_output_of_real_encoders() {
    let world = World::new(User::Unprivileged);
    world.write(
        "../token",
        "-----KEY-----\npa/ss+w=rd!$(,) \"é\\<&>?~\n\nline three of the key, which is long enough to wrap\n",
    );
    let python = |call: &str| {
        format!(
            "/usr/bin/python3 -c 'import base64, json, os, urllib.parse as u; T = os.environ[\"T\"]; \
             print({call})'"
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
    let outcome = world
        .sandbox(&["--policy", &policy(&world, "S: {file: ~/token}", "S")], each)
        .arg("sh")
        .args(&scripts)
        .run();
    assert_eq!(outcome.ok().lines().count(), scripts.len());
    for (script, output) in scripts.iter().zip(outcome.stdout.lines()) {
        assert!(
            output.contains("[REDACTED:S]") && output.len() <= "[REDACTED:S]".len() + 10,
            "{script}: {output}"
        );
    }
}

#[test]
fn sessions_share_no_secrets_and_no_tool_state() {
    let world = World::new(User::Unprivileged);
    let policy = world.policy(
        "secrets: {S: {env: TOKEN}}\n\
         tools: {tool: {command: [sh, -c], env: {T: {secret: S}, D: '{tool_state}'}}}",
    );
    let mut shells = ["value-of-one", "value-of-two"].map(|value| {
        (value, world.airlock(&["run", "--policy", &policy, "sh"]).env("TOKEN", value).background())
    });
    for (value, shell) in &mut shells {
        assert_eq!(shell.eval(&format!("tool 'ls $D; touch $D/mine'; {REVEAL}")), *value);
    }
    let id = shells[0].1.eval("echo $AIRLOCK_SESSION");
    world.inside(&format!("AIRLOCK_SESSION={id} airlock exec tool true")).exits_with(127, "no such tool");
}

/// How often `text` occurs in the private writable memory of a process.
fn occurrences_in_memory(pid: u32, text: &str) -> usize {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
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
fn the_daemon_protects_a_secret_in_memory_and_wipes_it_with_its_session() {
    let world = World::new(User::Unprivileged);
    let value = "a-value-long-enough-to-outlast-a-register-0123456789-0123456789-0123456789";
    world.write("../token", value);
    let flags =
        ["--policy", &policy(&world, "S: {command: [sh, -c, 'ulimit -c >~/limit; cat ~/token']}", "S")];
    world.outside("ulimit -c unlimited; airlock daemon start").ok();
    for end in ["--keep-running", ""] {
        let mut shell = world.shell(&flags);
        let pid = world.daemon_pid();
        assert_eq!(
            shell.eval("tool 'echo $T; echo $T | base64 >/dev/null; ulimit -Hc'; cat ~/limit"),
            "[REDACTED:S] 0 0"
        );
        assert!(occurrences_in_memory(pid, value) > 0);
        world.outside("cat /proc/$$/environ /proc/$$/maps").ok();
        for file in ["environ", "maps", "mem"] {
            world.outside(&format!("head -c 1 /proc/{pid}/{file}")).fails_with(DENIED);
        }
        world.outside(&format!("airlock session revoke --all {end}")).ok();
        wait_until("the secret is wiped", || occurrences_in_memory(pid, value) == 0);
    }
}

#[test]
fn a_variable_that_contains_a_secret_is_not_passed_in() {
    let world = World::new(User::Unprivileged);
    let flags = ["--env", "*", "--policy", &policy(&world, "S: {command: [printenv, TOKEN]}", "S")];
    assert_eq!(world.sandbox(&flags[..2], "echo $TOKEN").run().ok(), SECRET);
    assert_eq!(world.sandbox(&flags, "echo \"[$TOKEN]\"; tool 'echo $T'").run().ok(), "[]\n[REDACTED:S]");
}
