//! Finds the name by which an open file is judged.
//!
//! The rules name each path as it was at launch. The host can rename a writable folder since then, so a name is always
//! computed relative to an open descriptor of that folder.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use airlock_base::AbsPath;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, fstat, fstatfs, openat2, readlinkat, statat};
use rustix::io::Errno;
use rustix::path::DecInt;

use crate::plan::{WriteGrant, WriteRules};
use crate::sys::linux::mount::{mount_id, open_path};

/// The part of the file system that a path is in.
#[derive(Clone, PartialEq, Eq)]
pub enum Area {
    /// The sandbox's own Landlock rules and mounts decide.
    Direct,
    /// A writable folder with nothing to judge, which is brokered only because a root is beneath it.
    Unjudged(AbsPath),
    /// An overlay that writes into the private layer.
    Layer(AbsPath),
    /// One of the rules' roots. The path is the one that the file would have had at launch.
    Judged(AbsPath),
}

/// The writable folders of a sandbox.
pub struct Areas {
    /// The rules' roots, each with its path at launch.
    roots: Vec<(AbsPath, OwnedFd)>,
    /// The other writable folders, each with whether it is brokered.
    others: Vec<(AbsPath, bool)>,
    /// The mount points of the private layer, which are among `others`.
    layers: Vec<AbsPath>,
    /// `/proc/self/fd`.
    own_fds: OwnedFd,
    /// The folders that were granted after the launch, each with the id of its mount.
    granted: Vec<(AbsPath, u64)>,
    /// Replaces these areas after the next grant.
    successor: OnceLock<Arc<Areas>>,
}

impl Areas {
    /// Opens the roots of `rules`. `writable` lists everything that the sandbox may write.
    pub fn open(rules: &WriteRules, writable: &[AbsPath]) -> io::Result<Self> {
        let roots = rules.roots.iter().map(|root| Ok((root.clone(), open_path(root)?)));
        let others = writable.iter().filter(|path| !rules.roots.contains(path));
        Ok(Self {
            roots: roots.collect::<io::Result<_>>()?,
            others: others.map(|path| (path.clone(), rules.is_brokered(path))).collect(),
            layers: rules.layer.iter().flat_map(|layer| layer.mount_points.clone()).collect(),
            own_fds: rustix::fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            granted: Vec::new(),
            successor: OnceLock::new(),
        })
    }

    /// Creates the successor of these areas, which also has the folder of `grant`.
    pub fn add_folder(&self, WriteGrant { folder, rules }: &WriteGrant) -> io::Result<Arc<Self>> {
        let roots = self.roots.iter().map(|(root, fd)| Ok((root.clone(), fd.try_clone()?)));
        let mut next = Self {
            roots: roots.collect::<io::Result<_>>()?,
            others: self.others.clone(),
            layers: self.layers.clone(),
            own_fds: self.own_fds.try_clone()?,
            granted: self.granted.clone(),
            successor: OnceLock::new(),
        };
        let fd = open_path(folder)?;
        next.granted.push((folder.clone(), mount_id(&fd)?));
        if rules.roots.contains(folder) {
            next.roots.push((folder.clone(), fd));
        } else {
            next.others.push((folder.clone(), true));
        }
        Ok(self.successor.get_or_init(|| Arc::new(next)).clone())
    }

    /// The areas with every grant so far.
    pub fn latest(&self) -> &Self {
        self.successor.get().map_or(self, |successor| successor.latest())
    }

    /// A process that entered a folder before it was granted is still in the mount that the grant has covered. If that
    /// is an overlay, a change there would go to the private layer, and never reach the host.
    fn check_not_covered(&self, file: impl AsFd, path: &AbsPath) -> Result<(), Errno> {
        let Some((_, id)) = self.granted.iter().find(|(folder, _)| path.is_within(folder)) else {
            return Ok(());
        };
        let is_overlay = fstatfs(&file)?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
        if is_overlay && mount_id(&file).ok() != Some(*id) { Err(Errno::STALE) } else { Ok(()) }
    }

