//! An agent's state survives a killed daemon, a full disk and a damaged stand-in.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{CLAUDE, HISTORY, LOGIN, SETTINGS, SHARED_FILE, SmallDisk, as_claude, json_at, save};
use crate::harness::{RunExt, User, World, isolated, kill, wait_until};

fn change_everything() -> String {
    let saves =
        [LOGIN, SETTINGS, SHARED_FILE, "../.claude/unknown"].map(|path| save(path, &json!({"model": "new"})));
    format!("{}; seq 3000 >>{HISTORY}", saves.join("; "))
}

fn assert_all_saved(world: &World) {
    for path in [LOGIN, SETTINGS, SHARED_FILE] {
        assert_eq!(json_at(world, path), json!({"model": "new"}));
    }
    world.outside(&format!("{{ echo old; seq 3000; }} | cmp - {HISTORY}")).ok();
    as_claude(world, "grep new ~/.claude/unknown").ok();
    assert_eq!(world.outside("ls ~/.airlock/stand-ins").ok(), "");
}

#[test]
fn the_next_daemon_saves_the_state_that_a_killed_daemon_left() {
    for world in World::each() {
        world.write(HISTORY, "old\n");
        let mut shell = world.shell(&CLAUDE);
        let daemon = world.daemon_pid();
        kill(daemon, Signal::STOP);
        shell.eval(&format!("{}; touch ~/.claude/local", change_everything()));
        kill(daemon, Signal::KILL);
        shell.wait().exits_with(125, "lost the daemon");
        assert_eq!(world.outside("ls ~/.claude/*.json ~/.claude/.c* 2>/dev/null || :").ok(), "");
        wait_until("the next daemon has saved the state", || {
            world.inside("true").stderr.contains("/.claude/local was not kept")
        });
        assert_all_saved(&world);
    }
}

#[test]
fn the_next_launch_saves_the_state_that_did_not_fit_on_a_full_disk() {
    isolated("", || {
        for world in World::each() {
            let disk = SmallDisk::at(&world, &world.home.join(".claude"));
            for path in [LOGIN, SETTINGS, SHARED_FILE] {
                world.write(path, r#"{"model": "old"}"#);
            }
            world.write(HISTORY, "old\n");
            let mut shell = world.shell(&CLAUDE);
            let filler = disk.fill();
            assert_eq!(shell.eval(&change_everything()), "");
            let outcome = shell.finish();
            outcome.exits_with(0, "No space left on device");
            outcome.exits_with(0, "the agent's next launch saves them");
            for path in [LOGIN, SETTINGS, SHARED_FILE] {
                assert_eq!(json_at(&world, path), json!({"model": "old"}));
            }
            assert_eq!(world.read(HISTORY), "old\n");
            drop(filler);
            assert_eq!(as_claude(&world, &format!("cat {LOGIN}")).ok(), r#"{"model":"new"}"#);
            assert_all_saved(&world);
        }
    });
}

#[test]
fn a_full_state_disk_stops_the_launch_and_does_not_damage_the_hosts_files() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let disk = SmallDisk::at(&world, &world.state.join("stand-ins"));
        for path in [LOGIN, SETTINGS] {
            world.write(path, r#"{"model": "old"}"#);
        }
        let mut shell = world.shell(&CLAUDE);
        let _filler = disk.fill();
        let outcome = as_claude(&world, "true");
        outcome.exits_with(125, "the disk that holds Airlock's state directory is full");
        assert!(!outcome.stderr.contains("repair"), "{outcome:#?}");
        let overwrite =
            format!(r#"for f in {LOGIN} {SETTINGS}; do /bin/printf '{{"model": "%09000d"}}' 1 >$f; done"#);
        assert!(shell.eval(&overwrite).contains("No space left"));
        shell.finish().exits_with(0, "the last good version is kept");
        for path in [LOGIN, SETTINGS] {
            assert_eq!(json_at(&world, path), json!({"model": "old"}));
        }
    });
}

#[test]
fn mounted_settings_are_saved_in_place_or_reported_once_if_read_only() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        for path in ["../real.json", "../.claude.json", "../store/settings.json"] {
            world.write(path, r#"{"model": "old"}"#);
        }
        world.outside("mkdir ~/.claude; ln -s ~/store/settings.json ~/.claude").ok();
        let as_root =
            |script| Command::new("sh").args(["-ec", script]).current_dir(&world.home).run().ok().to_owned();
        as_root("mount --bind real.json .claude.json; mount --bind -o ro store store");
        assert_eq!(as_claude(&world, &save("../.claude.json", &json!({"model": "a longer one"}))).stderr, "");
        assert_eq!(json_at(&world, "../real.json"), json!({"model": "a longer one"}));
        as_claude(&world, &save(SETTINGS, &json!({"model": "new"}))).exits_with(0, "Read-only file system");
        assert_eq!(as_claude(&world, "true").stderr, "");
        world.outside("grep new ~/.airlock/unsaved/*/*/settings.json").ok();
        as_root("umount --lazy .claude.json store");
    });
}

#[test]
fn a_setting_that_the_host_removes_later_is_not_brought_back() {
    let world = World::new(User::Unprivileged);
    world.write(SETTINGS, r#"{"model": "old", "theme": "t"}"#);
    let mut shell = world.shell(&CLAUDE);
    let daemon = world.daemon_pid();
    kill(daemon, Signal::STOP);
    assert_eq!(shell.eval(&save(SETTINGS, &json!({"model": "new", "theme": "t"}))), "");
    super::wait_for_next_file_time();
    world.write(SETTINGS, r#"{"theme": "t"}"#);
    kill(daemon, Signal::CONT);
    shell.finish().exits_with(0, "the later change wins");
    assert_eq!(json_at(&world, SETTINGS), json!({"theme": "t"}));
}

#[test]
fn removing_a_running_sessions_stand_in_removes_no_file_from_the_host() {
    let world = World::new(User::Unprivileged);
    for path in [LOGIN, SHARED_FILE] {
        world.write(path, "[1]");
    }
    let mut shell = world.shell(&CLAUDE);
    world.outside("rm -r ~/.airlock/stand-ins").ok();
    shell.finish().exits_with(0, "was removed or moved during the session");
    assert_eq!([world.read(LOGIN), world.read(SHARED_FILE)], ["[1]", "[1]"]);
}

#[test]
fn a_stand_in_with_a_damaged_record_is_kept_and_reported() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&CLAUDE);
    shell.eval("echo kept >~/.claude/note");
    kill(world.daemon_pid(), Signal::KILL);
    shell.wait().exits_with(125, "lost the daemon");
    world.outside("truncate -s 20 ~/.airlock/stand-ins/*/record").ok();
    as_claude(&world, "true").exits_with(0, "its `record` file is damaged");
    assert_eq!(world.outside("cat ~/.airlock/stand-ins/*/files/note").ok(), "kept");
}
