//! Finds the folders whose contents a tool can make again, and that a journal therefore leaves out.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Kind, Place, Status};
use airlock_journal::{CACHE_TAG, DEPENDENCY_FOLDER};
use foldhash::HashMap;
use rustix::fs::OFlags;

use super::recording::MAX_CACHED;
use crate::broker::writes::areas::Areas;

/// The Cache Directory Tagging Specification requires a tag to start with this.
const TAG_SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";
/// A tool writes the tag as soon as it has created the folder.
const MAX_TAG_DELAY_NANOSECONDS: i64 = 10_000_000_000;

pub struct RebuildableFolders {
    /// When the sandbox started.
    started: i64,
    /// For each folder that has been looked at, its id if it is tagged. A folder stays tagged while it is being
    /// removed, which can take the tag first.
    known: HashMap<AbsPath, Option<FileId>>,
}

impl RebuildableFolders {
    pub fn new(started: i64) -> Self {
        Self { started, known: HashMap::default() }
    }

    /// The outermost rebuildable folder at or above `path`. The first `depth` components of the path do not count.
    pub fn around(
        &mut self,
        areas: &Areas,
        path: &AbsPath,
        depth: usize,
        is_folder: bool,
    ) -> Option<AbsPath> {
        let ancestors: Vec<&OsStr> = path.ancestor_keys().skip(usize::from(!is_folder)).collect();
        // A branch can be called `node_modules` too.
        let mut folders =
            ancestors.into_iter().rev().skip(depth + 1).take_while(|folder| !is_named(folder, ".git"));
        let found = folders.find(|folder| self.is_rebuildable(areas, folder));
        if path.is_named(CACHE_TAG) && found.is_none() {
            path.parent().iter().for_each(|folder| self.forget(folder));
        }
        found.map(AbsPath::from_root)
    }

    /// Call this when another folder may have taken the name `path`.
    pub fn forget(&mut self, path: &AbsPath) {
        self.known.remove(path);
    }

    /// Whether `folder` has a tag that the session cannot have added to hide its changes of older files.
    pub fn has_tag(&self, folder: Place<'_>) -> bool {
        folder.open_path().is_ok_and(|folder| matches!(self.read_tag(&folder), Some(Some(_))))
    }

    fn is_rebuildable(&mut self, areas: &Areas, path: &OsStr) -> bool {
        if is_named(path, DEPENDENCY_FOLDER) {
            return true;
        }
        let known = self.known.get(path).copied();
        if known == Some(None) {
            return false;
        }
        let path = AbsPath::from_root(path);
        let Ok(folder) = areas.open_judged(&path, OFlags::PATH | OFlags::DIRECTORY) else { return false };
        if known.is_some() && Status::of(&folder).ok().map(|status| status.id) == known.flatten() {
            return true;
        }
        let Some(tagged) = self.read_tag(&folder) else { return false };
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
        }
        self.known.insert(path, tagged);
        tagged.is_some()
    }

    /// The folder's id if it is tagged. The outer `None` means that the tag may not have been written completely yet.
    fn read_tag(&self, folder: &OwnedFd) -> Option<Option<FileId>> {
        let place = Place { folder: folder.as_fd(), name: CACHE_TAG.as_ref() };
        let Some(tag) = place.status().ok()?.filter(|tag| tag.kind == Kind::File) else { return Some(None) };
        let (id, mut signature) = (Status::of(folder).ok()?.id, [0; TAG_SIGNATURE.len()]);
        place.open(tag.id, OFlags::RDONLY).ok()?.read_exact(&mut signature).ok()?;
        let is_genuine = tag.id.born.abs_diff(id.born) <= MAX_TAG_DELAY_NANOSECONDS as u64
            && (tag.changed < self.started || id.born >= self.started);
        Some((signature == *TAG_SIGNATURE && is_genuine).then_some(id))
    }
}

fn is_named(path: &OsStr, name: &str) -> bool {
    path.as_encoded_bytes().rsplit(|byte| *byte == b'/').next() == Some(name.as_bytes())
}
