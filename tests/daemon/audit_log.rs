//! The audit log: its hash chain, its rotation, and how it handles a crash, a full disk and a flood of events.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{RunExt, SECRET, SHELL_TOOLS, Tmux, User, World, kill};

#[test]
fn verify_accepts_an_intact_log_and_locates_a_change() {
    for world in World::each() {
        assert_eq!(world.outside("airlock audit verify").ok(), "ok: there are no records");
        world
            .outside(
                "airlock run echo one; airlock run echo two; airlock daemon stop; \
                 cp ~/.airlock/audit.log ~/whole",
            )
            .ok();
        for (edit, error) in [
            ("s/one/eno/", "audit.log:3: record 2"),
            ("3d", "audit.log:3: record 4 follows record 2"),
            ("1d", "missing from the start"),
            ("$d", "records 5 to 5 are missing from the end"),
            ("$s/exited/failed/", "record 5 was changed"),
        ] {
            world
                .outside(&format!("sed '{edit}' ~/whole >~/.airlock/audit.log; airlock audit verify"))
                .exits_with(1, error);
        }
        assert!(
            world
                .outside("cp ~/whole ~/.airlock/audit.log; airlock audit verify")
                .ok()
                .starts_with("ok: 5 records")
        );
    }
}

#[test]
fn the_log_recovers_when_the_daemon_is_killed_in_the_middle_of_a_line() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    let mut follower = world.airlock(&["daemon", "logs", "-f", "--json"]).background();
    kill(world.daemon_pid(), Signal::KILL);
    shell.wait().exits_with(125, "lost the daemon");
    world
        .outside("printf '{\"seq\":3,\"ti' >>~/.airlock/audit.log; airlock audit verify")
        .exits_with(0, "is truncated");
    let outcome = world.outside("airlock run true; airlock audit verify; airlock daemon logs >/dev/null");
    assert!(outcome.ok().starts_with("ok: 7 records") && outcome.stderr.is_empty(), "{outcome:?}");
    assert_eq!(world.events("session.end")[0]["reason"], "daemon-lost");
    assert_eq!(world.events("audit.recover")[0]["text"], "{\"seq\":3,\"ti");
    assert_eq!(
        [0; 7].map(|_| serde_json::from_str::<Value>(&follower.read_line()).unwrap())[..],
        world.events("")
    );
}

#[test]
fn logs_and_verify_follow_the_log_across_rotation() {
    let world = World::new(User::Unprivileged);
    world.write("../.airlock/test-log-size", "700");
    world.sandbox(&["--name", "first"], "true").run().ok();
    let mut follower = world.airlock(&["daemon", "logs", "-f", "--json"]).background();
    let mut followed = vec![follower.read_line()];
    // While the follower is stopped, the log rotates several times.
    follower.signal(Signal::STOP);
    world.outside("for n in 1 2 3 4 5; do airlock run true; done").ok();
    follower.signal(Signal::CONT);
    world.outside("for n in 1 2 3 4 5; do airlock run true; done; test -e ~/.airlock/audit.log.8").ok();
    followed.extend((1..23).map(|_| follower.read_line()));
    assert_eq!(followed.join("\n"), world.outside("airlock daemon logs --json").ok());
    assert_eq!(
        world.outside("airlock daemon logs -n 20 | wc -l; airlock daemon logs --session first | wc -l").ok(),
        "20\n2"
    );
    assert!(world.outside("airlock audit verify").ok().starts_with("ok: 23 records"));
    let mut shell = world.shell(&["--name", "long"]);
    world.outside("for n in $(seq 30); do airlock run true; done").ok();
    // The record with the session's name has been rotated away.
    world.outside("grep -l long ~/.airlock/audit.*").finds_nothing();
    shell.eval("airlock exec absent");
    assert!(world.outside("airlock daemon logs --session long").ok().contains("absent (unknown-tool)"));
    assert_eq!(world.outside("stat -c %a ~/.airlock/audit.* | uniq").ok(), "600");
}

#[test]
fn a_flood_of_refusals_or_huge_arguments_does_not_flood_the_log() {
    let world = World::new(User::Unprivileged);
    world.user_policy(SHELL_TOOLS);
    let flood = "curl -sp 'http://same.test/[1-500]' 'http://[1-500].other.test/' || :; \
        bare true $(printf %100000s | tr ' ' x) more";
    world.inside(flood).ok();
    let refusals = world.events("net.deny");
    let total: u64 = refusals.iter().map(|record| record["count"].as_u64().unwrap_or(1)).sum();
    assert_eq!((total, refusals.len()), (1000, 202));
    assert!(
        world.events("exec.start")[0]["args"][1].as_str().unwrap().ends_with("x[cut, with 1 more arguments]")
    );
    world
        .inside("for n in $(seq 20); do airlock exec absent$n $(printf %8000s | tr ' ' '\\1') || :; done")
        .ok();
    assert!(world.read("../.airlock/audit.log").len() < 100_000);
}

