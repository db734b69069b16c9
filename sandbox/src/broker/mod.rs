//! The broker serves the system calls that a seccomp filter intercepts.
//!
//! There are two kinds: the calls for an agent's locks, and the socket calls of a sandbox that shares the host's
//! network. A process tree can have only one seccomp listener, so one broker serves both kinds.

mod caller;
mod filters;
mod locks;
mod server;
mod sockets;
mod unix_sockets;

pub use self::filters::{install_listener, install_network_filters};
pub use self::locks::LockHandler;
pub use self::server::Broker;
pub use self::sockets::{SocketHandler, SocketRules};
