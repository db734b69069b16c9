//! The state directory goes away under running sessions.

use crate::harness::{RunExt, User, World, has_exited, is_sleep_running, wait_until};

#[test]
fn a_daemon_that_loses_its_state_directory_ends_its_sessions_and_says_why() {
    let removals =
        ["rm -r ~/above/state", "rm -r ~/above/state/*", "mv ~/above/state ~/old", "mv ~/above ~/old"];
    for removal in removals {
        for mut world in World::each() {
            world.state = world.home.join("above/state");
            world.outside("airlock run -d sleep 1000").ok();
            let (mut attached, daemon) = (world.shell(&[]), world.daemon_pid());
            wait_until("it runs", || is_sleep_running(&world.workspace));
            world.outside(removal).ok();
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
        // It ends only when it is killed, by when the new daemon runs.
        world.sandbox(&["-d"], "trap '' TERM; sleep 1000").run().ok();
        let old = world.daemon_pid();
        wait_until("it runs", || is_sleep_running(&world.workspace));
        world.outside("rm -r ~/.airlock; airlock run true").ok();
        wait_until("the old daemon has exited", || has_exited(old));
        assert!(!is_sleep_running(&world.workspace) && world.state.join("audit.open").exists());
        assert_eq!(world.events("").len(), 3);
        world.outside("airlock audit verify; airlock run true").ok();
    });
}

#[test]
fn a_daemon_that_can_still_be_reached_keeps_its_sessions() {
    let (world, clock) = (World::new(User::Unprivileged), World::new(User::Unprivileged));
    let (mut shell, mut doomed) = (world.shell(&[]), clock.shell(&[]));
    world.outside("cd ~/.airlock; chmod 600 *; rm daemon.lock daemon.log control.socket-path").ok();
    // A daemon that loses its directory later tells when this one would have stopped.
    clock.outside("rm -r ~/.airlock").ok();
    doomed.wait().exits_with(125, "removed or moved");
    assert_eq!(shell.eval("echo alive"), "alive");
    assert_eq!(world.daemon_status()["sessions"], 1);
    world.outside("rm -r ~/.airlock").ok();
    shell.wait().exits_with(125, "removed or moved");
}
