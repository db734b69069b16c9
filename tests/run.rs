//! `airlock run` as a stand-in for its command: statuses, streams, arguments and process state.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;

use crate::harness::{RunExt, User, World};

#[test]
fn the_exit_status_is_the_commands_or_says_why_there_is_none() {
    for world in World::each() {
        let quiet = world.airlock(&["run", "true"]).run();
        assert_eq!((quiet.status, quiet.out.as_str(), quiet.err.as_str()), (0, "", ""));
        assert_eq!(world.inside("exit 42").status, 42);
        assert_eq!(world.inside("kill -KILL $$").status, 137);
        world.write("plain", "text");
        world.airlock(&["run", "./plain"]).run().exits(126, "airlock: cannot run ./plain");
        world.airlock(&["run", "no-such-command"]).run().exits(127, "airlock: cannot run no-such-command");
        world.sandbox(&["--timeout", "0.2"], "sleep 100").run().exits(124, "ran out of time");
        world.sandbox(&["--timeout", "1m30s"], "true").run().ok();
    }
}

#[test]
fn wrong_usage_is_125_for_run_and_exec_and_2_otherwise() {
    let world = World::new(User::Unprivileged);
    for args in [
        &["run"][..],
        &["run", "--nope", "true"],
        &["run", "--timeout", "soon", "true"],
        &["exec"],
        &["exec", "x"],
    ] {
        world.airlock(args).run().exits(125, "airlock: ");
    }
    for args in [&[][..], &["nope"], &["session", "revoke"], &["session", "revoke", "--all", "--here"]] {
        world.airlock(args).run().exits(2, "airlock: ");
    }
    assert!(world.airlock(&["run", "--help"]).run().ok().contains("--allow-domain"));
    world.inside("airlock run true").exits(125, "inside a session");
}

#[test]
fn wt_is_the_same_program() {
    let world = World::new(User::Unprivileged);
    assert_eq!(world.outside("wt run -- wt tools list --json").ok(), "[]");
    assert_eq!(world.events("session.start").len(), 1);
}

#[test]
fn a_policy_that_cannot_be_enforced_whole_runs_nothing() {
    let world = World::new(User::Unprivileged);
    for (yaml, problem) in [
        ("fs: [deyn:~/x]", "policy.yaml:1: unknown rule \"deyn:\"; did you mean \"deny:\"?"),
        ("\naudit: maybe", "policy.yaml:2: unknown value"),
        ("tools: {t: {network: {publish: 1}}}", "not a tool's"),
        ("fs: [deny:/proc/cpuinfo]", "cannot be restricted"),
        ("fs: [\"\\e[2J:x\"]", "unknown rule"),
    ] {
        let ran = world.sandbox(&["--policy", &world.policy(yaml)], "touch ran").run();
        ran.exits(125, problem);
        assert!(!ran.err.contains('\u{1b}') && !world.workspace.join("ran").exists());
    }
    world.sandbox(&["--policy", "absent.yaml"], "true").run().exits(125, "absent.yaml: cannot read");
    world.sandbox(&["--policy", &world.policy("")], "touch ran").run().ok();
}

#[test]
fn a_step_that_fails_stops_the_launch_and_is_named() {
    for (limit, operation) in [
        ("user", "create the user and PID namespaces"),
        ("ipc", "create the IPC namespace"),
        ("net", "create the network namespace"),
        ("mnt", "create the mount namespace"),
    ] {
        let world = World::new(User::Root);
        // The limits belong to a user namespace of the test's own. A spare that is there already would not meet them.
        let script = format!(
            "airlock run true; echo 0 >/proc/sys/user/max_{limit}_namespaces; airlock daemon panic Spares; airlock run touch ran"
        );
        world
            .command("unshare")
            .args(["-r", "sh", "-ec", &script])
            .run()
            .exits(125, &format!("airlock: cannot {operation}"));
        assert!(!world.workspace.join("ran").exists());
        let reasons: Vec<_> = world.events("session.end").iter().map(|end| end["reason"].clone()).collect();
        assert_eq!(reasons, ["exited", "not-started"]);
    }
    let world = World::new(User::Unprivileged);
    world.pretend_landlock(0);
    world.inside("true").exits(125, "no-landlock");
}

