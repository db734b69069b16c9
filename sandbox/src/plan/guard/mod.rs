//! The guard keeps paths hidden while a sandbox runs.
//!
//! A path beneath a writable folder is hidden by a mount on that path. But Linux cannot mount on a path that does
//! not exist, and removes the mount when the host replaces the file. So the plan lists those paths in a [`Guard`], a
//! [`GuardScanner`] notices when they appear, and a [`RepairRequest`] has them mounted again.

mod paths;
mod record;
mod repair;
mod scanner;

pub use self::paths::Guard;
pub use self::record::GuardRecord;
pub use self::repair::{MovedRoot, Repair, RepairOutcome, RepairRequest};
pub use self::scanner::{FolderWatcher, GuardScanner, GuardedPath, ScanScope};
