//! The user keeps control of every session, whatever the disk, the host's folders and the daemon's process do.

mod dead_mount;
mod hanging_mount;
mod renames;
mod revoke;
mod state_dir;
mod stopped_daemon;
mod workers;

use std::path::Path;

use crate::harness::{Background, CANARY, RunExt, World, processes_in, wait_until};

/// Saves a secret as an editor does, by renaming. `path` counts from the home folder.
fn save_secret(world: &World, path: &str) {
    let script = format!("echo {CANARY} >staged; mv staged {path}");
    world.command("sh").args(["-ec", &script]).current_dir(&world.home).run().ok();
}

fn wait_until_hidden(shell: &mut Background, path: &str) {
    wait_until(&format!("{path} is hidden"), || {
        shell.ask(&format!("cat {path}")).contains("Permission denied")
    });
}

/// Whether the `sleep 1000` of a session in `folder` runs.
fn is_sleeping(folder: &Path) -> bool {
    processes_in(folder).iter().any(|(_, command)| command == "sleep 1000 ")
}
