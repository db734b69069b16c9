//! I/O on tokio that all actors share: framed Unix sockets, and calls that can block.

mod blocking;
pub(crate) mod channel;
mod stopwatch;

pub use self::blocking::unblock;
pub(crate) use self::blocking::{BlockingDrop, try_unblock};
pub use self::channel::{Channel, Receiver, Sender, register_fd};
pub use self::stopwatch::Stopwatch;
