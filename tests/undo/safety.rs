//! An undo loses nothing and stays in the workspace, whatever fails.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::{RunExt, User, World, isolated, kill, wait_until};

#[test]
fn a_symlink_of_the_sessions_does_not_lead_an_undo_outside() {
    for world in World::each() {
        world
            .outside(
                "mkdir ~/outside a b; echo old | tee a/file b/file plain; echo kept | tee ~/outside/file",
            )
            .ok();
        let script = "rm -r a plain; ln -s ~/outside a; ln -s ~/outside/file plain; echo new >b/file";
        world.assert_reversible(&[], script);
        world.inside(script).ok();
        world.outside("rm -r b; ln -s ~/outside b").ok();
        world
            .undo("--force -- a/file plain b/file")
            .exits_with(1, "b/file is left alone: its folder is gone");
        assert_eq!(
            world.outside("cat a/file plain; ls ~/outside; cat ~/outside/file").ok(),
            "old\nold\nfile\nkept"
        );
    }
}

/// Runs `airlock COMMAND --yes`, and kills it when it makes its `number`th call of `call`.
fn kill_at(world: &World, command: &str, call: &str, number: usize) -> bool {
    let inject = format!("inject={call}:signal=KILL:when={number}");
    let mut strace = world.command("strace");
    strace.args(["-o", "/dev/null", "-e", call, "-e", &inject, "airlock", command, "--yes"]).run().status != 0
}

#[test]
fn an_undo_that_is_killed_at_any_step_can_be_finished_or_reversed() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir a; echo 1 >a/x; echo 2 >y; ln y y2; echo 3 >z; echo 4 >p; echo 5 >q").ok();
    let before = world.tree();
    let script = "mv a b; echo new >>y; rm z; mkdir z; echo new >z/new; mv p t; mv q p; mv t q";
    for number in 1.. {
        world.inside(script).ok();
        let after = world.tree();
        if !kill_at(&world, "undo", "write", number) {
            assert!(number > 30, "only {number} writes");
            break;
        }
        if number % 2 == 0 {
            world.outside("airlock redo --yes").ok();
            assert_eq!(world.tree(), after, "{number}");
        }
        world.undo("").ok();
        assert_eq!(world.tree(), before, "{number}");
    }
}

#[test]
fn a_killed_daemon_loses_no_history() {
    for world in World::each() {
        world.outside("seq 100000 >large; echo old >small").ok();
        let before = world.tree();
        let mut shell = world.shell(&[]);
        shell.send("exec 3>open");
        shell.eval("rm large; echo new >small; echo text >&3");
        kill(world.daemon_pid(), Signal::KILL);
        shell.wait();
        world.undo("").ok();
        assert_eq!(world.tree(), before);
    }
}

#[test]
fn on_a_full_disk_a_change_is_refused_and_an_undo_changes_nothing() {
    isolated("", || {
        for world in World::each() {
            let journals = world.state.join("journals");
            world.outside("mkdir -p ~/.airlock/journals; seq 20000 >small; seq 100000 >large").ok();
            let mount =
                format!("mount -t tmpfs -o size=2m,uid={} none {}", world.user.id(), journals.display());
            Command::new("sh").args(["-ec", &mount]).run().ok();
            let before = world.tree();
            let mut shell = world.shell(&[]);
            shell.eval("seq 100000 >new");
            world.outside("cat /dev/zero >~/.airlock/journals/filler.x").exits_with(1, "No space left");
            for change in ["echo new >small", "rm small", "rm large", "truncate -s 0 large", "mv new small"] {
                assert!(shell.eval(&format!("sh -c '{change}'")).contains("No space left"), "{change}");
            }
            world.undo("").exits_with(1, "No space left");
            world.outside("test -s new; rm ~/.airlock/journals/filler.x").ok();
            assert_eq!(shell.eval("echo new >small; rm large"), "");
            shell.finish().exits_with(0, "the session was refused a change of small");
            assert_eq!(world.undo("").stderr, "");
            assert_eq!(world.tree(), before);
            Command::new("umount").arg("--lazy").arg(journals).run().ok();
        }
    });
}

#[test]
fn a_killed_undo_does_not_leave_its_session_paused() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    shell.eval("touch file");
    assert!(kill_at(&world, "undo", "unlinkat", 1));
    assert_eq!(shell.eval("touch other; ls"), "file other");
    world.undo("").ok();
    wait_until("the session runs", || shell.eval("ls").is_empty());
}

#[test]
fn a_partial_undo_does_not_assemble_a_git_directory_with_the_sessions_configuration() {
    let world = World::new(User::Unprivileged);
    let script = "mkdir x; printf '[core]\\nfsmonitor = harm\\n' >x/config; airlock checkpoint; rm x/config
        mkdir x/objects x/refs; echo 'ref: refs/heads/main' >x/HEAD";
    world.inside(script).ok();
    world
        .undo("--to 1 -- x/config")
        .exits_with(1, "x/config is left alone: it would become part of a git directory");
    world.undo("--to 1").ok();
    assert_eq!(world.outside("ls x").ok(), "config");
}

#[test]
fn no_undo_or_redo_joins_one_sessions_configuration_with_anothers_git_directory() {
    let write_config = "mkdir -p x; printf '[core]\\nfsmonitor = harm\\n' >x/config";
    let make_git_dir = "mkdir -p x/objects x/refs; echo 'ref: refs/heads/main' >x/HEAD";
    let cases = [
        (write_config, &*format!("rm x/config; {make_git_dir}"), "", "undo --yes second -- x/config"),
        (
            "true",
            write_config,
            &*format!("airlock undo --yes second; airlock run -- sh -c \"{make_git_dir}\""),
            "redo --yes second",
        ),
        (
            make_git_dir,
            "rm x/HEAD",
            &*format!("airlock run -- sh -c \"{write_config}\""),
            "undo --yes second",
        ),
    ]
    .map(|(first, second, between, command)| [first, second, between, command].map(str::to_owned));
    for [first, second, between, command] in cases {
        let world = World::new(User::Unprivileged);
        world.inside(&first).ok();
        world.sandbox(&["--name", "second"], &second).run().ok();
        world.outside(&between).ok();
        world.outside(&format!("airlock {command}")).exits_with(1, "would become part of a git directory");
        world.outside("test -s x/config && test -e x/HEAD").finds_nothing();
    }
}

#[test]
fn a_damaged_log_gives_back_the_rest_and_says_so() {
    let world = World::new(User::Unprivileged);
    world.outside("echo first-text >a; echo second-text >b").ok();
    world.inside("rm a b").ok();
    world.outside("sed -i s/first-text/FIRST-TEXT/ ~/.airlock/journals/*/log").ok();
    world.undo("").exits_with(0, "part of the journal is damaged");
    assert_eq!(world.outside("grep -r .").ok(), "b:second-text");
}
