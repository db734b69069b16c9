//! A killed daemon, and a full disk.

use rustix::process::Signal;
use serde_json::json;

use super::{CLAUDE, HISTORY, LOGIN, PLAIN, SETTINGS, SmallDisk, as_claude, json_at, save};
use crate::harness::{User, World, isolated, kill, wait_until};

fn change_everything() -> String {
    let saves =
        [LOGIN, SETTINGS, PLAIN, "../.claude/unknown"].map(|path| save(path, &json!({"model": "new"})));
    format!("{}; seq 3000 >>{HISTORY}", saves.join("; "))
}

fn assert_all_saved(world: &World) {
    [LOGIN, SETTINGS, PLAIN]
        .iter()
        .for_each(|path| assert_eq!(json_at(world, path), json!({"model": "new"})));
    world.outside(&format!("{{ echo old; seq 3000; }} | cmp - {HISTORY}")).ok();
    as_claude(world, "grep new ~/.claude/unknown").ok();
    assert_eq!(world.outside("ls ~/.airlock/stand-ins").ok(), "");
}

#[test]
fn what_a_killed_daemon_had_not_saved_the_next_one_saves() {
    for world in World::each() {
        world.write(HISTORY, "old\n");
        let (mut shell, daemon) = (world.shell(&CLAUDE), world.daemon_pid());
        kill(daemon, Signal::STOP);
        shell.ask(&format!("{}; touch ~/.claude/local", change_everything()));
        kill(daemon, Signal::KILL);
        shell.wait().exits(125, "lost the daemon");
        assert_eq!(world.outside("ls ~/.claude/*.json ~/.claude/.c* 2>/dev/null || :").ok(), "");
        wait_until("the next daemon has saved it", || {
            world.inside("true").err.contains("/.claude/local was not kept")
        });
        assert_all_saved(&world);
    }
}

#[test]
fn what_a_full_disk_kept_from_being_saved_the_next_launch_saves() {
    isolated("", || {
        for world in World::each() {
            let disk = SmallDisk::at(&world, &world.home.join(".claude"));
            [LOGIN, SETTINGS, PLAIN].iter().for_each(|path| world.write(path, r#"{"model": "old"}"#));
            world.write(HISTORY, "old\n");
            let (mut shell, filler) = (world.shell(&CLAUDE), disk.fill());
            assert_eq!(shell.ask(&change_everything()), "");
            let ran = shell.finish();
            ran.exits(0, "No space left on device");
            ran.exits(0, "the agent's next launch saves them");
            [LOGIN, SETTINGS, PLAIN]
                .iter()
                .for_each(|path| assert_eq!(json_at(&world, path), json!({"model": "old"})));
            assert_eq!(world.read(HISTORY), "old\n");
            drop(filler);
            assert_eq!(as_claude(&world, &format!("cat {LOGIN}")).ok(), r#"{"model":"new"}"#);
            assert_all_saved(&world);
        }
    });
}

#[test]
fn a_full_state_disk_is_named_at_launch_and_costs_the_host_nothing_later() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let disk = SmallDisk::at(&world, &world.state.join("stand-ins"));
        [LOGIN, SETTINGS].iter().for_each(|path| world.write(path, r#"{"model": "old"}"#));
        let (mut shell, _filler) = (world.shell(&CLAUDE), disk.fill());
        let ran = as_claude(&world, "true");
        ran.exits(125, "the disk that holds Airlock's state directory is full");
        assert!(!ran.err.contains("repair"), "{ran:#?}");
        let overwrite =
            format!(r#"for f in {LOGIN} {SETTINGS}; do /bin/printf '{{"model": "%09000d"}}' 1 >$f; done"#);
        assert!(shell.ask(&overwrite).contains("No space left"));
        shell.finish().exits(0, "the last good version stands");
        [LOGIN, SETTINGS].iter().for_each(|path| assert_eq!(json_at(&world, path), json!({"model": "old"})));
    });
}

#[test]
fn removing_a_live_stand_in_removes_nothing_of_the_hosts() {
    let world = World::new(User::Unprivileged);
    [LOGIN, PLAIN].iter().for_each(|path| world.write(path, "[1]"));
    let mut shell = world.shell(&CLAUDE);
    world.outside("rm -r ~/.airlock/stand-ins").ok();
    shell.finish().exits(0, "was removed during the session");
    assert_eq!([world.read(LOGIN), world.read(PLAIN)], ["[1]", "[1]"]);
}

#[test]
fn a_stand_in_with_a_damaged_record_is_kept_and_named() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&CLAUDE);
    shell.ask("echo kept >~/.claude/note");
    kill(world.daemon_pid(), Signal::KILL);
    shell.wait().exits(125, "lost the daemon");
    world.outside("truncate -s 20 ~/.airlock/stand-ins/*/record").ok();
    as_claude(&world, "true").exits(0, "its record is damaged");
    assert_eq!(world.outside("cat ~/.airlock/stand-ins/*/files/note").ok(), "kept");
}
