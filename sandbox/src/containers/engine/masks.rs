//! The layer of the workspace's overlay that follows the session's mounts.
//!
//! Each mount that the session has in the workspace hides a file or replaces it. The layer has a copy of what the
//! session sees there, or a whiteout. All paths here start with `/` at the top of the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, is_absent};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, StatVfsMountFlags, StatxAttributes, StatxFlags, fstatvfs, statx};
use rustix::io::Errno;

use crate::backend::linux::mounts::{MaskFolder, create_entry, fd_path};
use crate::sys::linux::mount;
use crate::sys::mount_table::MountTable;

/// When the host replaces a hidden file, the session loses its mount for a moment. The mask outlasts that moment.
const GRACE: Duration = Duration::from_secs(3);

/// What the session sees at a mount point.
enum Mounted {
    /// The workspace's own file or folder.
    Original,
    /// A file that cannot be read, or a folder.
    Nothing,
    /// A file in place of the workspace's: a copy without its secrets, or the session's version of a held file.
    File { file: File, is_secret: bool },
    /// The mount is gone, or another covers it.
    Unknown,
}

/// The device, the inode number and the time of the last change of a file.
type FileVersion = (u64, u64, i64, i64);

struct Entry {
    /// The file that the entry is a copy of. `None` for a whiteout.
    source: Option<FileVersion>,
    is_secret: bool,
    last_mounted: Instant,
}

pub struct Masks {
    entries: BTreeMap<AbsPath, Entry>,
    mask: OwnedFd,
    /// The layer's parent folder.
    staging: OwnedFd,
    lower: OwnedFd,
    session_view: OwnedFd,
    mount_table: File,
    /// The id of the session's mount that contains the workspace, and the workspace's path in that mount.
    location: (u64, AbsPath),
    /// An inotify instance that reports when a folder above a hidden path is renamed. `mountinfo` does not.
    pub moves: OwnedFd,
}

impl Masks {
    pub fn new(mask: OwnedFd, lower: OwnedFd, session_view: OwnedFd, mount_table: File) -> io::Result<Self> {
        let id = mount::mount_id(&session_view)?;
        let mount_point = mount_point_of(&MountTable::read_from(&mount_table)?, id)?;
        let path = AbsPath::from_root(fs::read_link(in_proc(&session_view))?);
        let path_in_mount = path.strip_prefix(&mount_point).map_err(io::Error::other)?;
        Ok(Self {
            entries: BTreeMap::new(),
            location: (id, AbsPath::from_root(path_in_mount)),
            moves: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            staging: mount::open_path_at(&mask, "..".as_ref())?,
            mask,
            lower,
            session_view,
            mount_table,
        })
    }

    /// Makes the layer match the session's mounts. Returns the paths that have become hidden.
    pub fn update(&mut self) -> io::Result<Vec<AbsPath>> {
        while rustix::io::read(&self.moves, &mut [0; 4096]).is_ok() {}
        let table = MountTable::read_from(&self.mount_table)?;
        let top = mount_point_of(&table, self.location.0)?.join(self.location.1.relative_to_root());
        let mount_points =
            table.entries.iter().map(|entry| &entry.mount_point).filter(|path| path.is_beneath(&top));
        let paths: BTreeSet<AbsPath> =
            mount_points.map(|path| AbsPath::from_root(path.relative_to(&top))).collect();

        let is_expired = |entry: &Entry| !entry.is_secret || entry.last_mounted.elapsed() > GRACE;
        let expired = self.entries.iter().filter(|(path, entry)| !paths.contains(*path) && is_expired(entry));
        for path in Vec::from_iter(expired.map(|(path, _)| path.clone())) {
            self.remove(&path)?;
        }
        let mut newly_hidden = Vec::new();
        for path in paths {
            if path.self_and_ancestors().skip(1).any(|folder| self.entries.contains_key(&folder)) {
                continue;
            }
            let was_secret = self.entries.get(&path).is_some_and(|entry| entry.is_secret);
            match self.mounted_at(&path)? {
                Mounted::Original => self.remove(&path)?,
                Mounted::Unknown if self.entries.contains_key(&path) => {}
                Mounted::Unknown | Mounted::Nothing => self.set(&path, None, true)?,
                Mounted::File { file, is_secret } => self.set(&path, Some(file), is_secret)?,
            }
            if !was_secret && self.entries.get(&path).is_some_and(|entry| entry.is_secret) {
                self.watch_folders_above(&path)?;
                newly_hidden.push(path);
            }
        }
        Ok(newly_hidden)
    }

    /// Paths that lead to the mask, and to the workspace beneath it.
    pub fn layers(&self) -> [AbsPath; 2] {
        [&self.mask, &self.lower].map(in_proc)
    }

