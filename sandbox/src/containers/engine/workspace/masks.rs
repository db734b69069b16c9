//! The layer of the workspace's overlays that follows the session's mounts.
//!
//! Each mount that the session has in the workspace hides a file or replaces it. The layer has a copy of what the
//! session sees there, or a whiteout. All paths here start with `/` at the top of the workspace.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::time::{Duration, Instant};

use airlock_base::AbsPath;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::{Layers, unused_path};
use crate::backend::linux::mounts::{create_entry, fd_path};
use crate::secrets::SecretFile;
use crate::sys::linux::mount;
use crate::sys::mount_table::MountTable;

/// When the host replaces a hidden file, the session has no mount there for a moment. So the entry for a secret is
/// removed only after its mount has been missing for this long.
const REMOVAL_DELAY: Duration = Duration::from_secs(3);
/// Every update inspects each folder of the layer.
const MAX_PREPARED_FOLDERS: usize = 1024;

/// What the session sees at a mount point.
enum Mounted {
    /// The workspace's own file or folder.
    Original,
    /// A file that cannot be read, or a folder.
    Nothing,
    /// A file in place of the workspace's: a copy without its secrets, or the session's version of a held file.
    File(File),
    /// The mount is gone, or another covers it.
    Unknown,
}

/// The device, the inode number and the time of the last change of a file.
type FileVersion = (u64, u64, i64, i64);

struct Entry {
    /// The file that the entry is a copy of. `None` for a whiteout.
    source: Option<FileVersion>,
    is_secret: bool,
    unmounted_since: Option<Instant>,
}

pub struct Masks {
    entries: BTreeMap<AbsPath, Entry>,
    /// The layer's folders, each with the inode number of the workspace's folder that it was made for.
    folders: BTreeMap<AbsPath, Option<u64>>,
    layers: Layers,
    session_view: OwnedFd,
    mount_table: File,
    /// The id of the session's mount that contains the workspace, and the workspace's path in that mount.
    location: (u64, AbsPath),
    /// An inotify instance that reports when a secret, or a folder above it, is renamed. `mountinfo` does not.
    pub moves: OwnedFd,
}

impl Masks {
    pub fn new(layers: Layers, session_view: OwnedFd, mount_table: File) -> io::Result<Self> {
        let id = mount::mount_id(&session_view)?;
        let mount_point = mount_point_of(&MountTable::read_from(&mount_table)?, id)?;
        let path = AbsPath::from_root(fs::read_link(fd_path(&session_view))?);
        let path_in_mount = path.strip_prefix(&mount_point).map_err(io::Error::other)?;
        Ok(Self {
            entries: BTreeMap::new(),
            folders: BTreeMap::new(),
            location: (id, AbsPath::from_root(path_in_mount)),
            moves: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            layers,
            session_view,
            mount_table,
        })
    }

    /// Makes the layer match the session's mounts. Returns the paths that have become hidden.
    pub fn update(&mut self) -> io::Result<Vec<AbsPath>> {
        while rustix::io::read(&self.moves, &mut [0; 4096]).is_ok() {}
        self.follow_folders()?;
        let paths = self.mount_points()?;
        self.remove_unmounted(&paths)?;
        let mut newly_hidden = Vec::new();
        for (path, is_read_only) in paths {
            if path.self_and_ancestors().skip(1).any(|folder| self.entries.contains_key(&folder)) {
                continue;
            }
            let was_secret = self.entries.get(&path).is_some_and(|entry| entry.is_secret);
            match self.mounted_at(&path)? {
                Mounted::Original => self.remove(&path)?,
                Mounted::Unknown if was_secret => {}
                Mounted::Unknown | Mounted::Nothing => self.set(&path, None, true)?,
                Mounted::File(file) => self.set(&path, Some(file), is_read_only || self.has_secret(&path))?,
            }
            if !was_secret && self.entries.get(&path).is_some_and(|entry| entry.is_secret) {
                self.watch(&path);
                newly_hidden.push(path);
            }
        }
        Ok(newly_hidden)
    }

    /// Gives the layer `folder`, if it is a visible folder of the workspace. A container that then keeps it in use still
    /// gets the layer's later entries there.
    pub fn prepare_folder(&mut self, folder: &AbsPath) -> io::Result<()> {
        for above in Vec::from_iter(folder.self_and_ancestors()).iter().rev().skip(1) {
            let is_folder = self.layers.original(above).is_some_and(|original| original.is_dir());
            if !is_folder || self.entries.contains_key(above) || self.folders.len() >= MAX_PREPARED_FOLDERS {
                break;
            }
            self.add_folder(above)?;
        }
        Ok(())
    }

    /// An overlay shows a folder as its topmost layer has it, so each folder here must follow the real one.
    fn follow_folders(&mut self) -> io::Result<()> {
        for (folder, inode) in self.folders.clone() {
            let original = self.layers.original(&folder);
            let is_unused = || !self.entries.keys().any(|path| path.is_beneath(&folder));
            if original.as_ref().map(MetadataExt::ino) != inode || (inode.is_none() && is_unused()) {
                self.retire_folder(&folder)?;
            } else if let Some(original) = original.filter(|_| self.folders.contains_key(&folder)) {
                copy_attributes(&original, &folder.stored_in(&self.layers.mask))?;
            }
        }
        Ok(())
    }

    /// The session's mount points, each with whether any of the mounts there is read-only.
    fn mount_points(&self) -> io::Result<BTreeMap<AbsPath, bool>> {
        let table = MountTable::read_from(&self.mount_table)?;
        let top = mount_point_of(&table, self.location.0)?.join(self.location.1.relative_to_root());
        let mut points = BTreeMap::new();
        for entry in table.entries.iter().filter(|entry| entry.mount_point.is_beneath(&top)) {
            *points.entry(AbsPath::from_root(entry.mount_point.relative_to(&top))).or_default() |=
                entry.read_only;
        }
        Ok(points)
    }

