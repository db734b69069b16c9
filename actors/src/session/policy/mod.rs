//! The policy of a running session: the changes that an operator makes to it, and a snapshot of it.

mod live;
mod snapshot;

pub use self::live::{LivePolicy, PendingRecord, PolicySummary, PreparedReload};
pub use self::snapshot::PolicySnapshot;
