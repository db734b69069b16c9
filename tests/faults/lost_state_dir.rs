//! The state directory is removed or moved while sessions run.

use crate::harness::{RunExt, User, World, has_exited, is_sleep_running, wait_until};

/// A command that removes `path`. The first attempt fails if the daemon creates a file there at the same moment.
fn remove(path: &str) -> String {
    format!("rm -r {path} || rm -r {path}")
}

#[test]
fn a_daemon_that_loses_its_state_directory_ends_its_sessions() {
    let removals = [
        remove("~/above/state"),
        remove("~/above/state/*"),
        "mv ~/above/state ~/old".to_owned(),
        "mv ~/above ~/old".to_owned(),
    ];
    for removal in removals {
        for mut world in World::each() {
            world.state = world.home.join("above/state");
            world.outside("airlock run -d sleep 1000").ok();
            let mut attached = world.shell(&[]);
            let daemon = world.daemon_pid();
            wait_until("the session's command runs", || is_sleep_running(&world.workspace));
            world.outside(&removal).ok();
            attached.wait().exits_with(125, "the daemon's state directory was removed or moved");
            wait_until("the daemon has exited", || has_exited(daemon));
            assert!(!is_sleep_running(&world.workspace));
        }
    }
}

#[test]
fn the_old_daemon_leaves_a_new_state_directory_alone() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        // This session ignores SIGTERM, so the old daemon is still stopping it when the new daemon starts.
        world.sandbox(&["-d"], "trap '' TERM; sleep 1000").run().ok();
        let old = world.daemon_pid();
        wait_until("the session's command runs", || is_sleep_running(&world.workspace));
        world.outside(&format!("{}; airlock run true", remove("~/.airlock"))).ok();
        wait_until("the old daemon has exited", || has_exited(old));
        assert!(!is_sleep_running(&world.workspace) && world.state.join("audit.open").exists());
        assert_eq!(world.events("").len(), 3);
        world.outside("airlock audit verify; airlock run true").ok();
    });
}

#[test]
fn a_daemon_that_can_still_be_reached_keeps_its_sessions() {
    let world = World::new(User::Unprivileged);
    let other_world = World::new(User::Unprivileged);
    let (mut shell, mut other_shell) = (world.shell(&[]), other_world.shell(&[]));
    world.outside("cd ~/.airlock; chmod go= *; rm daemon.lock daemon.log control.socket-path").ok();
    // The other daemon loses its state directory later. If the first daemon were going to stop, it would have stopped
    // by the time the other one has.
    other_world.outside(&remove("~/.airlock")).ok();
    other_shell.wait().exits_with(125, "removed or moved");
    assert_eq!(shell.eval("echo alive"), "alive");
    assert_eq!(world.daemon_status()["sessions"], 1);
    world.outside(&remove("~/.airlock")).ok();
    shell.wait().exits_with(125, "removed or moved");
}