#[test]
fn pipes_and_files_serve_as_streams_and_reopen_by_name() {
    for world in World::each() {
        world.write(
            "script",
            "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr; cat <(echo sub) >>/dev/fd/1",
        );
        for plumbing in [
            "(echo in | airlock run bash script | cat >~/out) 2>&1 | cat >~/err",
            "echo in >~/.ssh/in; airlock run bash script <~/.ssh/in >~/out 2>~/err",
        ] {
            assert_eq!(world.outside(&format!("{plumbing}; cat ~/out ~/err")).ok(), "in\nsub\nerr");
        }
        let shared_position = "seq 3 >lines; { read a; airlock run sh -c 'read b; echo $b'; cat; } <lines";
        assert_eq!(world.outside(shared_position).ok(), "2\n3");
        let cut_short = world.outside("airlock run -- yes | head -1");
        assert_eq!((cut_short.ok(), cut_short.err.as_str()), ("y", ""));
    }
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let odd = OsStr::from_bytes(b"a b\n'\"\xff$x");
    for world in World::each() {
        let script = r#"printf '%s|' "$@" "$ODD" "$SET""#;
        let mut command = world.sandbox(&["--env", "ODD", "--env", "SET=a=b"], script);
        let output = command.arg("name").arg(odd).args(["", "--"]).env("ODD", odd).output().unwrap();
        assert_eq!(output.stdout, [odd.as_bytes(), b"||--|", odd.as_bytes(), b"|a=b|"].concat());
    }
}

#[test]
fn the_command_takes_after_its_launcher_and_not_after_the_daemon() {
    for world in World::each() {
        world
            .outside(
                "umask 077; ulimit -Sn 300; trap '' USR1; LC_TIME=POSIX taskset -c 0 airlock daemon start",
            )
            .ok();
        let report = r#"sh -c 'umask; ulimit -Sn; nice; nproc; pwd; echo "[$LC_TIME]"; grep -E "Sig(Ign|Blk)" /proc/self/status | cut -c1-8,18-'"#;
        let prepare = "mkdir -p sub; cd sub; umask 027; ulimit -Sn 555; trap '' HUP";
        let expected = world.outside(&format!("{prepare}; nice -n 3 {report}"));
        assert!(expected.ok().starts_with("0027\n555\n"));
        assert_eq!(world.outside(&format!("{prepare}; nice -n 3 airlock run {report}")).ok(), expected.ok());
    }
}

#[test]
fn only_allowed_variables_pass() {
    let world = World::new(User::Unprivileged);
    let names = |flags: &[&str]| {
        let env = [("AWS_REGION", "x"), ("OTHER", "x"), ("LC_TIME", "C"), ("SSH_AUTH_SOCK", "x")];
        let listed = world.sandbox(flags, "env").envs(env).run();
        env.map(|(name, _)| listed.ok().lines().any(|line| line.starts_with(name)))
    };
    assert_eq!(names(&[]), [false, false, true, false]);
    assert_eq!(names(&["--policy", &world.policy("env: [AWS_*]")]), [true, false, true, false]);
    assert_eq!(names(&["--env", "*"]), [true; 4]);
}

#[test]
fn signals_to_the_launcher_reach_the_command() {
    for world in World::each() {
        let script =
            "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo ready; while :; do sleep 0.01 || :; done";
        let mut launcher = world.sandbox(&[], script).background();
        assert_eq!(launcher.line(), "ready");
        launcher.signal(Signal::USR1);
        assert_eq!(launcher.line(), "usr1");
        launcher.signal(Signal::TERM);
        assert_eq!(launcher.wait().status, 7);
    }
}

#[test]
fn pid_1_reaps_orphans() {
    for world in World::each() {
        let script = "orphan=$(sh -c 'sleep 0 & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.01; done; echo reaped";
        assert_eq!(world.sandbox(&["--timeout", "60"], script).run().ok(), "reaped");
    }
}

#[test]
fn the_demo_shows_a_hidden_key_a_refused_host_and_a_redacted_secret() {
    for world in World::each() {
        let examples = world.import(concat!(env!("CARGO_MANIFEST_DIR"), "/examples").as_ref(), "examples");
        let demo = world.command(examples.join("demo")).env("AIRLOCK", world.root.join("bin/airlock")).run();
        for shown in [
            "\nhello\n",
            "id_ed25519: No such file",
            "403",
            "my token is [REDACTED:DEMO_TOKEN]",
            "example.com:443 (not-listed)",
        ] {
            assert!(demo.ok().contains(shown), "{shown}: {demo:#?}");
        }
        assert!(!demo.out.contains("a private key") && !demo.out.contains("not-real"));
    }
}
