//! The write broker judges every change by its name, cannot be tricked, and fails closed.

use std::ffi::OsStr;

use rustix::process::Signal;

use super::BACKENDS;
use crate::harness::{CANARY, DENIED, READ_ONLY, RunExt, User, World, wait_until};

const RULES: &str = "fs: [deny-write:absent/file, deny-write:present, deny:secret, deny-rename:kept]";

#[test]
fn a_rule_holds_for_an_absent_path_and_after_the_host_replaces_a_file() {
    for world in World::each() {
        for backend in BACKENDS {
            world.outside("rm -rf ./*; mkdir kept staged; echo old | tee present staged/file >control").ok();
            let mut shell = world.shell(&[&backend[..], &["--policy", &world.policy(RULES)]].concat());
            world.outside("echo new >next; mv next present").ok();
            for (attempt, cause) in [
                ("mkdir absent; touch absent/file", READ_ONLY),
                ("ln -s ../control absent/file", READ_ONLY),
                ("mkfifo absent/file", READ_ONLY),
                ("mv control absent/file", READ_ONLY),
                ("rmdir absent; mv staged absent", READ_ONLY),
                ("ln -s staged absent", READ_ONLY),
                ("echo >>present", READ_ONLY),
                ("exec 7<present; echo >>/proc/self/fd/7", READ_ONLY),
                ("chmod 600 present", READ_ONLY),
                ("ln present alias", READ_ONLY),
                ("rm -f present", READ_ONLY),
                ("python3 -c 'import os; os.truncate(\"present\", 0)'", READ_ONLY),
                ("python3 -c 'import os; os.fchmod(os.open(\"present\", 0), 0)'", READ_ONLY),
                ("touch secret", DENIED),
                ("mv kept moved", DENIED),
                ("rmdir kept", DENIED),
            ] {
                let output = shell.eval(attempt);
                assert!(output.contains(cause), "{attempt} with {backend:?}: {output}");
            }
            assert_eq!(
                shell.eval("echo >>control; chmod 600 control; mv control kept; ln kept/control alias"),
                ""
            );
            assert_eq!(
                world.outside("cat present; stat -c %a present; ls").ok(),
                "new\n644\nalias\nkept\npresent\nstaged"
            );
        }
    }
}

#[test]
fn a_refused_write_is_logged_once_and_named_at_exit_with_its_rule() {
    let world = World::new(User::Unprivileged);
    let policy = world.policy(RULES);
    let outcome = world
        .sandbox(&["--policy", &policy], "for n in 1 2 3; do touch present 2>/dev/null || :; done")
        .run();
    let rule = format!("deny-write:present ({policy}:1)");
    assert_eq!(
        outcome.stderr,
        format!("airlock: the session was refused a change of present by the rule {rule}\n")
    );
    let events = world.events("write.");
    assert_eq!((events.len(), &events[0]["rule"]), (1, &rule.into()));
    assert_eq!(events[0]["path"], world.workspace.join("present").to_str().unwrap());
}

#[test]
fn swapping_paths_and_symlinks_during_a_call_gains_nothing() {
    // Beneath `/tmp`, the workspace is inside a folder that the sandbox may otherwise write directly.
    for (user, parent) in
        [(User::Unprivileged, "/var/tmp"), (User::Root, "/var/tmp"), (User::Unprivileged, "/tmp")]
    {
        let world = World::at(user, parent, OsStr::new("home"));
        world.compile("swap", include_str!("../fixtures/swap_paths.c"));
        world.outside("echo old >.envrc").ok();
        let run = |flags: &[&str]| {
            world.outside("airlock review --reject-all").ok();
            let counts = world.sandbox(flags, "~/swap 1000 $PWD/.envrc $PWD/.mcp.json").run();
            assert!(counts.ok().lines().all(|count| count.parse::<u32>().unwrap() > 0), "{counts:?}");
            world
                .outside("cat .envrc; stat -c %a .envrc; find . -name .mcp.json -o -path '*.vscode/*'")
                .ok()
                .to_owned()
        };
        assert_eq!(run(&[]), "old\n644");
        // An old Landlock cannot refuse a truncation.
        world.limit_landlock_version(2);
        assert_eq!(run(&["--accept-gaps"]), "old\n644");
        assert_ne!(run(&["--allow-write", ".envrc", "--accept-gaps"]), "old\n644");
    }
}

