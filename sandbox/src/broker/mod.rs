//! The broker serves the system calls that a seccomp filter intercepts.
//!
//! There are three kinds: the calls that change files, the calls for an agent's locks, and the socket calls of a
//! sandbox that shares the host's network. A process tree can have only one seccomp listener, so one broker serves all.

mod caller;
mod filters;
mod locks;
mod server;
mod sockets;
mod unix_sockets;
mod writes;

pub use self::caller::CallingProcess;
pub use self::filters::{InterceptedCalls, SandboxFilter, can_intercept_calls};
pub use self::locks::LockHandler;
pub use self::server::Broker;
pub use self::sockets::{SocketHandler, SocketRules};
pub use self::writes::WriteHandler;
#[cfg(any(test, feature = "fuzz"))]
pub use self::writes::fuzz::FuzzedTree;
