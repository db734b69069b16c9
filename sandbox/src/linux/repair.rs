//! Protects guarded paths again in a running sandbox.
//!
//! Nothing inside can mount, not even PID 1. This runs in a short-lived child of the helper, which
//! joins the sandbox's mount namespace but stays invisible to its processes. It finds each path from a descriptor
//! of a folder above it, because a rename on the host can change that folder's path inside too.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use airlock_base::{AbsPath, Context};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::devices::{BLANK_FILE, BLANK_FOLDER};
use super::mount::{self, Detached};
use crate::Protection;
use crate::launch::{Repair, Repaired, Repairs, SetupError};

/// `fds` are the sandbox's user and mount namespaces, and then its guard's roots.
pub fn run(repairs: &Repairs, fds: &[OwnedFd]) -> Result<Vec<Repaired>, SetupError> {
    let [user, mounts, roots @ ..] = fds else {
        return Err(SetupError::new("join the sandbox", "no namespaces came"));
    };
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))
        .context("join the user namespace")?;
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))
        .context("join the mount namespace")?;
    let repair = |Repair { root, within, protection }: &Repair| {
        let path = within.relative_to(&AbsPath::from_root("/"));
        let operation = format!("protect {} again", path.display());
        let root = roots.get(*root).ok_or_else(|| SetupError::new(&operation, "its folder did not come"))?;
        match protect(root, path, *protection) {
            // Gone again, or replaced by a link, which holds nothing. Its return is a new event.
            Err(error) if is_absent(&error) => Ok(Repaired::Absent),
            result => result.context(operation).map_err(SetupError::from),
        }
    };
    let repaired = repairs.paths.iter().map(repair).collect::<Result<_, _>>()?;
    for (root, new_path) in &repairs.moved_roots {
        let operation = format!("hide {new_path}, to which a protected folder was moved");
        let root = roots.get(*root).ok_or_else(|| SetupError::new(&operation, "that folder did not come"))?;
        match hide_second_name(root, new_path) {
            // The sandbox does not see that place, and has no more rights than this process.
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => {}
            hidden => hidden.context(operation)?,
        }
    }
    Ok(repaired)
}

/// A root that is a mount usually moves with its entry, and so has no second name. An overlay's hidden names do not move.
fn hide_second_name(root: &OwnedFd, new_path: &AbsPath) -> io::Result<()> {
    let entry = mount::locate(new_path)?;
    let inspect =
        |file| statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::INO | StatxFlags::MNT_ID);
    let (found, root) = (inspect(&entry)?, inspect(root)?);
    let is_left_alone = (found.stx_mnt_id, found.stx_ino) == (root.stx_mnt_id, root.stx_ino)
        || found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        || FileType::from_raw_mode(found.stx_mode.into()) != FileType::Directory;
    if is_left_alone {
        return Ok(());
    }
    Detached::copy_of(BLANK_FOLDER.as_ref(), mount::READ_ONLY)?.attach_to_entry(&entry)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}

fn protect(root: &OwnedFd, path: &Path, protection: Protection) -> io::Result<Repaired> {
    let entry = mount::locate_in(root, path)?;
    let found = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(Repaired::Already);
    }
    let cover = match (protection, FileType::from_raw_mode(found.stx_mode.into())) {
        (_, FileType::Symlink) => return Ok(Repaired::Absent),
        (Protection::ReadOnly, _) => Detached::copy_of_entry(&entry, mount::READ_ONLY)?,
        (Protection::Hidden, FileType::Directory) => {
            Detached::copy_of(BLANK_FOLDER.as_ref(), mount::READ_ONLY)?
        }
        (Protection::Hidden, _) => Detached::copy_of(BLANK_FILE.as_ref(), mount::READ_ONLY)?,
    };
    cover.attach_to_entry(&entry)?;
    match pin_folders_above(root, path, found.stx_mnt_id) {
        // A folder above was renamed just now. The path is protected under its new name.
        Err(error) if is_absent(&error) => Ok(Repaired::Now),
        pinned => pinned.map(|()| Repaired::Now),
    }
}

/// Folders that appeared with the path are not pinned yet. Each is mounted on a copy of their common
/// mount, kept under the blank folder where nothing uses it; see `filesystem::pin`.
fn pin_folders_above(root: &OwnedFd, path: &Path, mount_id: u64) -> io::Result<()> {
    let on_same_mount =
        |folder: &&Path| mount::locate_in(root, folder).and_then(mount::id_of).is_ok_and(|id| id == mount_id);
    let folders: Vec<&Path> = path.ancestors().skip(1).take_while(on_same_mount).collect();
    let Some((top, pins)) = folders.split_last().filter(|(_, pins)| !pins.is_empty()) else { return Ok(()) };
    let place = AbsPath::from_root(BLANK_FOLDER);
    let blank = || Detached::copy_of(&place, mount::READ_ONLY);
    let (blanks, cover) = (pins.iter().map(|_| blank()).collect::<io::Result<Vec<_>>>()?, blank()?);
    Detached::copy_of_entry(&mount::locate_in(root, top)?, mount::READ_ONLY)?.attach(&place)?;
    let pinned = pins.iter().zip(blanks).try_for_each(|(pin, blank)| {
        blank.attach(&place.join(pin.strip_prefix(top).map_err(io::Error::other)?)).map(drop)
    });
    // Whatever has failed, the copy must not stay in sight: it is the source of the next hidden folder.
    cover.attach(&place).and(pinned)
}