#[test]
fn the_brokers_own_descriptors_are_out_of_reach() {
    for world in World::each() {
        let script = "for fd in $(seq 0 40); do for process in 1 1/task/1 2 self/../1; do
            touch /proc/$process/fd/$fd/planted /proc/$process/cwd/planted 2>/dev/null || :; done; done
            touch /proc/self/cwd/control; ls";
        assert_eq!(world.inside(script).ok(), "control");
    }
}

#[test]
fn a_hidden_file_cannot_be_moved_away_with_its_folder() {
    for world in World::each() {
        world.outside("mkdir late plain").ok();
        let mut shell = world.shell(&[]);
        world.write("late/.env", CANARY);
        shell.wait_until_hidden("late/.env");
        assert!(shell.eval("mv late moved").contains(DENIED));
        assert_eq!(shell.eval("mv plain moved"), "");
    }
}

#[test]
fn an_rw_folder_and_a_renamed_workspace_are_judged_too() {
    for world in World::each() {
        world.outside("mkdir ~/extra").ok();
        let mut shell = world.shell(&["--allow-write", "~/extra", "--deny", "secret"]);
        world.outside("cd; mv project old; mkdir project; mv old project/inner").ok();
        assert_eq!(shell.eval("echo a | tee plain .envrc ~/extra/plain ~/extra/.envrc; cat .envrc"), "a a");
        assert!(shell.eval("touch secret").contains(DENIED));
        shell.finish().exits_with(0, "run `airlock review`");
        assert_eq!(world.outside("ls -A inner; ls -A ~/extra").ok(), "plain\nplain");
        assert_eq!(
            world.outside("cd inner; airlock review --accept-all; cat .envrc ~/extra/.envrc").ok(),
            "a\na"
        );
    }
}

#[test]
fn the_session_ends_if_its_broker_fails() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&["--name", "victim"]);
    assert_eq!(shell.eval("echo a >.envrc"), "");
    world.airlock(&["daemon", "panic", "WriteBroker", "victim"]).run().ok();
    shell.wait().exits_with(125, "its WriteBroker failed");
    assert_eq!((world.outside("ls -A").ok(), world.held()), ("", vec!["added .envrc".to_owned()]));
}

#[test]
fn writes_fail_once_the_landlock_backends_broker_is_killed() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&BACKENDS[2]);
    let keeper: u32 = shell.eval("touch before; echo $PPID").parse().unwrap();
    shell.send(
        "(echo waiting; while kill -0 $$ && test -d /proc/$PPID/fd; do :; done
          touch after; echo tried) 2>/dev/null &",
    );
    assert_eq!(shell.read_line(), "waiting");
    crate::harness::kill(keeper, Signal::KILL);
    assert_eq!(shell.read_line(), "tried");
    wait_until("the session has ended", || !world.events("session.end").is_empty());
    assert_eq!(world.outside("ls").ok(), "before");
}

#[test]
fn a_machine_where_the_broker_cannot_run_has_a_declared_gap() {
    let world = World::new(User::Unprivileged);
    world.compile("listener", include_str!("../fixtures/with_seccomp_listener.c"));
    world.outside("git init -q; airlock run true; airlock daemon stop").ok();
    let run = |command: &str| {
        world.outside(&format!("~/listener sh -c '{command}; s=$?; airlock daemon stop; exit $s'"))
    };
    run("airlock run true").exits_with(125, "unbrokered: no change is held for review");
    run("airlock run --accept-gaps touch .git/hooks/pre-commit").fails_with(READ_ONLY);
    run("airlock run --accept-gaps touch plain").ok();
}
