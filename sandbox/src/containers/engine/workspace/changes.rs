//! The upper layer of one overlay, with a container's changes. Where the session later changes or removes the same
//! file, the session's change wins.
//!
//! The container can change the layer at any moment, so no lookup in it follows a symlink.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown};

use airlock_base::folder::remove_tree;
use airlock_base::{AbsPath, is_absent};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, renameat, statat};
use rustix::io::Errno;

use super::{Layers, unused_path};
use crate::sys::linux::this_process::open_without_links;

/// Identifies the state of an entry beneath the upper layer: its inode number, and for a file the time of its last
/// change.
type Version = (u64, Option<(i64, i64)>);

pub struct Changes {
    folder: AbsPath,
    /// For each entry that covers one of the workspace's, the version that it covers.
    covered: BTreeMap<AbsPath, Version>,
}

impl Changes {
    pub fn create(layers: &Layers, (user, group): (u32, u32)) -> io::Result<Self> {
        let changes = Self { folder: unused_path(&layers.changes)?, covered: BTreeMap::new() };
        [changes.upper(), changes.work(), changes.mount_point()].iter().try_for_each(fs::create_dir_all)?;
        fs::set_permissions(changes.upper(), layers.workspace.metadata()?.permissions())?;
        chown(changes.upper(), Some(user), Some(group)).map(|()| changes)
    }

    pub fn upper(&self) -> AbsPath {
        self.folder.join("upper")
    }

    pub fn work(&self) -> AbsPath {
        self.folder.join("work")
    }

    /// An empty folder.
    pub fn mount_point(&self) -> AbsPath {
        self.folder.join("mount-point")
    }

    /// Adds the entries at the top of the layer to `names`, up to a total of `limit`.
    pub fn add_names(&self, names: &mut BTreeSet<String>, limit: usize) -> io::Result<()> {
        for entry in self.upper().read_dir()?.take(limit.saturating_sub(names.len())) {
            names.insert(entry?.file_name().to_string_lossy().into_owned());
        }
        Ok(())
    }

    /// The overlay must no longer exist.
    pub fn remove(self) -> io::Result<()> {
        remove_tree(&self.folder)
    }

    /// Takes out each entry that covers something which the session has changed since. Returns whether there was any.
    pub fn remove_outdated(&mut self, layers: &Layers) -> io::Result<bool> {
        let before = std::mem::take(&mut self.covered);
        let (mut folders, mut has_removed) = (vec![AbsPath::from_root("/")], false);
        while let Some(folder) = folders.pop() {
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
            let upper = match open_without_links(&folder.stored_in(&self.upper()), flags, Mode::empty()) {
                Err(error) if has_moved(&error) => continue,
                upper => upper?,
            };
            for entry in Dir::read_from(&upper)?.map_while(Result::ok) {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name == "." || name == ".." {
                    continue;
                }
                let path = folder.join(name);
                let beneath = entry_beneath(layers, &path);
                if beneath.is_none() && !before.contains_key(&path) {
                    continue;
                }
                let Ok(own) = statat(&upper, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let is_folder = FileType::from_raw_mode(own.st_mode).is_dir();
                let version = beneath.as_ref().map(|it| (it.ino(), (!it.is_dir()).then(|| change_time(it))));
                let is_outdated = match before.get(&path) {
                    Some(covered) => version != Some(*covered),
                    // The two folders are merged.
                    None if is_folder && beneath.as_ref().is_some_and(Metadata::is_dir) => false,
                    None => beneath
                        .as_ref()
                        .is_some_and(|it| change_time(it) > (own.st_ctime, own.st_ctime_nsec as i64)),
                };
                if is_outdated {
                    // A container may be using a folder, so the entry is only moved.
                    match renameat(&upper, name, CWD, &*unused_path(&self.folder)?) {
                        Ok(()) | Err(Errno::NOENT) => has_removed = true,
                        Err(error) => return Err(error.into()),
                    }
                } else if let Some(version) = version {
                    folders.extend((is_folder && version.1.is_none()).then(|| path.clone()));
                    self.covered.insert(path, version);
                }
            }
        }
        Ok(has_removed)
    }
}

/// What the overlay would show at `path` without its upper layer. For a hidden path, that is the mask's entry.
fn entry_beneath(layers: &Layers, path: &AbsPath) -> Option<Metadata> {
    let masked = path.stored_in(&layers.mask).symlink_metadata().ok();
    masked.filter(|entry| !entry.is_dir()).or_else(|| layers.original(path))
}

fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

fn has_moved(error: &io::Error) -> bool {
    is_absent(error) || Errno::from_io_error(error) == Some(Errno::NAMETOOLONG)
}
