//! Mounts a granted path in a running sandbox.
//!
//! Like a repair, this runs in a short-lived child of the helper. The child builds the path's mounts in a copy of the
//! host's mounts, as a launch would, and then attaches the finished tree. So no hidden file is visible meanwhile.

use std::io;
use std::os::fd::OwnedFd;

use airlock_base::{AbsPath, Context, is_absent};
use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, mkdirat, openat2};
use rustix::mount::MountAttrFlags;
use rustix::thread::UnshareFlags;

use super::mask::{LayerFolder, STUBS};
use super::mask_update::{list_overlays, refresh};
use super::overlay::fd_path;
use super::prepare::prepare_mounts;
use super::running_sandbox::JoinedSandbox;
use super::scratch::PRIVATE_FOLDER;
use super::stubs::{Stubs, create_stubs};
use super::verify::{CoveredMounts, verify_mounts};
use crate::backend::linux::preconditions::Preconditions;
use crate::error::SetupError;
use crate::launch::GrantMount;
use crate::plan::Stub;
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};

/// `fds` are the sandbox's user namespace, its mount namespace, and each of its scratch file systems, the oldest first.
/// Returns the granted path as the sandbox has it mounted, and the scratch file system of the new mounts.
pub fn mount_grant(
    single_thread: &SingleThread,
    GrantMount { plan, path, stub }: &GrantMount,
    fds: &[OwnedFd],
) -> Result<Vec<OwnedFd>, SetupError> {
    let sandbox = JoinedSandbox::join_user_namespace(fds)?;
    single_thread.unshare(UnshareFlags::NEWNS).context("copy the host's mounts")?;
    let (pending, new_fds) = prepare_mounts(plan, None, &mut Preconditions::disabled())?;
    let make_mount_point = format!("make the mount point for {path}");
    if let Some(stub) = stub {
        add_stub_to_overlay(path, stub, sandbox.roots()).context(&make_mount_point)?;
    }
    verify_mounts(&pending.attach()?, CoveredMounts::Check)?;
    let tree =
        DetachedMount::bind(path, MountAttrFlags::empty()).context(format_args!("copy the mount {path}"))?;
    let own_devices = own_devices(sandbox.roots()).context(&make_mount_point)?;

    sandbox.join_mount_namespace()?;
    if let Some(stub) = stub {
        add_stub_to_tmpfs(path, stub, &own_devices).context(&make_mount_point)?;
    }
    let mount_point = mount::open_path(path).context(format_args!("find {path} in the sandbox"))?;
    tree.attach_to_fd(&mount_point).context(format_args!("mount {path}"))?;
    Ok([tree.into()].into_iter().chain(new_fds.into_iter().map(|(_, fd)| fd)).collect())
}

/// Adds the stub to the innermost overlay around `path`, if there is one.
fn add_stub_to_overlay(path: &AbsPath, stub: &Stub, scratches: &[OwnedFd]) -> io::Result<()> {
    let mut overlays = Vec::new();
    for scratch in scratches {
        overlays.extend(list_overlays(scratch)?.into_iter().filter(|(point, _)| path.is_beneath(point)));
    }
    let Some((mount_point, files)) = overlays.iter().max_by_key(|(point, _)| point.as_os_str().len()) else {
        return Ok(());
    };
    let layer = LayerFolder { path: &files.join(STUBS), mount_point };
    if layer.locate(path).symlink_metadata().is_err() {
        create_stubs(layer.path, mount_point, &Stubs::from([(path.clone(), stub.clone())]))?;
    }
    refresh(files)
}

/// The device numbers of the file systems in memory that belong to the sandbox.
fn own_devices(scratches: &[OwnedFd]) -> io::Result<Vec<u64>> {
    let mut devices = Vec::new();
    for scratch in scratches {
        devices.push(fstat(scratch)?.st_dev);
        devices.push(rustix::fs::stat(format!("{}/{PRIVATE_FOLDER}", fd_path(scratch)))?.st_dev);
    }
    Ok(devices)
}

/// Creates the stub if `path` is still absent, and the nearest folder above it is on one of `own_devices`.
fn add_stub_to_tmpfs(path: &AbsPath, stub: &Stub, own_devices: &[u64]) -> io::Result<()> {
    let mut opened = path.self_and_ancestors().map(|above| mount::open_path(&above).map(|fd| (above, fd)));
    let nearest = opened.find(|result| !result.as_ref().is_err_and(is_absent));
    let Some((existing, fd)) = nearest.transpose()? else { return Ok(()) };
    if existing == *path || !own_devices.contains(&fstat(&fd)?.st_dev) {
        return Ok(());
    }
    let writable_copy = mount::writable_copy(&fd)?;
    let mut folder = writable_copy.try_clone()?;
    let mut names = path.relative_to(&existing).iter().peekable();
    // The session can write some of these folders, so no symlink is followed.
    while let Some(name) = names.next() {
        let (flags, mode) = if names.peek().is_none() && *stub == Stub::File {
            (OFlags::CREATE | OFlags::EXCL, Mode::RUSR)
        } else {
            mkdirat(&folder, name, Mode::from_raw_mode(0o755))?;
            (OFlags::PATH, Mode::empty())
        };
        folder = openat2(&folder, name, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)?;
    }
    Ok(())
}
