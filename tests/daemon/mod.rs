//! The daemon: its lifecycle, its control socket and its audit log.

mod audit_log;
mod blocking_calls;
mod control_socket;
mod lifecycle;

use crate::harness::{RunExt, User, World, has_exited, wait_until};

/// The version of the control protocol.
const PROTOCOL: u32 = 11;

/// Starts an unrelated daemon that exits after `seconds` of idleness, and waits until it has exited. A daemon that
/// became idle before this call, with a shorter `AIRLOCK_IDLE_EXIT`, would have exited by then.
pub fn wait_for_idle_exit_of_another_daemon(seconds: &str) {
    let world = World::new(User::Unprivileged);
    let mut shell = world.airlock(&["run", "sh"]).env("AIRLOCK_IDLE_EXIT", seconds).background();
    assert_eq!(shell.eval("echo ready"), "ready");
    let daemon = world.daemon_pid();
    shell.finish().ok();
    wait_until("the other daemon has exited", || has_exited(daemon));
}
