//! Protects guarded paths again in a running sandbox.
//!
//! Nothing inside can mount, not even PID 1. This runs in a short-lived child of the helper, which
//! joins the sandbox's mount namespace but stays invisible to its processes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::devices::{BLANK_FILE, BLANK_FOLDER};
use super::mount::{self, Detached};
use crate::launch::{During, SetupError};
use crate::{AbsPath, Protection};

/// Returns the paths that were unprotected.
pub fn run(paths: &[(AbsPath, Protection)], namespaces: &[OwnedFd]) -> Result<Vec<AbsPath>, SetupError> {
    let [user, mounts] = namespaces else {
        return Err(SetupError::new("join the sandbox", "no namespaces came"));
    };
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))
        .during("join the user namespace")?;
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))
        .during("join the mount namespace")?;
    let mut repaired = Vec::new();
    for (path, protection) in paths {
        match protect(path, *protection) {
            Ok(true) => repaired.push(path.clone()),
            Ok(false) => {}
            // Gone again, or replaced by a link, which holds nothing. Its return is a new event.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {}
            Err(error) => return Err(error).during(format_args!("protect {path} again")),
        }
    }
    Ok(repaired)
}

fn protect(path: &AbsPath, protection: Protection) -> io::Result<bool> {
    let entry = mount::locate(path)?;
    let found = statx(&entry, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    let kind = FileType::from_raw_mode(found.stx_mode.into());
    if kind == FileType::Symlink || found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(false);
    }
    let source = match (protection, kind) {
        (Protection::ReadOnly, _) => path.clone(),
        (Protection::Hidden, FileType::Directory) => AbsPath::at(BLANK_FOLDER),
        (Protection::Hidden, _) => AbsPath::at(BLANK_FILE),
    };
    Detached::copy_of(&source, mount::READ_ONLY)?.attach(path)?;
    pin_folders_above(path, found.stx_mnt_id)?;
    Ok(true)
}

/// Folders that appeared with the path are not pinned yet. Each is mounted on a copy of their common
/// mount, kept under the blank folder where nothing uses it; see `filesystem::pin`.
fn pin_folders_above(path: &AbsPath, mount_id: u64) -> io::Result<()> {
    let on_same_mount =
        |folder: &AbsPath| mount::locate(folder).and_then(mount::id_of).is_ok_and(|id| id == mount_id);
    let folders: Vec<AbsPath> = path.lineage().skip(1).take_while(on_same_mount).collect();
    let Some((top, pins)) = folders.split_last().filter(|(_, pins)| !pins.is_empty()) else { return Ok(()) };
    let place = AbsPath::at(BLANK_FOLDER);
    let blank = || Detached::copy_of(&place, mount::READ_ONLY);
    let (blanks, cover) = (pins.iter().map(|_| blank()).collect::<io::Result<Vec<_>>>()?, blank()?);
    Detached::copy_of(top, mount::READ_ONLY)?.attach(&place)?;
    for (pin, blank) in pins.iter().zip(blanks) {
        blank.attach(&place.join(pin.relative_to(top)))?;
    }
    cover.attach(&place).map(drop)
}
