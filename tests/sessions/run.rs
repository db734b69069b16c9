//! `airlock run` behaves like the command that it runs: exit statuses, streams, arguments and process state.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;

use crate::harness::{RunExt, SECRET, User, World, wait_until};

#[test]
fn the_exit_status_is_the_commands_or_tells_why_it_did_not_finish() {
    for world in World::each() {
        let quiet = world.airlock(&["run", "true"]).run();
        assert_eq!((quiet.status, quiet.stdout.as_str(), quiet.stderr.as_str()), (0, "", ""));
        assert_eq!(world.inside("exit 42").status, 42);
        assert_eq!(world.inside("kill -KILL $$").status, 137);
        world.write("plain", "text");
        world.airlock(&["run", "./plain"]).run().exits_with(126, "airlock: cannot run ./plain");
        world
            .airlock(&["run", "no-such-command"])
            .run()
            .exits_with(127, "airlock: cannot run no-such-command");
        world.sandbox(&["--timeout", "0.2"], "sleep 100").run().exits_with(124, "ran out of time");
        world.sandbox(&["--timeout", "1m30s"], "true").run().ok();
    }
}

#[test]
fn a_usage_error_exits_125_for_run_and_exec_and_2_otherwise() {
    let world = World::new(User::Unprivileged);
    for (args, status, cause) in [
        (&["run"][..], 125, "a command"),
        (&["run", "--nope", "true"], 125, "--nope"),
        (&["run", "--timeout", "soon", "true"], 125, "soon"),
        (&["exec"], 125, "required"),
        (&["exec", "x"], 125, "inside a session"),
        (&[], 2, "Usage"),
        (&["nope"], 2, "nope"),
        (&["session", "rename"], 2, "required"),
        (&["session", "revoke", "--all", "--here"], 2, "cannot be used with"),
    ] {
        let outcome = world.airlock(args).run();
        outcome.exits_with(status, cause);
        assert!(outcome.stderr.starts_with("airlock: "), "{outcome:?}");
    }
    assert!(world.airlock(&["run", "--help"]).run().ok().contains("--allow-domain"));
    world.inside("airlock run true").exits_with(125, "inside a session");
}

#[test]
fn wt_is_the_same_program() {
    let world = World::new(User::Unprivileged);
    assert_eq!(world.outside("wt run -- wt tools list --json").ok(), "[]");
    assert_eq!(world.events("session.start").len(), 1);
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
        assert_eq!((cut_short.ok(), cut_short.stderr.as_str()), ("y", ""));
    }
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let odd = OsStr::from_bytes(b"a b\n'\"\xff$x");
    for world in World::each() {
        let script = r#"printf '%s|' "$@" "$ODD" "$SET" >printed"#;
        let mut command = world.sandbox(&["--env", "ODD", "--env", "SET=a=b"], script);
        command.arg("name").arg(odd).args(["", "--"]).env("ODD", odd).run().ok();
        let printed = std::fs::read(world.workspace.join("printed")).unwrap();
        assert_eq!(printed, [odd.as_bytes(), b"||--|", odd.as_bytes(), b"|a=b|"].concat());
    }
}

#[test]
fn the_command_inherits_from_its_launcher_and_not_from_the_daemon() {
    for world in World::each() {
        world
            .outside(
                "umask 077; ulimit -Sn 300; trap '' USR1; LC_TIME=POSIX taskset -c 0 airlock daemon start",
            )
            .ok();
        let report = r#"sh -c 'umask; ulimit -Sn; nice; nproc; pwd; echo "[$LC_TIME]"
            grep -E "Sig(Ign|Blk)" /proc/self/status | cut -c1-8,18-'"#;
        let prepare = "mkdir -p sub; cd sub; umask 027; ulimit -Sn 555; trap '' HUP";
        let expected = world.outside(&format!("{prepare}; nice -n 3 {report}"));
        assert!(expected.ok().starts_with("0027\n555\n"));
        assert_eq!(world.outside(&format!("{prepare}; nice -n 3 airlock run {report}")).ok(), expected.ok());
    }
}

#[test]
fn signals_to_the_launcher_reach_the_command() {
    for world in World::each() {
        let script =
            "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo ready; while :; do sleep 0.01 || :; done";
        let mut launcher = world.sandbox(&[], script).background();
        assert_eq!(launcher.read_line(), "ready");
        launcher.signal(Signal::USR1);
        assert_eq!(launcher.read_line(), "usr1");
        launcher.signal(Signal::TERM);
        assert_eq!(launcher.wait().status, 7);
    }
}

#[test]
fn only_a_termination_signal_cancels_a_launch() {
    let world = World::new(User::Unprivileged);
    world.outside("mkfifo ~/gate").ok();
    world.user_policy("secrets: {S: {command: [sh, -c, 'touch ~/reading; head -1 ~/gate']}}");
    // The command inherits the ignored signals. The launcher still receives them, because it blocks them.
    let script = "trap '' USR1 USR2; exec airlock run echo ran";
    let mut launcher = world.command("sh").args(["-c", script]).background();
    wait_until("the launch waits for the secret", || world.home.join("reading").exists());
    let mut gate = std::fs::File::options().write(true).open(world.home.join("gate")).unwrap();
    for signal in [Signal::USR1, Signal::USR2] {
        launcher.signal(signal);
    }
    wait_until("the launcher has read both signals", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", launcher.pid())).unwrap();
        status.contains("ShdPnd:\t0000000000000000")
    });
    writeln!(gate, "{SECRET}").unwrap();
    assert_eq!(launcher.wait().ok(), "ran");
}

#[test]
fn pid_1_reaps_orphans() {
    for world in World::each() {
        let script = "orphan=$(sh -c 'sleep 0 & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.01; done; \
            echo reaped";
        assert_eq!(world.sandbox(&["--timeout", "60"], script).run().ok(), "reaped");
    }
}
