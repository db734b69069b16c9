//! Reopens the command's standard streams through the sandbox's mounts, where the files have fewer rights.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use airlock_base::{AbsPath, Context, IoError};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, StatxFlags, fcntl_getfl, fstat, statx};
use rustix::termios::isatty;

use crate::error::SetupError;
use crate::plan::builtin_paths::DEVICE_NODES;
use crate::process::stdio::{STREAM_NAMES, Stdio, copy_offset};
use crate::sys::linux::this_process::path_of;

/// For each standard stream that is an input file, the path at which bubblewrap mounts that file.
pub const INPUT_FILE_MOUNTS: [&str; 3] = ["/dev/airlock/0", "/dev/airlock/1", "/dev/airlock/2"];

impl Stdio {
    /// Reopens each stream that is a read-only file. Call this once the host's tree is read-only in this namespace.
    ///
    /// The launcher's descriptor refers to the host's writable mount, so the command could change the file through
    /// `/proc/self/fd` or `fchmod`. The new descriptor refers to a read-only mount. A file that was deleted, or that
    /// this user cannot open, is passed on unchanged, and Landlock denies reopening that file for writing.
    pub fn reopen_input_files(&mut self) -> Result<(), IoError> {
        for ((stream, name), mount_point) in self.streams.iter_mut().zip(STREAM_NAMES).zip(INPUT_FILE_MOUNTS)
        {
            let reopened = reopen_input_file(stream.as_fd(), mount_point)
                .context(format_args!("reopen {name} read-only"))?;
            if let Some(reopened) = reopened {
                let command_fd = reopened.try_clone().context(format_args!("duplicate {name}"))?;
                let launcher_fd = std::mem::replace(stream, reopened);
                self.retained.reopened_files.push((command_fd, launcher_fd));
            }
        }
        Ok(())
    }

    /// Reopens each stream that is a device owned by this user. Call this once the sandbox has its own `/dev`.
    ///
    /// Through the launcher's descriptor, the command could change the mode of the host's device node. Root, for
    /// example, owns the host's `/dev/null`.
    pub fn reopen_devices(&mut self) -> Result<(), SetupError> {
        for (stream, name) in self.streams.iter_mut().zip(STREAM_NAMES).filter(|(stream, _)| !isatty(stream))
        {
            let stat = fstat(&stream).context(format_args!("inspect {name}"))?;
            let file_type = FileType::from_raw_mode(stat.st_mode);
            let is_device = matches!(file_type, FileType::CharacterDevice | FileType::BlockDevice);
            if !is_device || stat.st_uid != rustix::process::geteuid().as_raw() {
                continue;
            }
            let Some(path) = sandbox_device_path(&stat) else {
                let cause = "it is a device whose mode the sandbox could change";
                return Err(SetupError::new(format!("pass on {name}"), cause).advise("pipe it through cat"));
            };
            let access_mode = fcntl_getfl(&stream).context(format_args!("reopen {name}"))? & OFlags::RWMODE;
            *stream = rustix::fs::open(path, access_mode | OFlags::CLOEXEC, Mode::empty())
                .context(format_args!("reopen {name}"))?;
        }
        Ok(())
    }
}

/// The path of `device` in the sandbox's `/dev`, if the sandbox has that device.
fn sandbox_device_path(device: &Stat) -> Option<String> {
    let mut paths = DEVICE_NODES.iter().map(|name| format!("/dev/{name}"));
    let path = paths.find(|path| rustix::fs::stat(path).is_ok_and(|node| node.st_rdev == device.st_rdev))?;
    // A block device can have the same number as an unrelated character device.
    FileType::from_raw_mode(device.st_mode).is_char_device().then_some(path)
}

/// Whether any of `streams` may be an input file that has to be reopened. A spare sandbox cannot reopen such a file,
/// because the host's files are hidden from the spare by then.
pub fn has_input_file(streams: &[OwnedFd]) -> bool {
    streams.iter().any(may_be_input_file)
}

fn may_be_input_file(stream: &OwnedFd) -> bool {
    // The daemon calls this function, so the call must not wait for the stream's file system.
    let cached_only = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let is_device = statx(stream, "", cached_only, StatxFlags::TYPE)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.stx_mode.into()).is_char_device());
    let is_writable = fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE != OFlags::RDONLY);
    if is_device || is_writable {
        return false;
    }
    let is_anonymous_pipe =
        path_of(stream).is_ok_and(|path| path.as_os_str().as_encoded_bytes().starts_with(b"pipe:"));
    !is_anonymous_pipe
}

/// The path of `stream`, if the stream is a file that is open read-only and still exists at that path.
pub fn input_file_path(stream: BorrowedFd<'_>) -> Option<AbsPath> {
    let path = AbsPath::new(path_of(stream).ok()?)?;
    is_read_only_stream_of(stream, rustix::fs::stat(&*path).ok()?).then_some(path)
}

/// Whether `stream` is a read-only descriptor of `file`, and that file is a regular file or a named pipe.
fn is_read_only_stream_of(stream: BorrowedFd<'_>, file: Stat) -> bool {
    matches!(FileType::from_raw_mode(file.st_mode), FileType::RegularFile | FileType::Fifo)
        && fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE == OFlags::RDONLY)
        && fstat(stream).is_ok_and(|stat| stat.st_dev == file.st_dev && stat.st_ino == file.st_ino)
}

/// Opens the file of `stream` at `mount_point`, or else at its own path. Returns `None` if `stream` is not an input
/// file, or if the file cannot be opened.
fn reopen_input_file(stream: BorrowedFd<'_>, mount_point: &str) -> io::Result<Option<OwnedFd>> {
    // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |path: AbsPath| rustix::fs::open(&*path, flags, Mode::empty()).ok();
    let Some(reopened) = open(AbsPath::from_root(mount_point)).or_else(|| open(input_file_path(stream)?))
    else {
        return Ok(None);
    };
    if !fstat(&reopened).is_ok_and(|file| is_read_only_stream_of(stream, file)) {
        return Ok(None);
    }
    rustix::fs::fcntl_setfl(&reopened, OFlags::empty())?;
    copy_offset(stream, reopened.as_fd())?;
    Ok(Some(reopened))
}
