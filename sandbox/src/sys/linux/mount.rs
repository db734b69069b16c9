//! Creates mounts detached and attaches them by descriptor, so that no symlink can redirect a mount.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::calls::{change_mounts, restrict_mounts};
use super::this_process::open_without_links;

/// The attributes of a mount that the sandbox may change.
pub const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
/// The attributes of a mount that the sandbox may only read.
pub const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// The attributes of a mounted device node. Writing to the device works, but changing the node's mode does not.
pub const DEVICE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A detached, writable mount of `folder`, without the mounts beneath it.
pub fn writable_copy(folder: impl AsFd) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = open_tree(folder, "", flags)?;
    change_mounts(copy.as_fd(), WRITABLE, MountAttrFlags::MOUNT_ATTR_RDONLY).map(|()| copy)
}

/// Opens the entry at `path` with `O_PATH`, even if that entry is a symlink.
///
/// Fails if an earlier component is a symlink. The plan has resolved every symlink, so such a symlink was created
/// after the plan.
pub fn open_path(path: &Path) -> io::Result<OwnedFd> {
    open_without_links(path, PATH_FLAGS, Mode::empty())
}

/// Like [`open_path`], for a `path` that is relative to `folder`.
pub fn open_path_at(folder: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    // The leading dot makes an empty path refer to `folder` itself.
    let path = Path::new(".").join(path);
    Ok(rustix::fs::openat2(folder, path, PATH_FLAGS, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// The id, as `mountinfo` lists it, of the mount that contains `fd`.
pub fn mount_id(fd: impl AsFd) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(fd, "", flags, StatxFlags::MNT_ID)?.stx_mnt_id)
}

/// A mount that is not yet part of any namespace.
pub struct DetachedMount {
    fd: OwnedFd,
    read_only: bool,
}

/// A mount that has been attached in the sandbox's namespace.
pub struct AttachedMount {
    pub id: u64,
    /// Whether the mount is supposed to be read-only.
    pub read_only: bool,
}

impl DetachedMount {
    /// A recursive bind mount of `path`.
    pub fn bind(path: &Path, attributes: MountAttrFlags) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_EMPTY_PATH;
        let fd = open_tree(open_path(path)?, "", flags)?;
        restrict_mounts(fd.as_fd(), attributes)?;
        Ok(Self::new(fd, attributes))
    }

    /// A new file system. An option with an empty value is set as a flag.
    pub fn create(fs_type: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<Self> {
        let context = fsopen(fs_type, FsOpenFlags::FSOPEN_CLOEXEC)?;
        for (key, value) in options {
            match *value {
                "" => fsconfig_set_flag(&context, *key)?,
                value => fsconfig_set_string(&context, *key, value)?,
            }
        }
        fsconfig_create(&context)?;
        Ok(Self::new(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?, attributes))
    }

    fn new(fd: OwnedFd, attributes: MountAttrFlags) -> Self {
        Self { fd, read_only: attributes.contains(MountAttrFlags::MOUNT_ATTR_RDONLY) }
    }

    /// Attaches the mount on top of the open file or folder `target`.
    pub fn attach_to_fd(&self, target: &OwnedFd) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&self.fd, "", target, "", flags)?)
    }

    /// Attaches the mount on top of whatever is at `path`.
    pub fn attach(self, path: &Path) -> io::Result<AttachedMount> {
        self.attach_to_fd(&open_path(path)?)?;
        if path.parent().is_none() {
            // A mount on top of `/` does not become the root until the process pivots into the mount.
            rustix::process::fchdir(&self.fd)?;
            rustix::process::pivot_root(".", ".")?;
            rustix::mount::unmount(".", rustix::mount::UnmountFlags::DETACH)?;
            rustix::process::chdir("/")?;
        }
        Ok(AttachedMount { id: mount_id(&self.fd)?, read_only: self.read_only })
    }
}

impl From<DetachedMount> for OwnedFd {
    fn from(mount: DetachedMount) -> Self {
        mount.fd
    }
}

/// For a mount that another process has created.
impl From<OwnedFd> for DetachedMount {
    fn from(fd: OwnedFd) -> Self {
        Self::new(fd, MountAttrFlags::empty())
    }
}

impl AsFd for DetachedMount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
