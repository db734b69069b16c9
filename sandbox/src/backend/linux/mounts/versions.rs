//! Mounts a session's versions of held files in its running sandbox.
//!
//! Like a repair, this runs in a short-lived child of the helper.

use std::io;
use std::os::fd::OwnedFd;

use airlock_base::{AbsPath, Context, is_absent};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
use rustix::mount::UnmountFlags;
use rustix::thread::UnshareFlags;

use super::running_sandbox::JoinedSandbox;
use crate::error::SetupError;
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};
use crate::write_protocol::VersionMount;

/// `fds` are the sandbox's user namespace, its mount namespace, and then the roots in which files can be held.
pub fn mount_versions(
    single_thread: &SingleThread,
    mounts: &[VersionMount],
    fds: &[OwnedFd],
) -> Result<(), SetupError> {
    let sandbox = JoinedSandbox::join_user_namespace(fds)?;
    // The versions are hidden from the sandbox, so they are taken from a copy of the host's mounts.
    single_thread.unshare(UnshareFlags::NEWNS).context("copy the host's mounts")?;
    let mut detached = Vec::new();
    for request in mounts {
        match request
            .version
            .as_ref()
            .map(|version| DetachedMount::bind(version, mount::WRITABLE))
            .transpose()
        {
            // Another session has replaced the version, and that change leads to a new request.
            Err(error) if is_absent(&error) => {}
            result => detached.push((request, result.context("open the version of a held file")?)),
        }
    }
    sandbox.join_mount_namespace()?;

    for (VersionMount { root_index, path_in_root, .. }, version) in detached {
        let root = sandbox.root(*root_index, "mount a held file")?;
        match replace_mount(root, path_in_root, version) {
            // The host has removed the file since the request, and that change leads to a new request too.
            Err(error) if is_absent(&error) => {}
            result => result.context(format_args!(
                "show the session its version of {}",
                path_in_root.file_name().unwrap_or_default().display()
            ))?,
        }
    }
    Ok(())
}

/// Removes an earlier version's mount at `path`, and mounts `version`. A read-only mount there stays beneath the new
/// mount.
fn replace_mount(root: &OwnedFd, path: &AbsPath, version: Option<DetachedMount>) -> io::Result<()> {
    let path = path.relative_to_root();
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let folder = mount::open_path_at(root, parent)?;
    let current = mount::open_path_at(&folder, name.as_ref())?;
    let is_mount = statx(&current, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?
        .stx_attributes
        .contains(StatxAttributes::MOUNT_ROOT);
    if is_mount && !rustix::fs::fstatvfs(&current)?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) {
        rustix::process::fchdir(&folder)?;
        match rustix::mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // The mount is the host's own, and the sandbox's namespace cannot remove it.
            Ok(()) | Err(rustix::io::Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    version.map_or(Ok(()), |version| version.attach_to_fd(&mount::open_path_at(&folder, name.as_ref())?))
}
