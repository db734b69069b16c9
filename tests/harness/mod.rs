//! What every test is built from.

mod isolated;
mod mcp;
mod model;
mod portal;
mod process;
mod server;
mod tls;
mod tmux;
mod world;

use std::time::{Duration, Instant};

pub use isolated::isolated;
pub use mcp::Mcp;
pub use model::{Api, ScriptedModel};
pub use portal::Portal;
pub use process::{Background, Ran, RunExt, descendants, kill, processes_in};
pub use server::Server;
pub use tls::{Authority, TlsServer};
pub use tmux::Tmux;
pub use world::{CANARY, SECRET, User, World};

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
