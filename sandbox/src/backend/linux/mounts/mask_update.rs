//! Brings the overlays of a running sandbox up to date with the host.
//!
//! Like a repair, this runs in a short-lived child of the helper.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{AbsPath, Context, is_absent};
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags, StatxAttributes, StatxFlags, renameat_with, statx};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};
use rustix::thread::UnshareFlags;

use super::covers::mount_copies;
use super::devices::{BLANK_FILE, BLANK_FOLDER};
use super::mask::{LayerFolder, MASK, MOUNT_POINT_LINK, MOUNTS, copy_mode, create_entry};
use super::overlay::fd_path;
use super::running_sandbox::JoinedSandbox;
use crate::error::SetupError;
use crate::plan::{MaskChange, MaskEntries, MaskUpdate};
use crate::scan::{open_regular_no_symlinks, read_at_most};
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};

/// An overlay's mount point, and the folder with its files.
type OverlayFiles = (AbsPath, AbsPath);

/// `fds` are the sandbox's user namespace, its mount namespace, and its scratch tmpfs if it has overlays.
pub fn update_masks(
    single_thread: &SingleThread,
    update: &MaskUpdate,
    fds: &[OwnedFd],
) -> Result<(), SetupError> {
    let sandbox = JoinedSandbox::join_user_namespace(fds)?;
    let copies = update.checked.values().map(|copy| copy.as_ref().map(|copy| copy.as_slice()));
    if let Some(scratch) = sandbox.roots().first() {
        let overlays = list_overlays(scratch).context("list the sandbox's overlays")?;
        for change in &update.changes {
            apply(change, &overlays).context(format_args!("hide or show {}", change.top))?;
        }
        // The kernel reconfigures a file system only for a process that may mount in its own namespace.
        single_thread.unshare(UnshareFlags::NEWNS).context("copy the host's mounts")?;
        // An overlay caches what it has looked up. Reconfiguring it drops every entry that is not in use.
        overlays.iter().try_for_each(|(_, files)| refresh(files)).context("show the host's changes")?;
    }
    let mounts = mount_copies(single_thread, copies.clone()).context("prepare the copies of secret files")?;
    sandbox.join_mount_namespace()?;
    for ((path, copy), mount) in update.checked.keys().zip(copies).zip(mounts) {
        match cover_if_visible(path, copy, mount) {
            // The sandbox has no more rights than this process.
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => {}
            result => result.context(format_args!("hide {path}"))?,
        }
    }
    Ok(())
}

pub(super) fn list_overlays(scratch: &OwnedFd) -> io::Result<Vec<OverlayFiles>> {
    let scratch = AbsPath::from_root(fd_path(scratch));
    let mut overlays = Vec::new();
    for entry in scratch.read_dir()? {
        let files = scratch.join(entry?.file_name());
        match fs::read_link(files.join(MOUNT_POINT_LINK)) {
            Err(error) if is_absent(&error) => {}
            mount_point => overlays.push((AbsPath::from_root(mount_point?), files)),
        }
    }
    Ok(overlays)
}

fn apply(MaskChange { top, entries }: &MaskChange, overlays: &[OverlayFiles]) -> io::Result<()> {
    let containing = overlays.iter().filter(|(mount_point, _)| top.is_beneath(mount_point));
    let Some((mount_point, files)) = containing.max_by_key(|(path, _)| path.as_os_str().len()) else {
        return Ok(());
    };
    let mask = LayerFolder { path: &files.join(MASK), mount_point };
    let staged = files.join(hex::encode(airlock_base::random::<8>()?));
    let replaced = if entries.is_empty() {
        renameat_with(CWD, &*mask.locate(top), CWD, &*staged, RenameFlags::empty())
            .map_err(io::Error::from)
            .and_then(|()| mask.discard_empty_ancestors(top, files))
    } else {
        stage(top, entries, &staged).and_then(|()| mask.create_ancestors(top, |_| Ok(true))).and_then(|()| {
            let rename = |flags| renameat_with(CWD, &*staged, CWD, &*mask.locate(top), flags);
            Ok(rename(RenameFlags::EXCHANGE).or_else(|_| rename(RenameFlags::NOREPLACE))?)
        })
    };
    match replaced {
        // The mask has nothing to remove, or hides a folder above.
        Err(error) if is_absent(&error) => {}
        result => result?,
    }
    // A process that has a replaced folder open still looks up names in it, so only other entries are removed.
    match rustix::fs::unlink(&*staged) {
        Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Creates `staged` with what the mask is to have at `top`.
fn stage(top: &AbsPath, entries: &MaskEntries, staged: &AbsPath) -> io::Result<()> {
    let layer = LayerFolder { path: staged, mount_point: top };
    if !entries.contains_key(top) {
        fs::create_dir(staged)?;
        copy_mode(top, staged)?;
    }
    for (path, copy) in entries {
        layer.create_ancestors(path, |_| Ok(true))?;
        create_entry(&layer.locate(path), copy.as_ref().map(|copy| copy.as_slice()))?;
    }
    Ok(())
}

pub(super) fn refresh(files: &AbsPath) -> io::Result<()> {
    for name in MOUNTS.iter().rev() {
        match forget_lookups(CWD, &*files.join(name), if *name == MOUNTS[0] { "ro" } else { "rw" }) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Makes the overlay at `path` in `folder` drop every entry that is not in use. `access` is the one that it has.
pub fn forget_lookups(folder: impl AsFd, path: impl rustix::path::Arg, access: &str) -> Result<(), Errno> {
    let context = fspick(folder, path, FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH)?;
    fsconfig_set_flag(&context, access)?;
    fsconfig_reconfigure(context)
}

/// A mask has no effect in a folder that was in use before the mask had it, or that is not in an overlay.
fn cover_if_visible(path: &AbsPath, copy: Option<&[u8]>, mount: Option<DetachedMount>) -> io::Result<()> {
    let entry = mount::open_path(path)?;
    let stat = statx(
        &entry,
        "",
        AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
        StatxFlags::TYPE | StatxFlags::MODE,
    )?;
    let is_blank = stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && stat.stx_mode & 0o777 == 0;
    let shows_copy = |copy: &[u8]| {
        let content = open_regular_no_symlinks(path).and_then(|file| read_at_most(file, copy.len() as u64));
        content.is_ok_and(|content| content == copy)
    };
    let mount = match (FileType::from_raw_mode(stat.stx_mode.into()), copy.zip(mount)) {
        (FileType::Directory, _) => DetachedMount::bind(BLANK_FOLDER.as_ref(), mount::READ_ONLY)?,
        (FileType::RegularFile, Some((copy, mount))) if !shows_copy(copy) => mount,
        (FileType::RegularFile, None) if !is_blank => {
            DetachedMount::bind(BLANK_FILE.as_ref(), mount::READ_ONLY)?
        }
        _ => return Ok(()),
    };
    mount.attach_to_fd(&entry)
}
