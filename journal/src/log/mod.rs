//! A journal's log: the records, and how they are stored.

mod frames;
mod record;
mod snapshot;

pub use self::frames::{LogReader, LogWriter, Marker};
pub use self::record::{Author, Checkpoint, CheckpointSource, Effect, Record, RestoreKind};
pub use self::snapshot::{BlobName, Content, Digest, MAX_INLINE_SIZE, Snapshot};
