//! A mount in one session's workspace stops responding.

use crate::harness::{HangingMount, RunExt, User, World, is_sleep_running, isolated, wait_until};

#[test]
fn a_dead_mount_stalls_only_its_own_session() {
    isolated("", || {
        User::both_in_parallel(|user| {
            let world = World::new(user);
            world.outside("mkdir -p stalled/data/mount healthy").ok();
            let folder = world.workspace.join("stalled");
            let mut mount = HangingMount::over(&folder.join("data/mount"), &world);
            let mut stalled = world.shell(&["-C", "stalled", "--name", "stalled"]);
            let mut healthy = world.shell(&["-C", "healthy"]);
            stalled.send("sleep 1000 &");
            wait_until("the session's command runs", || is_sleep_running(&folder));

            mount.hang();
            // A change elsewhere in the stalled session's workspace does not touch the mount.
            world.save_canary("project/stalled/.env");
            stalled.wait_until_hidden(".env");
            world.outside("mv stalled/data stalled/moved").ok();
            mount.wait_for_request();

            world.save_canary("project/healthy/.env");
            healthy.wait_until_hidden(".env");
            world.sandbox(&["-C", "healthy"], "true").background().wait().ok();
            let revoked = world.airlock(&["session", "revoke", "stalled"]).background().wait();
            assert!(revoked.ok().starts_with("revoked"));
            assert!(!is_sleep_running(&folder));
            mount.unmount();
            stalled.wait().exits_with(125, "a file system does not answer");
            assert_eq!(healthy.eval("echo alive"), "alive");
        });
    });
}

#[test]
fn a_session_is_ended_if_a_dead_mount_prevents_protecting_its_paths() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        world.outside("mkdir -p data/mount").ok();
        let mut mount = HangingMount::over(&world.workspace.join("data/mount"), &world);
        let mut shell = world.shell(&[]);
        shell.send("sleep 1000 &");
        // While the mount responds, the same change is harmless.
        world.outside("mv data moved").ok();
        world.save_canary("project/moved/.env");
        shell.wait_until_hidden("moved/.env");
        wait_until("the session's command runs", || is_sleep_running(&world.workspace));

        mount.hang();
        world.outside("mv moved data").ok();
        mount.wait_for_request();
        wait_until("the session's processes have ended", || !is_sleep_running(&world.workspace));
        mount.unmount();
        shell.wait().exits_with(125, "changed paths cannot be protected again");
    });
}
