//! The top of the supervisor tree: the root, the session registry and the control socket.

mod control;
mod handle;
mod registry;
mod root;

pub use self::handle::{ConnectionHandler, Daemon};
pub use self::registry::AdmissionError;
pub use self::root::Config;
