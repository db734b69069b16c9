//! Remembers which files an undo has made as exact copies of earlier ones.
//!
//! A journal knows a file by its stamp. When the undo of a later session brings that file back, it has another stamp,
//! and the earlier session must still recognise it. So each journal lists its copies in a file that the others read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;

use foldhash::HashMap;

use super::journal::Journal;
use crate::file::Stamp;
use crate::log::{LogReader, LogWriter, Record};

const FILE_NAME: &str = "copies";

/// The original of each copy.
#[derive(Default)]
pub struct Copies(HashMap<Stamp, Stamp>);

impl Copies {
    /// Reads the lists of all the journals in the store of `journal`.
    pub fn read(journal: &Journal) -> io::Result<Self> {
        let mut copies = Self::default();
        for entry in std::fs::read_dir(journal.folder.join(".."))? {
            let folder = journal.folder.join("..").join(entry?.file_name());
            let file = match File::open(folder.join(FILE_NAME)) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                result => result?,
            };
            // Without the list of a journal that cannot be opened, its copies count as changed by somebody else.
            let Ok(Some(other)) = Journal::open(folder) else { continue };
            let mut reader = LogReader::new(file, other.meta.marker, 0)?;
            while let Some((_, record)) = reader.next_record()? {
                if let Record::Copied { original, copy } = record {
                    copies.0.insert(copy, original);
                }
            }
        }
        Ok(copies)
    }

    /// Whether the two files go back to the same original.
    pub fn are_alike(&self, left: Stamp, right: Stamp) -> bool {
        let first = |stamp| {
            std::iter::successors(Some(stamp), |stamp| self.0.get(stamp).copied())
                .take(self.0.len() + 1)
                .last()
        };
        first(left) == first(right)
    }
}

impl Journal {
    /// Opens this journal's list of copies for appending.
    pub(crate) fn copies_writer(&self) -> io::Result<LogWriter> {
        let file = File::options().append(true).create(true).mode(0o600).open(self.folder.join(FILE_NAME))?;
        Ok(LogWriter::new(file, self.meta.marker))
    }
}
