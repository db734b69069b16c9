//! What every test is built from.

mod hanging_mount;
mod isolated;
mod manual;
mod mcp;
mod model;
mod portal;
mod probes;
mod process;
mod server;
mod tls;
mod tmux;
mod world;

use std::time::{Duration, Instant};

pub use hanging_mount::HangingMount;
pub use isolated::isolated;
pub use manual::{read_repository_file, yaml_examples};
pub use mcp::Mcp;
pub use model::{Api, ScriptedModel};
pub use portal::Portal;
pub use probes::{is_sleeping, save_secret, wait_until_hidden};
pub use process::{Background, Ran, RunExt, descendants, kill, processes_in};
pub use server::Server;
pub use tls::{Authority, TlsServer};
pub use tmux::Tmux;
pub use world::{CANARY, SECRET, SHELL_TOOLS, User, World};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