    fn remove_unmounted(&mut self, mount_points: &BTreeMap<AbsPath, bool>) -> io::Result<()> {
        let mut expired = Vec::new();
        for (path, entry) in &mut self.entries {
            let since = entry.unmounted_since.unwrap_or_else(Instant::now);
            entry.unmounted_since = (!mount_points.contains_key(path)).then_some(since);
            if entry.unmounted_since.is_some() && (!entry.is_secret || since.elapsed() > REMOVAL_DELAY) {
                expired.push(path.clone());
            }
        }
        expired.iter().try_for_each(|path| self.remove(path))
    }

    fn mounted_at(&self, path: &AbsPath) -> io::Result<Mounted> {
        let Ok(entry) = mount::open_path_at(&self.session_view, path.relative_to_root()) else {
            return Ok(Mounted::Unknown);
        };
        let attributes = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?.stx_attributes;
        if !attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(Mounted::Unknown);
        }
        let shown = fs::metadata(fd_path(&entry))?;
        if self
            .layers
            .original(path)
            .is_some_and(|file| (file.dev(), file.ino()) == (shown.dev(), shown.ino()))
        {
            return Ok(Mounted::Original);
        }
        if !shown.is_file() || shown.mode() & 0o444 == 0 {
            return Ok(Mounted::Nothing);
        }
        Ok(Mounted::File(File::open(fd_path(&entry))?))
    }

    /// Whether the real file at `path` contains a secret. The session's version of a held file hides that too.
    fn has_secret(&self, path: &AbsPath) -> bool {
        SecretFile::at(&path.stored_in(&self.layers.workspace)).is_some()
    }

    /// If a watch cannot be added, as when the user has none left, the next regular update notices the rename.
    fn watch(&self, path: &AbsPath) {
        for path in path.self_and_ancestors().filter(|path| path.parent().is_some()) {
            let flags = WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW;
            inotify::add_watch(&self.moves, &*path.stored_in(&self.layers.workspace), flags).ok();
        }
    }

    /// Puts a copy of `file` at `path`, or a whiteout.
    fn set(&mut self, path: &AbsPath, file: Option<File>, is_secret: bool) -> io::Result<()> {
        let metadata = file.as_ref().map(File::metadata).transpose()?;
        let source = metadata.as_ref().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()));
        // The folder is now hidden as a whole.
        self.retire_folder(path)?;
        let entry = Entry { source, is_secret, unmounted_since: None };
        if self.entries.insert(path.clone(), entry).is_some_and(|old| old.source == source) {
            return Ok(());
        }
        let staged = self.staging_path()?;
        match file.zip(metadata) {
            Some((mut file, metadata)) => {
                let mut copy = File::create_new(&staged)?;
                io::copy(&mut file, &mut copy)?;
                self.layers.original(path).iter().try_for_each(|original| copy_owner(original, &staged))?;
                copy.set_permissions(metadata.permissions())?;
            }
            None => create_entry(&staged, None)?,
        }
        let folders = path.self_and_ancestors().skip(1).filter(|folder| folder.parent().is_some());
        Vec::from_iter(folders).iter().rev().try_for_each(|folder| self.add_folder(folder))?;
        fs::rename(staged, path.stored_in(&self.layers.mask))
    }

    fn add_folder(&mut self, folder: &AbsPath) -> io::Result<()> {
        if self.folders.contains_key(folder) {
            return Ok(());
        }
        let (stored, original) = (folder.stored_in(&self.layers.mask), self.layers.original(folder));
        fs::create_dir(&stored)?;
        self.folders.insert(folder.clone(), original.as_ref().map(MetadataExt::ino));
        original.map_or(Ok(()), |original| copy_attributes(&original, &stored))
    }

    fn remove(&mut self, path: &AbsPath) -> io::Result<()> {
        self.entries.remove(path).map_or(Ok(()), |_| fs::remove_file(path.stored_in(&self.layers.mask)))
    }

    /// Takes `folder` out of the layer, if the layer has it. The folder keeps its entries, because an overlay in which
    /// it is in use still combines it with the real folder, even if that has been renamed.
    fn retire_folder(&mut self, folder: &AbsPath) -> io::Result<()> {
        if !self.folders.contains_key(folder) {
            return Ok(());
        }
        self.folders.retain(|other, _| !other.is_within(folder));
        self.entries.retain(|other, _| !other.is_beneath(folder));
        fs::rename(folder.stored_in(&self.layers.mask), self.staging_path()?)
    }

    fn staging_path(&self) -> io::Result<AbsPath> {
        unused_path(&self.layers.mask.parent().ok_or(io::ErrorKind::NotFound)?)
    }
}

fn copy_attributes(original: &Metadata, folder: &AbsPath) -> io::Result<()> {
    copy_owner(original, folder)?;
    fs::set_permissions(folder, original.permissions())?;
    File::open(folder)?.set_modified(original.modified()?)
}

/// An owner that this namespace does not map cannot be copied, and `copy` then belongs to the user.
fn copy_owner(original: &Metadata, copy: &AbsPath) -> io::Result<()> {
    let changed = lchown(copy, Some(original.uid()), Some(original.gid()));
    changed.or_else(|error| if error.raw_os_error() == Some(libc::EINVAL) { Ok(()) } else { Err(error) })
}

fn mount_point_of(table: &MountTable, id: u64) -> io::Result<AbsPath> {
    let entry = table.by_id(id).ok_or_else(|| io::Error::other("the session no longer has its workspace"))?;
    Ok(entry.mount_point.clone())
}
