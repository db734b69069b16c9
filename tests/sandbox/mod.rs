//! What a sandbox lets its processes reach: files, other processes, system calls and resources.

mod backends;
mod conformance;
mod debugging;
mod doctor;
mod file_rules;
mod gpu;
mod hidden_files;
mod isolation;
mod later_sessions;
mod limits;
mod renamed_folders;
mod spares;
mod system_calls;

use crate::harness::{CANARY, World};

/// Creates or replaces the file `path` with one that contains [`CANARY`]. The shell expands `path`.
fn plant(world: &World, path: &str) {
    world
        .outside(&format!("mkdir -p \"$(dirname {path})\"; echo {CANARY} >~/staged; mv ~/staged {path}"))
        .ok();
}
