//! The records of a log. Every path is as it was at the session's launch, and every time is in nanoseconds since 1970.
//!
//! These types are a stored format. Fields are encoded by position, and variants by name.

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::file::{FileId, Stamp};

/// One entry of a log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Record {
    /// The path is about to change. The snapshot is what is there now, or `None` if nothing is.
    Before(Author, AbsPath, Option<Snapshot>),
    /// The snapshot is what is at the path now. Unlike [`Self::Before`], this announces no change.
    Saved(Author, AbsPath, Option<Snapshot>),
    /// The change is done, or has failed. The snapshot is what is at the path now, with how it got there.
    After(Author, AbsPath, Option<(Snapshot, Effect)>),
    /// The state of a file that the session had opened for writing, once the session has closed it.
    Written {
        /// The file.
        snapshot: Snapshot,
        /// Whether the file is still open, and this is only its state at a checkpoint or a pause.
        is_still_open: bool,
    },
    /// The session is changing this rebuildable folder, and nothing in it is saved.
    Unsaved(AbsPath),
    /// A point to which the session can be undone.
    Checkpoint(Checkpoint),
    /// An undo or a redo starts.
    RestoreStart {
        /// Which of the two.
        kind: RestoreKind,
        /// For an undo of every path, the offset that it goes back to.
        back_to: Option<u64>,
    },
    /// The undo or the redo has ended.
    RestoreEnd {
        /// Whether every path was restored.
        is_complete: bool,
    },
    /// A restore has made a file with exactly the contents of an earlier one. This is not in the log, but in the
    /// journal's list of copies.
    Copied {
        /// The earlier file.
        original: Stamp,
        /// The new file.
        copy: Stamp,
    },
    /// No change that an earlier record has left unfinished can have continued after this time.
    End(i64),
}

/// Who has made a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    /// The session or one of its tools.
    Session,
    /// An undo or a redo.
    Restore,
}

/// What a change has done to a file. An id is the one that the file had before, which overlayfs does not keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// The file is new.
    Created,
    /// The file is new, and open for writing.
    CreatedOpen,
    /// The file has the same contents as before. Its name or its attributes may be new.
    Kept(FileId),
    /// The file's contents have changed.
    Rewritten(FileId),
    /// The file is open for writing.
    Opened(FileId),
}

/// A point to which a session can be undone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// When it was made.
    pub time: i64,
    /// Who made it.
    pub source: CheckpointSource,
    /// The name that it was given.
    pub name: Option<String>,
}

/// Who has made a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckpointSource {
    /// Airlock, when the user sent a prompt.
    Prompt,
    /// The user, from outside the session.
    User,
    /// A program in the session.
    Session,
}

/// The direction of a restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum RestoreKind {
    /// Reverses the session's changes.
    Undo,
    /// Reverses the newest undo that has not been reversed.
    Redo,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::{Kind, Status};
    use crate::log::{Content, Digest};

    /// The records of `examples`, as version 1 of the format has stored them. This text must never change.
    const VERSION_1: &str = include_str!("version-1.hex");

    fn examples() -> Vec<Record> {
        let (id, path) = (FileId { inode: 1, born: 2 }, AbsPath::from_root("a"));
        let status = |kind| Status {
            id,
            kind,
            mode: 3,
            user: 4,
            group: 5,
            links: 6,
            size: 7,
            modified: 8,
            changed: 9,
            is_mount_point: false,
        };
        let blob = Content::Blob(rmp_serde::from_slice(&[10]).unwrap());
        let file =
            Snapshot { content: Some(blob), digest: Digest::of(&b"b"[..]).ok(), ..status(Kind::File).into() };
        let link = Snapshot { content: Some(Content::Inline(b"c".to_vec())), ..status(Kind::Symlink).into() };
        let checkpoint =
            |source| Record::Checkpoint(Checkpoint { time: 11, source, name: Some("d".to_owned()) });
        let mut records = vec![
            Record::Before(Author::Session, path.clone(), Some(link)),
            Record::Saved(Author::Restore, path.clone(), None),
            Record::Written { snapshot: file, is_still_open: true },
            Record::Unsaved(path.clone()),
            Record::RestoreStart { kind: RestoreKind::Undo, back_to: Some(12) },
            Record::RestoreStart { kind: RestoreKind::Redo, back_to: None },
            Record::RestoreEnd { is_complete: true },
            Record::End(13),
            Record::Copied { original: status(Kind::File).stamp(), copy: status(Kind::File).stamp() },
        ];
        records.extend(
            [CheckpointSource::Prompt, CheckpointSource::User, CheckpointSource::Session].map(checkpoint),
        );
        let effects = [
            Effect::Created,
            Effect::CreatedOpen,
            Effect::Kept(id),
            Effect::Rewritten(id),
            Effect::Opened(id),
        ];
        for (kind, effect) in
            [Kind::Folder, Kind::Pipe, Kind::Socket, Kind::Device, Kind::File].into_iter().zip(effects)
        {
            records.push(Record::After(Author::Session, path.clone(), Some((status(kind).into(), effect))));
        }
        records
    }

    #[test]
    fn every_record_of_version_1_can_be_read() {
        let stored = hex::decode(VERSION_1.replace('\n', "")).unwrap();
        let records: Vec<Record> = rmp_serde::from_slice(&stored).unwrap();
        assert_eq!(format!("{records:?}"), format!("{:?}", examples()));
    }
}
