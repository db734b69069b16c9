//! The system calls with which a restore creates entries. None of them replaces an entry or follows a symlink.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use crate::file::{Kind, Place, Status};
use crate::store::Source;

/// The id under which a sandbox sees every user and group that its user namespace lacks.
const UNKNOWN_ID: u32 = 65534;

/// Creates an entry like `old`. A folder is left accessible, and gets its old mode once its entries are in it.
pub fn create(
    place: Place<'_>,
    old: &Status,
    source: Option<&Source>,
    with_old_time: bool,
) -> io::Result<()> {
    let Place { folder, name } = place;
    match (old.kind, source) {
        (Kind::File, Some(source)) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            source.write_to(&file)?;
            restore_owner(place, old)?;
            file.set_permissions(Permissions::from_mode(old.mode))?;
            if with_old_time {
                file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(old.modified.max(0) as u64))?;
            }
            return Ok(());
        }
        (Kind::Symlink, Some(Source::Bytes(target))) => fs::symlinkat(&**target, folder, name)?,
        (Kind::Folder, _) => {
            fs::mkdirat(folder, name, Mode::from_raw_mode(old.mode as fs::RawMode) | Mode::RWXU)?
        }
        #[cfg(target_os = "linux")]
        (Kind::Pipe | Kind::Socket, _) => {
            let file_type = if old.kind == Kind::Pipe { fs::FileType::Fifo } else { fs::FileType::Socket };
            fs::mknodat(folder, name, file_type, Mode::empty(), 0)?;
            place.set_mode(old.mode)?;
        }
        _ => return Err(ErrorKind::Unsupported.into()),
    }
    restore_owner(place, old)
}

pub fn rename(from: Place<'_>, to: Place<'_>) -> io::Result<()> {
    match fs::renameat_with(from.folder, from.name, to.folder, to.name, RenameFlags::NOREPLACE) {
        // Some file systems lack the flag. The caller has just seen that `to` is absent.
        Err(Errno::INVAL) => Ok(fs::renameat(from.folder, from.name, to.folder, to.name)?),
        result => Ok(result?),
    }
}

pub fn link(from: Place<'_>, to: Place<'_>) -> io::Result<()> {
    Ok(fs::linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty())?)
}

/// Only root can give a file away, so for other users the new entry may stay theirs.
fn restore_owner(place: Place<'_>, old: &Status) -> io::Result<()> {
    let (own_user, own_group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    if (old.user, old.group) == (own_user, own_group) {
        return Ok(());
    }
    let folder = Status::of(place.folder)?;
    let known = |id: u32, folder_id: u32| if id == UNKNOWN_ID { folder_id } else { id };
    let (user, group) =
        (Uid::from_raw(known(old.user, folder.user)), Gid::from_raw(known(old.group, folder.group)));
    match fs::chownat(place.folder, place.name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::PERM | Errno::INVAL) => Ok(()),
        result => Ok(result?),
    }
}
