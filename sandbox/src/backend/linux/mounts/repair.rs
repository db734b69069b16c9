//! Hides guarded paths again in a running sandbox.
//!
//! No process in a sandbox can mount, not even PID 1. So this code runs in a short-lived child of the helper, which
//! joins the sandbox's mount namespace but stays invisible to the sandbox's processes. Each path is opened relative to
//! a descriptor of its guard root, because a rename on the host can also change the root's path in the sandbox.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use airlock_base::{AbsPath, Context, is_absent};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};

use super::covers::mount_copies;
use super::devices::{BLANK_FILE, BLANK_FOLDER};
use super::running_sandbox::JoinedSandbox;
use crate::error::SetupError;
use crate::plan::{MovedRoot, Repair, RepairOutcome, RepairRequest};
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};

/// `fds` are the sandbox's user namespace, its mount namespace, and then the roots of its guard.
pub fn repair_mounts(
    single_thread: &SingleThread,
    request: &RepairRequest,
    fds: &[OwnedFd],
) -> Result<Vec<RepairOutcome>, SetupError> {
    let sandbox = JoinedSandbox::join_user_namespace(fds)?;
    let copies = request.paths.iter().map(|repair| repair.copy.as_ref().map(|copy| copy.as_slice()));
    let copies = mount_copies(single_thread, copies).context("prepare the copies of secret files")?;
    sandbox.join_mount_namespace()?;

    let outcomes = request
        .paths
        .iter()
        .zip(copies)
        .map(|(repair, copy)| repair_path(repair, copy, &sandbox))
        .collect::<Result<_, _>>()?;
    for MovedRoot { root_index, new_path } in &request.moved_roots {
        let operation = format!("hide {new_path}, to which a protected folder was moved");
        let root = sandbox.root(*root_index, &operation)?;
        match hide_new_path(root, new_path) {
            // This process cannot reach the new path, so neither can the sandbox, which has no more rights.
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => {}
            result => result.context(operation)?,
        }
    }
    Ok(outcomes)
}

fn repair_path(
    repair: &Repair,
    copy: Option<DetachedMount>,
    sandbox: &JoinedSandbox<'_>,
) -> Result<RepairOutcome, SetupError> {
    let path = repair.path_in_root.relative_to_root();
    let operation = format!("protect {} again", path.display());
    let root = sandbox.root(repair.root_index, &operation)?;
    match hide(root, path, copy) {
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

fn hide(root: &OwnedFd, path: &Path, copy: Option<DetachedMount>) -> io::Result<RepairOutcome> {
    let entry = mount::open_path_at(root, path)?;
    let stat = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(RepairOutcome::AlreadyProtected);
    }
    let mount = match FileType::from_raw_mode(stat.stx_mode.into()) {
        FileType::Symlink => return Ok(RepairOutcome::Absent),
        FileType::Directory => blank_folder_mount()?,
        _ => copy.map_or_else(|| DetachedMount::bind(BLANK_FILE.as_ref(), mount::READ_ONLY), Ok)?,
    };
    mount.attach_to_fd(&entry)?;
    Ok(RepairOutcome::NewlyProtected)
}

fn blank_folder_mount() -> io::Result<DetachedMount> {
    DetachedMount::bind(BLANK_FOLDER.as_ref(), mount::READ_ONLY)
}
