//! Records a change that the daemon or a review makes on the host, on a session's behalf.

use std::io;

use airlock_base::AbsPath;
use rustix::fs::OFlags;

use super::blobs::SaveMethod;
use super::journal::Journal;
use crate::file::{Kind, Status, Tree};
use crate::log::{Author, BlobName, Digest, Effect, Record, Snapshot};

impl Journal {
    /// Runs `operation`, which may create, change or remove the host's entry at `path`, between two records. A file for
    /// which `counts_as_absent` holds is recorded as absent.
    pub fn record_change<T>(
        &self,
        path: &AbsPath,
        counts_as_absent: impl Fn(&Status) -> bool,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let (log, launch_path) = (self.writer().map_err(io::Error::other)?, self.launch_path(path));
        if !self.meta.folders.iter().any(|folder| launch_path.is_within(folder)) {
            return operation();
        }
        let capture = || {
            let tree = Tree::default();
            let status = tree.status(path)?.filter(|status| !counts_as_absent(status));
            status.map(|status| self.capture(&tree, path, status)).transpose()
        };
        let old = capture()?;
        let old_status = old.as_ref().map(|old| old.status);
        log.append(&[Record::Before(Author::Session, launch_path.clone(), old)])?;
        let result = operation();
        // Without the second record the change counts as unfinished, and can still be undone.
        if let Ok(new) = capture() {
            let effect = |new: &Snapshot| match old_status {
                Some(old) if old.id != new.status.id => Effect::Created,
                Some(old) if old.stamp() == new.status.stamp() => Effect::Kept(old.id),
                Some(old) => Effect::Rewritten(old.id),
                None => Effect::Created,
            };
            let new = new.map(|new| (effect(&new), new)).map(|(effect, new)| (new, effect));
            log.append(&[Record::After(Author::Session, launch_path, new)]).ok();
        }
        result
    }

    fn capture(&self, tree: &Tree, path: &AbsPath, status: Status) -> io::Result<Snapshot> {
        tree.at(path, |place| {
            let mut snapshot = Snapshot::with_contents(place, status, |file| {
                let name = BlobName::random()?;
                self.save_blob(name, file, &SaveMethod::Copy).map(|()| Some(name))
            })?;
            if status.kind == Kind::File {
                snapshot.digest = Some(Digest::of(place.open(status.id, OFlags::RDONLY)?)?);
            }
            Ok(snapshot.without_exclude_block(path))
        })
    }
}
