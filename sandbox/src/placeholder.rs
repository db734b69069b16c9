//! Placeholders: the inert files on the host that a session's versions of new held files are mounted on.

use airlock_journal::file::{Kind, Status};
use rustix::fs::{FileType, Mode, Stat};

/// The mode of a placeholder. The sticky bit means nothing for a file, so no other empty file has it.
pub const MODE: Mode = Mode::from_raw_mode(0o1644);
const STICKY_BIT: u32 = 0o1000;

/// Whether `stat` describes a placeholder. A placeholder that somebody has written to is a real file.
pub fn is_placeholder(stat: &Stat) -> bool {
    let has_type = matches!(FileType::from_raw_mode(stat.st_mode), FileType::RegularFile | FileType::Socket);
    has_type && stat.st_size == 0 && Mode::from_raw_mode(stat.st_mode).contains(Mode::SVTX)
}

/// Like [`is_placeholder`], for the status that a journal records.
pub fn is_placeholder_status(status: &Status) -> bool {
    matches!(status.kind, Kind::File | Kind::Socket) && status.size == 0 && status.mode & STICKY_BIT != 0
}
