//! Passes changes of held files to the daemon.
//!
//! The daemon may have more rights than the session. So the broker checks the permissions first, and opens the contents
//! that the daemon is to copy.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use airlock_base::AbsPath;
use airlock_journal::file::Place;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::handler::{Attempt, Stop};
use super::journal::Target;
use super::judge::status;
use super::lookup::Entry;
use crate::hold_reason::HoldReason;
use crate::placeholder::is_placeholder;
use crate::plan::Hold;
use crate::sys::linux::mount::open_path_at;
use crate::write_protocol::{Contents, FromBroker, HeldFile, HeldRequest};

/// The contents of a file, with the descriptor that belongs to [`Contents::File`].
type OpenContents = (Contents, Option<OwnedFd>);

impl Attempt<'_> {
    /// Sends `request` with `fd`, and returns the descriptor that comes with the response.
    pub fn ask(&self, request: HeldRequest, fd: Option<OwnedFd>) -> Result<Option<OwnedFd>, Stop> {
        Ok(self
            .handler
            .daemon
            .request(&FromBroker::Held(request), fd.as_ref().map(AsFd::as_fd).as_slice())?)
    }

    /// Whether a change of `entry` must go to the session's version. Git's `info/exclude` is harmless, and has a
    /// version only while Airlock adds lines to it.
    pub fn needs_version(&self, entry: &Entry, hold: &Hold) -> Result<bool, Errno> {
        if hold.reason != HoldReason::GitExclude {
            return Ok(true);
        }
        match fs::statx(&entry.folder, entry.name(), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE) {
            Err(Errno::NOENT) => Ok(false),
            result => Ok(result?.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)),
        }
    }

    /// Opens the session's version of `file`, which is at `entry`.
    pub fn open_held(
        &self,
        entry: &Entry,
        file: HeldFile,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd, Stop> {
        // The session sees a placeholder only if the sandbox cannot mount a version on it.
        let is_real = status(entry)?.is_some_and(|stat| !is_placeholder(&stat));
        let (current, fd) = if is_real { self.contents_at(entry)?.unzip() } else { (None, None) };
        let fd = fd.flatten();
        if current.is_none() {
            self.check_can_replace(entry)?;
        } else if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST.into());
        } else if file.hold.reason != HoldReason::GitExclude {
            check_not_on_read_only_mount(entry)?;
            if flags.intersects(OFlags::RWMODE | OFlags::TRUNC) {
                fs::accessat(&entry.folder, entry.name(), fs::Access::WRITE_OK, AtFlags::empty())?;
            }
        }
        let mode = (mode & !self.adopt_umask()?).bits();
        let request = HeldRequest::Open { file, flags: flags.bits(), mode, current };
        let version = self.ask(request, fd)?.ok_or(Errno::IO)?;

        // A descriptor that is opened by the file's own name has that name in `/proc`, and notifies its watchers.
        let Ok(mounted) = open_path_at(&entry.folder, entry.name().as_ref()) else { return Ok(version) };
        let [mounted_id, version_id] =
            [&mounted, &version].map(|file| fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino)));
        if mounted_id? != version_id? {
            return Ok(version);
        }
        let (folder, name) = self.handler.areas.link_to(&mounted);
        let flags = flags - (OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::NOFOLLOW);
        Ok(fs::openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty()).unwrap_or(version))
    }

    /// Fails unless the session's permissions and mounts let it create or remove `entry`.
    pub fn check_can_replace(&self, entry: &Entry) -> Result<(), Errno> {
        fs::accessat(&entry.folder, ".", fs::Access::WRITE_OK | fs::Access::EXEC_OK, AtFlags::empty())?;
        check_not_on_read_only_mount(entry)
    }

    /// The entry at the judged `path`.
    pub fn entry_at(&self, path: &AbsPath) -> Result<Entry, Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
        let folder = self.handler.areas.open_judged(&parent, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Entry { folder, component: name.as_bytes().to_vec() })
    }

    /// What the session sees at `entry`.
    pub fn contents_at(&self, entry: &Entry) -> Result<Option<OpenContents>, Stop> {
        match open_path_at(&entry.folder, entry.name().as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
            Ok(file) => self.contents_of(&file).map(Some),
        }
    }

    /// The contents of the broker's descriptor `file`. Only a regular file or a symlink can be held.
    pub fn contents_of(&self, file: &OwnedFd) -> Result<OpenContents, Stop> {
        match FileType::from_raw_mode(fs::fstat(file)?.st_mode) {
            FileType::Symlink => {
                let target = fs::readlinkat(file, "", Vec::new())?;
                Ok((Contents::Symlink(OsString::from_vec(target.into_bytes())), None))
            }
            FileType::RegularFile => {
                let (folder, name) = self.handler.areas.link_to(file);
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                Ok((Contents::File, Some(fs::openat(folder, name, flags, Mode::empty())?)))
            }
            _ => Err(Errno::ACCESS.into()),
        }
    }

    /// Removes the file `target`, whose name is not held.
    pub fn remove_file(&self, target: Target<'_>) -> Result<(), Stop> {
        let Place { folder, name } = target.place;
        self.record_removal(target, false, || Ok(fs::unlinkat(folder, name, AtFlags::empty())?))
    }

    /// Replaces `target`, whose name is not held, with a copy of `contents`.
    pub fn write_copy(
        &self,
        contents: &Contents,
        fd: Option<OwnedFd>,
        target: Target<'_>,
    ) -> Result<(), Stop> {
        match self.remove_file(target) {
            Ok(()) | Err(Stop::Failed(Errno::NOENT)) => {}
            Err(error) => return Err(error),
        }
        let Place { folder, name } = target.place;
        if let Contents::Symlink(link) = contents {
            return self.record_creation(target, false, || Ok(fs::symlinkat(link, folder, name)?));
        }
        let mut source = File::from(fd.ok_or(Errno::IO)?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = |flags| Ok(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
        let mut copy = File::from(self.record_open(target, flags, create)?);
        io::copy(&mut source, &mut copy)?;
        Ok(copy.set_permissions(source.metadata()?.permissions())?)
    }
}

/// A file that has been hidden since the launch is on a read-only mount, although no rule names it.
fn check_not_on_read_only_mount(entry: &Entry) -> Result<(), Errno> {
    let Ok(file) = open_path_at(&entry.folder, entry.name().as_ref()) else { return Ok(()) };
    if fs::fstatvfs(file)?.f_flag.contains(StatVfsMountFlags::RDONLY) { Err(Errno::ROFS) } else { Ok(()) }
}
