//! The journals in a state directory.
//!
//! Each is a folder `journals/SESSION`, with the description `meta.json`, the `log`, and a file for each large content.
//! The log is locked while a session can append to it, and the folder while it is restored from or removed.

mod blobs;
mod contents;
mod copies;
mod expiry;
mod host_change;
mod journal;
mod meta;

use std::fs;
use std::io::{self, ErrorKind};

use airlock_base::{AbsPath, Context};

pub use self::blobs::SaveMethod;
pub(crate) use self::contents::{Contents, Source};
pub use self::expiry::{Cleaned, Selection};
pub use self::journal::{Journal, LiveJournal};
pub use self::meta::{Meta, Retention, Unavailable};
use crate::JournalError;

/// The extension of the empty file that takes the place of a removed journal.
const REMOVED: &str = "removed";

/// The journals of one state directory.
#[derive(Debug, Clone)]
pub struct Store {
    folder: AbsPath,
}

impl Store {
    /// The store in `state_dir`. It need not exist yet.
    pub fn new(state_dir: &AbsPath) -> Self {
        Self { folder: state_dir.join("journals") }
    }

    /// Creates the journal that `meta` describes.
    pub fn create(&self, meta: Meta) -> io::Result<LiveJournal> {
        LiveJournal::create(self.folder.join(&meta.session), meta)
    }

    /// The journal of the session with the id `session`. `None` if the session has changed nothing.
    pub fn open(&self, session: &str) -> Result<Option<Journal>, JournalError> {
        let folder = self.folder.join(session);
        match Journal::open(folder.clone())? {
            None if folder.with_extension(REMOVED).exists() => Err(JournalError::Removed(session.to_owned())),
            Some(Journal { meta: Meta { unavailable: Some(cause), session, .. }, .. }) => {
                Err(JournalError::Unavailable { session, cause })
            }
            journal => Ok(journal),
        }
    }

    /// The journals that can be opened, oldest first.
    pub fn list(&self) -> Result<Vec<Journal>, JournalError> {
        let folders = self.entries()?.into_iter().filter(|path| path.extension().is_none());
        // The error of a journal that cannot be opened is reported when a user asks for its session.
        let mut journals: Vec<Journal> = folders.filter_map(|folder| Journal::open(folder).ok()?).collect();
        journals.sort_by(|left, right| left.meta.started.cmp(&right.meta.started));
        Ok(journals)
    }

    fn entries(&self) -> Result<Vec<AbsPath>, JournalError> {
        let paths = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listing => listing.and_then(|listing| {
                listing.map(|entry| Ok(self.folder.join(entry?.file_name()))).collect::<io::Result<_>>()
            }),
        };
        Ok(paths.context(format_args!("list {}", self.folder))?)
    }
}
