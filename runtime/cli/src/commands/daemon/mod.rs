//! Commands that manage the daemon and its logs: `daemon` and `audit`.

mod audit;
mod lifecycle;
mod log_line;
mod logs;
mod status;

pub use self::audit::AuditCommand;
pub use self::lifecycle::{DaemonCommand, StopArgs};
pub use self::logs::LogsArgs;
pub use self::status::{StatusArgs, fetch_daemon_status};
