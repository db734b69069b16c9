//! A session's journal, which the write brokers of the session and of its tools append to.
//!
//! The brokers write the log themselves, so the daemon keeps nothing for each change. It creates the journal, saves
//! large files, and interrupts the brokers for a checkpoint or an undo.

mod actor;
mod handle;
mod interruption;

pub use self::actor::{remove_expired, start};
pub use self::handle::{BrokerLink, JournalSettings, SessionJournal};
pub use self::interruption::Interruption;

/// The most changed paths that the daemon reads from one journal, which bounds its memory.
pub const MAX_PATHS_IN_DAEMON: usize = 100_000;
