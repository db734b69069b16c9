//! What the helper and a sandbox's first process do on every system.

pub(crate) mod command;
pub(crate) mod first;
pub mod helper;
mod inherited;
pub(crate) mod keeper;
pub(crate) mod monitor;
pub mod probe;
pub(crate) mod stdio;

pub use inherited::raise_own_limits;

pub use self::stdio::open_pty;