#[test]
fn no_tool_runs_while_the_log_cannot_be_written() {
    for world in World::each() {
        world.user_policy(SHELL_TOOLS);
        let mut shell = world.shell(&[]);
        world.outside("cd ~/.airlock; mv audit.log ~; mkdir audit.log").ok();
        let refusal = shell.eval("tool 'echo ran'; echo $?");
        assert!(
            refusal.starts_with("airlock: cannot write the audit log") && refusal.ends_with(" 125"),
            "{refusal}"
        );
        world.inside("true").exits_with(125, "cannot write the audit log");
        world.outside("cd ~/.airlock; rmdir audit.log; mv ~/audit.log .").ok();
        assert_eq!(shell.eval("tool 'echo ran'"), "ran");
        world.outside("airlock audit verify").ok();
    }
}

#[test]
fn no_form_of_a_secret_reaches_the_log_or_a_message() {
    let world = World::new(User::Unprivileged);
    world.write("../token", SECRET);
    world.user_policy(&SHELL_TOOLS.replace("{env: TOKEN}", "{file: ~/token}"));
    let encoded = world.outside("printf $TOKEN | base64").ok().to_owned();
    let script = format!(
        "bare true {SECRET} {encoded}; airlock exec {SECRET} || :; \
         tool 'curl -sp http://$T.test || :'; echo up; cat"
    );
    let mut session = world.sandbox(&[], &script).background();
    assert_eq!(session.read_line(), "up");
    let listed = world.outside("airlock session list --json").stdout;
    let everything = [listed, session.finish().stderr, world.read("../.airlock/audit.log")];
    for text in everything {
        let contains_form = |form: &str| text.to_lowercase().contains(&form.to_lowercase());
        assert!(
            contains_form("[REDACTED:TOKEN]") && !contains_form(SECRET) && !contains_form(&encoded),
            "{text}"
        );
    }
}

#[test]
fn logs_are_formatted_as_text_and_coloured_on_a_terminal() {
    let world = World::new(User::Unprivileged);
    world.user_policy(SHELL_TOOLS);
    world
        .sandbox(&["--name", "demo"], "tool 'exit 3' \"$(printf '\\033c')\" || curl -sp http://a.test || :")
        .run()
        .ok();
    let logs = world.outside("airlock daemon logs -n 4 | cut -c22- | tr -s ' '");
    let expected = [
        r#"demo exec.start #1 tool "exit 3" \u001bc (with TOKEN)"#,
        "demo exec.end #1 tool exited, status 3",
        "demo net.deny a.test:80 (not-listed)",
        "demo session.end exited, status 0",
    ];
    assert_eq!(logs.ok(), expected.join("\n"));
    let tmux = Tmux::start(&world);
    for (variable, is_coloured) in [("NO_COLOR=1", false), ("NO_COLOR=", true)] {
        tmux.enter(&format!("clear; {variable} airlock daemon logs -n 2; echo shown-{is_coloured}"));
        tmux.expect(&format!("shown-{is_coloured}"));
        assert_eq!(tmux.command(&["capture-pane", "-pe"]).contains("[31mnet.deny"), is_coloured);
    }
}

#[test]
fn no_session_starts_while_the_audit_log_cannot_be_written() {
    let world = World::new(User::Root);
    let script = r#"mkdir ~/.airlock; mount -t tmpfs -o size=64k,mode=700 none ~/.airlock
        trap 'airlock daemon stop' EXIT
        airlock run true; cat /dev/zero >~/.airlock/filler || :
        airlock run touch ran "$(printf %5000s | tr ' ' /)" || echo $?
        rm ~/.airlock/filler; airlock run echo recovered; airlock daemon logs -n 1 --json"#;
    let outcome = world.command("unshare").args(["-m", "sh", "-ec", script]).run();
    outcome.exits_with(0, "cannot write the audit log");
    assert!(
        outcome.stdout.starts_with("125\nrecovered\n") && outcome.stdout.contains("session.end"),
        "{outcome:?}"
    );
    assert!(!world.workspace.join("ran").exists());
}

#[test]
fn logs_can_be_limited_filtered_and_followed() {
    let world = World::new(User::Unprivileged);
    let mut follower = world.airlock(&["daemon", "logs", "-f", "--json"]).background();
    for name in ["one", "two"] {
        world.sandbox(&["--name", name], "true").run().ok();
    }
    let followed = [0; 5].map(|_| serde_json::from_str::<Value>(&follower.read_line()).unwrap());
    assert_eq!(followed[..], world.events(""));
    assert_eq!(followed.each_ref().map(|record| record["seq"].clone()), [1, 2, 3, 4, 5]);

    world.airlock(&["daemon", "stop"]).run().ok();
    assert_eq!(world.json(&["daemon", "logs", "-n", "1"]), followed[4]);
    assert_eq!(world.json(&["daemon", "logs", "-n", "1", "--session", "one"]), followed[2]);
    world
        .airlock(&["daemon", "logs", "--session", "three"])
        .run()
        .exits_with(1, "no session is called three");
}
