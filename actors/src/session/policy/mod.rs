//! The policy of a running session: the changes that an operator makes to it, and a snapshot of it.

mod explanation;
mod live;
mod request;
mod snapshot;

pub use self::explanation::explain;
pub use self::live::{LivePolicy, PendingRecord, PolicySummary, PreparedReload, can_open};
pub use self::request::{RequestServer, allows_connection};
pub use self::snapshot::PolicySnapshot;
