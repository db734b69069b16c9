//! Finds the name under which to record a file that a call reaches through a name that it has lost, or through a hard
//! link in a rebuildable folder.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;

use airlock_base::AbsPath;
use airlock_journal::file::{Status, Tree};

use super::Target;
use crate::broker::writes::handler::{Attempt, Stop};

/// What the kernel appends to the path of an open file that has lost that name.
const DELETED_SUFFIX: &[u8] = b" (deleted)";

pub enum Name {
    /// The file has this path.
    Known(AbsPath),
    /// No change of the file needs a record.
    Unrecorded,
    /// The file's only names are outside the writable folders. One may be in the journal, so its contents must not
    /// change.
    Elsewhere,
}

impl Attempt<'_> {
    pub(super) fn name_of(&self, target: Target<'_>) -> Result<Name, Stop> {
        let path = target.path;
        if !target.place.name.is_empty() || !path.as_os_str().as_bytes().ends_with(DELETED_SUFFIX) {
            return Ok(Name::Known(self.recorded_link_to(target).unwrap_or_else(|| path.clone())));
        }
        let status = Status::of(target.place.folder)?;
        let Some((recording, _)) = self.start_recording([(target, false)])?.filter(|_| status.links > 0)
        else {
            return Ok(Name::Unrecorded);
        };
        let has_name = |path: &AbsPath| {
            let named = self.entry_at(path).ok().and_then(|entry| entry.place().status().ok()?);
            named.is_some_and(|named| named.id == status.id)
        };
        let mut known = [path].into_iter().chain(recording.state.open_files.paths(status.id));
        if let Some(path) = known.find(|path| has_name(path)) {
            return Ok(Name::Known(path.clone()));
        }
        // Hardly any program does this, so a search of the whole folder is affordable.
        let (areas, mut found) = (&self.handler.areas, None);
        let root = self.handler.rules.roots.iter().rfind(|root| path.is_within(root));
        let current_root = root.and_then(|root| areas.current_path(areas.root_fd(root)?).ok()?);
        let Some((root, current_root)) = root.zip(current_root) else { return Ok(Name::Elsewhere) };
        Tree::default().walk(&current_root, &mut |entry, inode| {
            if inode == status.id.inode && found.is_none() {
                found = Some(root.join(entry.relative_to(&current_root))).filter(has_name);
            }
            Ok(found.is_none())
        })?;
        Ok(found.map_or(Name::Elsewhere, Name::Known))
    }

    fn recorded_link_to(&self, target: Target<'_>) -> Option<AbsPath> {
        let recorder = self
            .handler
            .journal
            .joined()
            .filter(|recorder| recorder.has_outward_links.load(Ordering::SeqCst))?;
        let status = target.place.status().ok()?.filter(Status::is_hard_linked)?;
        recorder.lock().outward_links.get(&status.id).cloned()
    }

    /// Whether the entry at `path` is a version of a held file. Any other mount is that of a `rw:` rule.
    pub(super) fn is_held_version(&self, path: &AbsPath, status: &Status) -> bool {
        status.is_mount_point && self.handler.rules.journaled_from(path) != Some(path.iter().count() - 1)
    }
}
