//! The actor that owns a session's pty. It reads all that the program prints into a [`Console`], which clients attach to.

mod attachment;
mod console;
mod emulator;
mod paint;
mod recording;
mod screen;
#[cfg(test)]
mod tests;
mod units;
mod wait;

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::attachment::{Attachment, Output, Parting, Seating};
pub use self::console::{Console, TerminalInfo};
pub use self::paint::reset;
pub(crate) use self::recording::Recording;
pub use self::screen::Size;
pub use self::wait::{Condition, Waited};
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};

/// How a session's terminal is tied to its launcher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tie {
    /// The session ends with its launcher, unless that detaches first.
    #[default]
    Launcher,
    /// The launcher is attached, and the session outlives it.
    Kept,
    /// Nobody is attached.
    Detached,
}

pub(crate) struct Terminal(pub Arc<Console>);

impl Worker for Terminal {
    type Message = ();
    const ROLE: Role = Role::Terminal;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let console = self.0.clone();
        me.node().spawn(async move { Ok(console.pump().await?) });
        Ok(())
    }

    async fn finish(self, _: &Node, reason: &Reason) {
        if let Err(error) = self.0.read_rest() {
            eprintln!("airlock: cannot read a terminal to its end: {error}");
        }
        // A program that ends by itself leaves the terminal as it means to.
        self.0.close(!matches!(reason, Reason::Exited(..128)));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.0.close(true);
    }
}

/// Whether this only says that the other side of a pty is closed.
fn is_hang_up(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}
