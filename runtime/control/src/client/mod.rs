//! The blocking client of the control socket. The command line uses it, and so needs no async runtime.

mod connection;
mod pending;
mod socket;
mod stop;

pub use self::connection::Client;
pub use self::pending::PendingConnection;
pub use self::stop::stop_daemon;
