//! Opens the command's standard streams again inside its mounts, where they have fewer rights.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use airlock_base::{AbsPath, Context};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, StatxFlags, fcntl_getfl, fstat, statx};
use rustix::termios::isatty;

use crate::launch::SetupError;
use crate::own_devices::NODES;
use crate::process::stdio::{NAMES, Stdio, copy_position};

/// Where bubblewrap shows the files that were given for reading.
pub const STREAMS: [&str; 3] = ["/dev/airlock/0", "/dev/airlock/1", "/dev/airlock/2"];

impl Stdio {
    /// A descriptor from the launcher lies on the host's writable mount, where `/proc/self/fd` or
    /// `fchmod` could change a file that was given for reading only. Opened again now that the host's
    /// tree is read-only here, it cannot. A file that was deleted, or that this user cannot open, is
    /// passed on as it is, and Landlock refuses to reopen it for writing.
    pub fn reopen_read_only(&mut self) -> Result<(), SetupError> {
        for ((stream, name), shown_at) in self.streams.iter_mut().zip(NAMES).zip(STREAMS) {
            if let Some(twin) =
                read_only_twin(stream.as_fd(), shown_at).context(format_args!("reopen {name} read-only"))?
            {
                let copy = twin.try_clone().context(format_args!("duplicate {name}"))?;
                self.kept.reopened.push((copy, std::mem::replace(stream, twin)));
            }
        }
        Ok(())
    }

    /// The same for devices, once the sandbox has its own `/dev`. Root owns the host's `/dev/null`.
    pub fn reopen_devices(&mut self) -> Result<(), SetupError> {
        for (stream, name) in self.streams.iter_mut().zip(NAMES).filter(|(stream, _)| !isatty(stream)) {
            let device = fstat(&stream).context(format_args!("inspect {name}"))?;
            let kind = FileType::from_raw_mode(device.st_mode);
            if !matches!(kind, FileType::CharacterDevice | FileType::BlockDevice)
                || device.st_uid != rustix::process::geteuid().as_raw()
            {
                continue;
            }
            let is_same =
                |path: &String| rustix::fs::stat(path).is_ok_and(|own| own.st_rdev == device.st_rdev);
            let own = NODES
                .iter()
                .map(|node| format!("/dev/{node}"))
                .find(is_same)
                .filter(|_| kind == FileType::CharacterDevice);
            let own = own.ok_or_else(|| {
                SetupError::new(
                    format!("pass on {name}"),
                    "it is a device whose mode the sandbox could change",
                )
                .advise("pipe it through cat")
            })?;
            let reopened = fcntl_getfl(&stream).and_then(|flags| {
                rustix::fs::open(own, flags & OFlags::RWMODE | OFlags::CLOEXEC, Mode::empty())
            });
            *stream = reopened.context(format_args!("reopen {name}"))?;
        }
        Ok(())
    }

    pub fn streams(&self) -> impl Iterator<Item = &OwnedFd> {
        self.streams.iter()
    }
}

/// Whether one of a command's streams may have to be opened again, for which the host's files must be in sight.
pub fn has_input_file(stdio: &[OwnedFd]) -> bool {
    // The daemon calls this, so it must not wait for a stream's file system.
    let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    stdio.iter().any(|stream| {
        let is_device = statx(stream, "", cached, StatxFlags::TYPE)
            .is_ok_and(|found| FileType::from_raw_mode(found.stx_mode.into()).is_char_device());
        let is_output = fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE != OFlags::RDONLY);
        let is_unnamed = || {
            let name = super::this_process::path_of(stream);
            name.is_ok_and(|name| name.as_os_str().as_encoded_bytes().starts_with(b"pipe:"))
        };
        !is_device && !is_output && !is_unnamed()
    })
}

/// The path of `stream`, if that is a file for reading only, and is still there.
pub fn path_of_input(stream: BorrowedFd<'_>) -> Option<AbsPath> {
    let path = AbsPath::new(super::this_process::path_of(stream).ok()?)?;
    is_input_at(stream, rustix::fs::stat(&*path).ok()?).then_some(path)
}

fn is_input_at(stream: BorrowedFd<'_>, found: Stat) -> bool {
    matches!(FileType::from_raw_mode(found.st_mode), FileType::RegularFile | FileType::Fifo)
        && fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE == OFlags::RDONLY)
        && fstat(stream).is_ok_and(|file| (found.st_dev, found.st_ino) == (file.st_dev, file.st_ino))
}

fn read_only_twin(stream: BorrowedFd<'_>, shown_at: &str) -> io::Result<Option<OwnedFd>> {
    let open = |path: AbsPath| {
        rustix::fs::open(&*path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()
    };
    let twin = open(AbsPath::from_root(shown_at)).or_else(|| open(path_of_input(stream)?));
    let Some(twin) = twin.filter(|twin| fstat(twin).is_ok_and(|found| is_input_at(stream, found))) else {
        return Ok(None);
    };
    rustix::fs::fcntl_setfl(&twin, OFlags::empty())?;
    copy_position(stream, twin.as_fd())?;
    Ok(Some(twin))
}
