//! The user keeps control of every session, whatever the disk, the host's folders and the daemon's process do.

use std::path::Path;

use super::{Background, CANARY, RunExt, World, processes_in, wait_until};

/// Saves a secret as an editor does, by renaming. `path` counts from the home folder.
pub fn save_secret(world: &World, path: &str) {
    let script = format!("echo {CANARY} >staged; mv staged {path}");
    world.command("sh").args(["-ec", &script]).current_dir(&world.home).run().ok();
}

pub fn wait_until_hidden(shell: &mut Background, path: &str) {
    wait_until(&format!("{path} is hidden"), || {
        shell.ask(&format!("cat {path}")).contains("Permission denied")
    });
}

/// Whether the `sleep 1000` of a session in `folder` runs.
pub fn is_sleeping(folder: &Path) -> bool {
    processes_in(folder).iter().any(|(_, command)| command == "sleep 1000 ")
}
