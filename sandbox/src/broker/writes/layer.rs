//! Changes in the overlays that write into the private layer.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd};

use airlock_base::AbsPath;
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::handler::{Attempt, Stop};
use super::judge::{kind_of, status};
use super::lookup::Entry;
use crate::plan::EntryKind;

/// A deeper folder is not moved, and its program gets the kernel's `EXDEV`.
const MAX_MOVED_DEPTH: usize = 64;
const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

impl Attempt<'_> {
    pub fn is_writable_in_layer(&self, path: &AbsPath) -> bool {
        self.handler.rules.is_writable_in_layer(path)
    }

    /// Fails as a read-only mount would, unless a change of `path` belongs in the layer.
    pub fn check_layer(&self, path: &AbsPath) -> Result<(), Stop> {
        match self.handler.rules.layer.as_ref().and_then(|layer| layer.restriction(path)) {
            Some(rule) => Err(self.refuse(path, rule)),
            None if self.is_writable_in_layer(path) => Ok(()),
            None => Err(Errno::ROFS.into()),
        }
    }

    /// overlayfs cannot rename a folder that a lower layer has, and few programs expect that in their own cache. So
    /// such a folder is moved entry by entry. `rename` is the kernel's own attempt.
    pub fn rename_in_layer(
        &self,
        (from, to): (&Entry, &Entry),
        flags: RenameFlags,
        rename: impl Fn() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let result = rename();
        let is_folder =
            || status(from).is_ok_and(|stat| stat.is_some_and(|stat| kind_of(&stat) == EntryKind::Folder));
        if !matches!(result, Err(Stop::Failed(Errno::XDEV)))
            || flags.contains(RenameFlags::EXCHANGE)
            || !is_folder()
        {
            return result;
        }
        if mount_id(from.folder.as_fd())? != mount_id(to.folder.as_fd())? {
            return result;
        }
        self.require_exclusive_lock()?;
        // The kernel has checked everything else. An empty folder is replaced, and any other is an error.
        match fs::unlinkat(&to.folder, to.name(), AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
        let (source, target) = ((from.folder.as_fd(), from.name()), (to.folder.as_fd(), to.name()));
        move_folder(source, target, MAX_MOVED_DEPTH).map_err(Stop::from)
    }
}

fn mount_id(fd: BorrowedFd<'_>) -> Result<u64, Stop> {
    Ok(crate::sys::linux::mount::mount_id(fd)?)
}

type Place<'a> = (BorrowedFd<'a>, &'a OsStr);

/// After a failure, each entry is in one of the two folders.
fn move_folder(
    (from_parent, from_name): Place<'_>,
    (to_parent, to_name): Place<'_>,
    depth: usize,
) -> Result<(), Errno> {
    let depth = depth.checked_sub(1).ok_or(Errno::XDEV)?;
    let from = fs::openat(from_parent, from_name, FOLDER_FLAGS, Mode::empty())?;
    let mode = Mode::from_raw_mode(fs::fstat(&from)?.st_mode);
    fs::fchmod(&from, mode | Mode::RWXU)?;
    fs::mkdirat(to_parent, to_name, Mode::RWXU)?;
    let to = fs::openat(to_parent, to_name, FOLDER_FLAGS, Mode::empty())?;
    fs::fchmod(&to, Mode::RWXU)?;
    let names = Dir::read_from(&from)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
    for name in names
        .collect::<Result<Vec<CString>, _>>()?
        .iter()
        .filter(|name| ![c".", c".."].contains(&name.as_c_str()))
    {
        match fs::renameat(&from, name, &to, name) {
            Err(Errno::XDEV | Errno::ACCESS) => {
                let name: &OsStr = std::os::unix::ffi::OsStrExt::from_bytes(name.to_bytes());
                move_folder((from.as_fd(), name), (to.as_fd(), name), depth)?;
            }
            result => result?,
        }
    }
    fs::fchmod(&to, mode)?;
    fs::unlinkat(from_parent, from_name, AtFlags::REMOVEDIR)
}