    /// The paths that the mask covers.
    pub fn paths(&self) -> BTreeSet<AbsPath> {
        self.entries.keys().cloned().collect()
    }

    /// Whether `overlay` still shows the workspace's own file or folder at `path`.
    pub fn is_visible_in(&self, overlay: &OwnedFd, path: &AbsPath) -> bool {
        match [overlay, &self.lower].map(|top| status(top, path)) {
            [Ok(shown), Ok(original)] => {
                shown.ino() == original.ino() || (shown.is_dir() && original.is_dir())
            }
            results => results.iter().all(|result| !result.as_ref().is_err_and(is_absent)),
        }
    }

    fn mounted_at(&self, path: &AbsPath) -> io::Result<Mounted> {
        let Ok(entry) = mount::open_path_at(&self.session_view, path.relative_to_root()) else {
            return Ok(Mounted::Unknown);
        };
        let attributes = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?.stx_attributes;
        if !attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(Mounted::Unknown);
        }
        let shown = in_proc(&entry).metadata()?;
        if status(&self.lower, path).is_ok_and(|file| (file.dev(), file.ino()) == (shown.dev(), shown.ino()))
        {
            return Ok(Mounted::Original);
        }
        if !shown.is_file() || shown.mode() & 0o444 == 0 {
            return Ok(Mounted::Nothing);
        }
        let is_secret = fstatvfs(&entry)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        Ok(Mounted::File { file: File::open(in_proc(&entry))?, is_secret })
    }

    /// Puts a copy of `file` at `path`, or a whiteout.
    fn set(&mut self, path: &AbsPath, file: Option<File>, is_secret: bool) -> io::Result<()> {
        let metadata = file.as_ref().map(File::metadata).transpose()?;
        let source = metadata.as_ref().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()));
        let entry = Entry { source, is_secret, last_mounted: Instant::now() };
        if self.entries.insert(path.clone(), entry).is_some_and(|old| old.source == source) {
            return Ok(());
        }
        let [mask, lower] = self.layers();
        let (layer, original) = (MaskFolder { path: &mask, mount_point: &lower }, path.stored_in(&lower));
        let staged = self.staging_path()?;
        match file.zip(metadata) {
            Some((mut file, metadata)) => {
                let mut copy = File::create_new(&staged)?;
                io::copy(&mut file, &mut copy)?;
                copy_owner(&original, &staged)?;
                copy.set_permissions(metadata.permissions())?;
            }
            None => create_entry(&staged, None)?,
        }
        layer
            .create_ancestors(&original, |folder| copy_owner(folder, &layer.locate(folder)).map(|()| true))?;
        // The entries beneath a folder that is now hidden as a whole are no longer needed.
        if layer.locate(&original).is_dir() {
            fs::rename(layer.locate(&original), self.staging_path()?)?;
            self.entries.retain(|other, _| !other.is_beneath(path));
        }
        fs::rename(staged, layer.locate(&original))
    }

    fn remove(&mut self, path: &AbsPath) -> io::Result<()> {
        if self.entries.remove(path).is_none() {
            return Ok(());
        }
        let (mask, top) = (in_proc(&self.mask), AbsPath::from_root("/"));
        fs::remove_file(path.stored_in(&mask))?;
        MaskFolder { path: &mask, mount_point: &top }.discard_empty_ancestors(path, &in_proc(&self.staging))
    }

    fn watch_folders_above(&self, path: &AbsPath) -> io::Result<()> {
        for folder in path.self_and_ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            let flags = WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.moves, &*folder.stored_in(&in_proc(&self.lower)), flags) {
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// An unused path beside the layer.
    fn staging_path(&self) -> io::Result<AbsPath> {
        Ok(in_proc(&self.staging).join(hex::encode(airlock_base::random::<8>()?)))
    }
}

/// A path that leads to `file`, which may be outside this process's root.
pub fn in_proc(file: &OwnedFd) -> AbsPath {
    AbsPath::from_root(fd_path(file))
}

fn mount_point_of(table: &MountTable, id: u64) -> io::Result<AbsPath> {
    let entry = table.by_id(id).ok_or_else(|| io::Error::other("the session no longer has its workspace"))?;
    Ok(entry.mount_point.clone())
}

fn status(top: &OwnedFd, path: &AbsPath) -> io::Result<fs::Metadata> {
    File::from(mount::open_path_at(top, path.relative_to_root())?).metadata()
}

/// An owner that this namespace does not map cannot be copied, and the copy then belongs to the user.
fn copy_owner(from: &AbsPath, to: &AbsPath) -> io::Result<()> {
    match from.symlink_metadata().and_then(|file| lchown(to, Some(file.uid()), Some(file.gid()))) {
        Err(error) if is_absent(&error) || error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        result => result,
    }
}
