//! Protects guarded paths again in a running sandbox.
//!
//! No process in a sandbox can mount, not even PID 1. So this code runs in a short-lived child of the helper, which
//! joins the sandbox's mount namespace but stays invisible to the sandbox's processes. Each path is opened relative to
//! a descriptor of its guard root, because a rename on the host can also change the root's path in the sandbox.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use airlock_base::{AbsPath, Context};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::devices::{BLANK_FILE, BLANK_FOLDER};
use crate::error::SetupError;
use crate::plan::{MovedRoot, Protection, Repair, RepairOutcome, RepairRequest};
use crate::sys::linux::mount::{self, DetachedMount};

const ROOT_MISSING: &str = "the request has no descriptor for its folder";

/// `fds` are the sandbox's user namespace, its mount namespace, and then the roots of its guard.
pub fn repair_mounts(request: &RepairRequest, fds: &[OwnedFd]) -> Result<Vec<RepairOutcome>, SetupError> {
    let [user_namespace, mount_namespace, roots @ ..] = fds else {
        return Err(SetupError::new("join the sandbox", "the request has no namespace descriptors"));
    };
    move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
        .context("join the user namespace")?;
    move_into_link_name_space(mount_namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .context("join the mount namespace")?;

    let outcomes = request.paths.iter().map(|repair| repair_path(repair, roots)).collect::<Result<_, _>>()?;
    for MovedRoot { root_index, new_path } in &request.moved_roots {
        let operation = format!("hide {new_path}, to which a protected folder was moved");
        let root = roots.get(*root_index).ok_or_else(|| SetupError::new(&operation, ROOT_MISSING))?;
        match hide_new_path(root, new_path) {
            // This process cannot reach the new path, so neither can the sandbox, which has no more rights.
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => {}
            result => result.context(operation)?,
        }
    }
    Ok(outcomes)
}

fn repair_path(repair: &Repair, roots: &[OwnedFd]) -> Result<RepairOutcome, SetupError> {
    let path = repair.path_in_root.relative_to(&AbsPath::from_root("/"));
    let operation = format!("protect {} again", path.display());
    let root = roots.get(repair.root_index).ok_or_else(|| SetupError::new(&operation, ROOT_MISSING))?;
    match protect(root, path, repair.protection) {
        // The path was removed again, or was replaced by a symlink, which has no content to protect. If the path
        // reappears, the watcher reports a new event.
        Err(error) if is_absent(&error) => Ok(RepairOutcome::Absent),
        result => Ok(result.context(operation)?),
    }
}

/// Hides the new path of a moved root, unless that path is still protected.
///
/// A mount usually moves with the folder that it is mounted on, so the new path leads to the same mount as before. But
/// the hidden paths of an overlay do not move.
fn hide_new_path(root: &OwnedFd, new_path: &AbsPath) -> io::Result<()> {
    let entry = mount::open_path(new_path)?;
    let fields = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::MNT_ID;
    let entry_stat = statx(&entry, "", AtFlags::EMPTY_PATH, fields)?;
    let root_stat = statx(root, "", AtFlags::EMPTY_PATH, fields)?;
    let is_the_root =
        entry_stat.stx_mnt_id == root_stat.stx_mnt_id && entry_stat.stx_ino == root_stat.stx_ino;
    let is_mount_point = entry_stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    let is_folder = FileType::from_raw_mode(entry_stat.stx_mode.into()) == FileType::Directory;
    if is_the_root || is_mount_point || !is_folder {
        return Ok(());
    }
    blank_folder_mount()?.attach_to_fd(&entry)
}

fn protect(root: &OwnedFd, path: &Path, protection: Protection) -> io::Result<RepairOutcome> {
    let entry = mount::open_path_at(root, path)?;
    let stat = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(RepairOutcome::AlreadyProtected);
    }
    let mount = match (protection, FileType::from_raw_mode(stat.stx_mode.into())) {
        (_, FileType::Symlink) => return Ok(RepairOutcome::Absent),
        (Protection::ReadOnly, _) => DetachedMount::bind_fd(&entry, mount::READ_ONLY)?,
        (Protection::Hidden, FileType::Directory) => blank_folder_mount()?,
        (Protection::Hidden, _) => DetachedMount::bind(BLANK_FILE.as_ref(), mount::READ_ONLY)?,
    };
    mount.attach_to_fd(&entry)?;
    match pin_ancestors(root, path, stat.stx_mnt_id) {
        // An ancestor has just been renamed. The mount has moved with the file, which is therefore still protected.
        Err(error) if is_absent(&error) => {}
        result => result?,
    }
    Ok(RepairOutcome::NewlyProtected)
}

/// Pins the ancestors of `path` that are on the mount `mount_id`, because some may have been created with the path.
///
/// As in `prepare::pin_mounts`, the pins are mounted on a separate bind mount. That bind mount is attached at
/// [`BLANK_FOLDER`], and is then covered so that nothing uses it.
fn pin_ancestors(root: &OwnedFd, path: &Path, mount_id: u64) -> io::Result<()> {
    let is_on_same_mount = |folder: &&Path| {
        mount::open_path_at(root, folder).and_then(mount::mount_id).is_ok_and(|id| id == mount_id)
    };
    let ancestors: Vec<&Path> = path.ancestors().skip(1).take_while(is_on_same_mount).collect();
    let Some((outermost, pins)) = ancestors.split_last() else { return Ok(()) };
    if pins.is_empty() {
        return Ok(());
    }
    // The blank mounts are created first, while the blank folder is still visible.
    let pin_mounts = pins.iter().map(|_| blank_folder_mount()).collect::<io::Result<Vec<_>>>()?;
    let cover = blank_folder_mount()?;

    let base = AbsPath::from_root(BLANK_FOLDER);
    DetachedMount::bind_fd(&mount::open_path_at(root, outermost)?, mount::READ_ONLY)?.attach(&base)?;
    let pin_result = pins.iter().zip(pin_mounts).try_for_each(|(pin, mount)| {
        let relative_path = pin.strip_prefix(outermost).map_err(io::Error::other)?;
        mount.attach(&base.join(relative_path)).map(drop)
    });
    // The bind mount must be covered even after a failure, because the next hidden folder is mounted from this path.
    cover.attach(&base).and(pin_result)
}

fn blank_folder_mount() -> io::Result<DetachedMount> {
    DetachedMount::bind(BLANK_FOLDER.as_ref(), mount::READ_ONLY)
}

/// Whether `error` means that a path does not exist, or contains a symlink.
fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}
