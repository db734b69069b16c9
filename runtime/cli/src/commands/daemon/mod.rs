//! Commands that manage the daemon and its logs: `daemon` and `audit`.

mod audit;
mod lifecycle;
mod log_line;
mod logs;
mod status;

pub use self::audit::AuditCommand;
pub use self::lifecycle::{DaemonCommand, StopArgs};
pub use self::status::fetch_daemon_status;