    pub fn root_fd(&self, path: &AbsPath) -> Option<BorrowedFd<'_>> {
        self.roots.iter().find(|(root, _)| root == path).map(|(_, fd)| fd.as_fd())
    }

    /// The folder and the name by which the broker can reach the file of its own descriptor `file`.
    pub fn link_to(&self, file: impl AsFd) -> (BorrowedFd<'_>, DecInt) {
        (self.own_fds.as_fd(), DecInt::new(file.as_fd().as_raw_fd()))
    }

    /// Whether `file` is in the broker's own instance of `/proc`, and so uses the broker's process ids.
    pub fn is_in_own_proc(&self, file: impl AsFd) -> Result<bool, Errno> {
        Ok(fstat(file)?.st_dev == fstat(&self.own_fds)?.st_dev)
    }

    /// The current path of `file` in the sandbox. `None` for a pipe, a socket and the like.
    pub fn current_path(&self, file: impl AsFd) -> Result<Option<AbsPath>, Errno> {
        let (folder, name) = self.link_to(file);
        Ok(AbsPath::new(OsStr::from_bytes(readlinkat(folder, name, Vec::new())?.as_bytes())))
    }

    /// The root that contains the judged `path`, and the path from there.
    fn relative(&self, path: &AbsPath) -> Option<(BorrowedFd<'_>, std::path::PathBuf)> {
        let (root, fd) = self.roots.iter().rfind(|(root, _)| path.is_within(root))?;
        Some((fd.as_fd(), Path::new(".").join(path.relative_to(root))))
    }

    /// Opens the judged `path` through no symlink.
    pub fn open_judged(&self, path: &AbsPath, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (root, relative) = self.relative(path).ok_or(Errno::NOENT)?;
        openat2(root, relative, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    /// Whether the judged `path` exists. A path that cannot be looked up counts as existing.
    pub fn exists(&self, path: &AbsPath) -> bool {
        self.relative(path).is_some_and(|(root, relative)| {
            !matches!(statat(root, relative, AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT | Errno::NOTDIR))
        })
    }
}

/// One thread's view of the [`Areas`], with the last known path of each root.
pub struct Locator<'a> {
    areas: &'a Areas,
    root_paths: RefCell<Vec<AbsPath>>,
    /// The last entry that was located in the private layer's overlays, or outside every writable path.
    pub last_outside: Cell<Option<AbsPath>>,
}

impl<'a> Locator<'a> {
    pub fn new(areas: &'a Areas) -> Self {
        let root_paths = RefCell::new(areas.roots.iter().map(|(path, _)| path.clone()).collect());
        Self { areas, root_paths, last_outside: Cell::new(None) }
    }

    /// The area of `file`, or of the entry `name` in the folder `file`.
    pub fn locate(&self, file: impl AsFd, name: Option<&OsStr>) -> Result<Area, Errno> {
        let Some(path) = self.areas.current_path(&file)? else { return Ok(Area::Direct) };
        self.areas.check_not_covered(&file, &path)?;
        let mut root = self.innermost_root(&path);
        let other = self.areas.others.iter().filter(|(other, _)| path.is_within(other));
        let other = other.max_by_key(|(other, _)| other.as_os_str().len());
        let is_in_other = |root: Option<usize>| {
            other.is_some_and(|(other, _)| {
                root.is_none_or(|root| other.is_beneath(&self.root_paths.borrow()[root]))
            })
        };
        if is_in_other(root) && other.is_some_and(|(_, is_brokered)| !is_brokered) {
            return Ok(Area::Direct);
        }
        if root.map_or(Ok(true), |root| self.update_root_path(root))? {
            (0..self.areas.roots.len()).try_for_each(|root| self.update_root_path(root).map(drop))?;
            root = self.innermost_root(&path);
        }
        let with_name = |folder: AbsPath| name.map_or_else(|| folder.clone(), |name| folder.join(name));
        Ok(match root {
            _ if is_in_other(root) && other.is_some_and(|(other, _)| self.areas.layers.contains(other)) => {
                self.outside(with_name(path), name).map_or(Area::Direct, Area::Layer)
            }
            _ if is_in_other(root) => Area::Unjudged(with_name(path)),
            Some(root) => {
                let relative = path.relative_to(&self.root_paths.borrow()[root]);
                Area::Judged(with_name(self.areas.roots[root].0.join(relative)))
            }
            None => {
                self.outside(with_name(path), name);
                Area::Direct
            }
        })
    }

    /// Remembers and returns `path`, unless it is a single file with a writable mount of its own.
    fn outside(&self, path: AbsPath, name: Option<&OsStr>) -> Option<AbsPath> {
        let is_direct = self.areas.others.iter().any(|(other, is_brokered)| *other == path && !is_brokered);
        let outside = (!is_direct).then_some(path);
        self.last_outside.set(outside.clone().filter(|_| name.is_some()));
        outside
    }

    /// Whether the unjudged `path` is a folder above a root.
    pub fn is_above_root(&self, path: &AbsPath) -> bool {
        self.root_paths.borrow().iter().any(|root| root.is_within(path))
    }

    fn innermost_root(&self, path: &AbsPath) -> Option<usize> {
        let root_paths = self.root_paths.borrow();
        let containing = (0..root_paths.len()).filter(|root| path.is_within(&root_paths[*root]));
        containing.max_by_key(|root| root_paths[*root].as_os_str().len())
    }

    /// Returns whether the root has moved.
    fn update_root_path(&self, root: usize) -> Result<bool, Errno> {
        let path = self.areas.current_path(&self.areas.roots[root].1)?.ok_or(Errno::NOENT)?;
        let known = &mut self.root_paths.borrow_mut()[root];
        Ok(std::mem::replace(known, path) != *known)
    }
}
