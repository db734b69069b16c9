//! Mounts that are made detached and attached by descriptor, so that no symlink can redirect them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::sys;

/// For files that the sandbox may change.
pub const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
/// For files that it may not.
pub const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// For a device node. Writing to the device still works; changing the node's mode does not.
pub const DEVICE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// Opens the entry at `path` itself. The plan resolved every symlink, so one on the way now was put
/// there since, and is refused.
pub fn locate(path: &Path) -> io::Result<OwnedFd> {
    super::this_process::open_without_links(
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// The same for a relative `path`, counted from `folder`.
pub fn locate_in(folder: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(
        folder,
        Path::new(".").join(path),
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

/// The id, as in `mountinfo`, of the mount that `fd` is on.
pub fn id_of(fd: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID)?
        .stx_mnt_id)
}

/// A mount that is not part of any namespace yet.
pub struct Detached {
    fd: OwnedFd,
    read_only: bool,
}

/// A mount in the sandbox's namespace, as it was meant to be.
pub struct Attached {
    pub id: u64,
    pub read_only: bool,
}

impl Detached {
    /// A copy of what is at `path`, with the mounts beneath it.
    pub fn copy_of(path: &Path, attributes: MountAttrFlags) -> io::Result<Self> {
        Self::copy_of_entry(&locate(path)?, attributes)
    }

    /// The same for an entry that has been located.
    pub fn copy_of_entry(entry: &OwnedFd, attributes: MountAttrFlags) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_EMPTY_PATH;
        let fd = open_tree(entry, "", flags)?;
        sys::restrict_mounts(fd.as_fd(), attributes)?;
        Ok(Self::new(fd, attributes))
    }

    /// A new file system. An option with an empty value is a flag.
    pub fn create(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<Self> {
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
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

    /// Puts the mount on top of an entry that has been located.
    pub fn attach_to_entry(&self, entry: &OwnedFd) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&self.fd, "", entry, "", flags)?)
    }

    /// Puts the mount on top of whatever is at `path`.
    pub fn attach(self, path: &Path) -> io::Result<Attached> {
        self.attach_to_entry(&locate(path)?)?;
        if path.parent().is_none() {
            // A mount on top of `/` is not the root until the process pivots into it.
            rustix::process::fchdir(&self.fd)?;
            rustix::process::pivot_root(".", ".")?;
            rustix::mount::unmount(".", rustix::mount::UnmountFlags::DETACH)?;
            rustix::process::chdir("/")?;
        }
        Ok(Attached { id: id_of(&self.fd)?, read_only: self.read_only })
    }
}
