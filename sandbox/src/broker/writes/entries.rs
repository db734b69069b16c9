//! Creating and removing folders, symlinks, hard links, named pipes and sockets.

use std::os::unix::ffi::{OsStrExt, OsStringExt};

use airlock_base::AbsPath;
use airlock_journal::file::Place;
use rustix::fs::{AtFlags, FileType, Mode, fstat, linkat, mkdirat, mknodat, symlinkat, unlinkat};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::areas::Area;
use super::call::{FileArg, NewEntry, PathArg};
use super::folders::has_entries;
use super::handler::{Attempt, Stop};
use super::journal::Target;
use super::judge::{kind_of, status};
use super::lookup::{Entry, Lookup};
use crate::hold_reason::HoldReason;
use crate::plan::{EntryKind, Hold, Verdict};
use crate::write_protocol::{Contents, HeldFile, HeldRequest};

/// The target of the symlink that `git init` creates to find out whether symlinks work. Git never follows that link.
const GIT_TEST_TARGET: &[u8] = b"testing";

impl Attempt<'_> {
    pub fn create(&self, path_arg: &PathArg, new: &NewEntry) -> Result<(), Stop> {
        let mut lookup = Lookup::new(self.caller);
        let entry = lookup.entry(path_arg)?;
        let kind = match new {
            NewEntry::Folder(_) => EntryKind::Folder,
            NewEntry::Symlink { .. } => EntryKind::Symlink,
            NewEntry::Node { .. } | NewEntry::Socket { .. } => EntryKind::File,
        };
        let for_kind = |stop| match (stop, new) {
            (Stop::Failed(Errno::EXIST), NewEntry::Socket { .. }) => Errno::ADDRINUSE.into(),
            (stop, _) => stop,
        };
        let area = self.locate(&entry)?;
        let held = self.judge_new_entry(&entry, &area, kind).map_err(for_kind)?;
        if let Some(file) = held {
            let NewEntry::Symlink { target } = new else { return Err(Errno::ACCESS.into()) };
            if file.hold.reason != HoldReason::GitSymlink || target != GIT_TEST_TARGET {
                let contents = Contents::Symlink(std::ffi::OsString::from_vec(target.clone()));
                return self.ask(HeldRequest::Replace { file, contents, source: None }, None).map(drop);
            }
        }
        let (folder, name) = (&entry.folder, &*entry.component);
        if kind != EntryKind::Symlink {
            self.adopt_umask()?;
        }
        let create = || match new {
            NewEntry::Folder(mode) => Ok(mkdirat(folder, name, *mode)?),
            NewEntry::Symlink { target } => Ok(symlinkat(&**target, folder, name)?),
            NewEntry::Node { mode, device } => {
                let file_type = if mode & libc::S_IFMT == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(*mode)
                };
                Ok(mknodat(folder, name, file_type, Mode::from_raw_mode(*mode), *device)?)
            }
            NewEntry::Socket { fd } => self.bind(*fd, path_arg, &entry, lookup.has_followed_link()),
        };
        match &area {
            Area::Judged(path) => self
                .record_creation(Target::new(&entry, path), kind == EntryKind::Folder, create)
                .map_err(for_kind),
            _ => create(),
        }
    }

    pub fn link(&self, from: &FileArg, to: &PathArg) -> Result<(), Stop> {
        let source = Lookup::new(self.caller).file(from)?;
        let entry = Lookup::new(self.caller).entry(to)?;
        let stat = fstat(&source)?;
        let (source_area, area) = (self.locator.locate(&source, None)?, self.locate(&entry)?);
        if area != Area::Direct && status(&entry)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        match (&source_area, &area) {
            (_, Area::Direct) => return Err(Stop::Continue),
            _ if entry.has_trailing_slash() => return Err(Errno::NOENT.into()),
            (Area::Unjudged(_), Area::Unjudged(_)) => {}
            (Area::Layer(path), Area::Layer(_)) if self.is_writable_in_layer(path) => {}
            (Area::Judged(path), Area::Judged(_)) => match self.judge(path, kind_of(&stat))? {
                _ if stat.st_nlink == 0 => {}
                Verdict::Allowed => {}
                Verdict::Refused(rule) => return Err(self.refuse(path, &rule)),
                // A second name would be a way to change the host's file. Programs fall back to copying.
                Verdict::Held(_) => return Err(Errno::XDEV.into()),
            },
            // The kernel notices a removed folder before it compares the mounts.
            _ if fstat(&entry.folder)?.st_nlink == 0 => return Err(Errno::NOENT.into()),
            _ => return Err(Errno::XDEV.into()),
        }
        match self.judge_new_entry(&entry, &area, kind_of(&stat))? {
            Some(file) => {
                let (contents, fd) = self.contents_of(&source)?;
                self.ask(HeldRequest::Replace { file, contents, source: None }, fd).map(drop)
            }
            None => {
                let (folder, name) = self.handler.areas.link_to(&source);
                let flags = AtFlags::SYMLINK_FOLLOW;
                let link = || Ok(linkat(folder, name.as_c_str(), &entry.folder, &*entry.component, flags)?);
                match (&source_area, &area) {
                    (Area::Judged(from), Area::Judged(to)) => {
                        self.check_git_object(to)?;
                        self.prepare_for_name(Place::of(&source), to)?;
                        self.record_link(Target::of_file(&source, from), Target::new(&entry, to), link)
                    }
                    _ => link(),
                }
            }
        }
    }

    pub fn remove(&self, path: &PathArg, flags: AtFlags) -> Result<(), Stop> {
        let entry = Lookup::new(self.caller).entry(path)?;
        let unlink = || Ok(unlinkat(&entry.folder, &*entry.component, flags)?);
        let path = match self.locate(&entry)? {
            Area::Direct => return Err(Stop::Continue),
            Area::Unjudged(_) => return unlink(),
            Area::Layer(path) => return self.check_layer(&path).and_then(|()| unlink()),
            Area::Judged(path) => path,
        };
        // No kind of entry is restricted more than a symlink, so the actual kind matters only if a symlink would be.
        let is_pinned = self.handler.rules.pinning_rule(&path).is_some();
        if is_pinned || self.judge(&path, EntryKind::Symlink)? != Verdict::Allowed {
            self.require_exclusive_lock()?;
            let kind = kind_of(&status(&entry)?.ok_or(Errno::NOENT)?);
            // The kernel refuses to remove an entry of the wrong kind.
            let is_folder = kind == EntryKind::Folder;
            if is_folder == flags.contains(AtFlags::REMOVEDIR) && (is_folder || !entry.has_trailing_slash()) {
                // Git tries to remove the folders above each file that it removes, which is not worth a report.
                if is_folder && has_entries(&entry) {
                    return Err(Errno::NOTEMPTY.into());
                }
                self.check_not_pinned(&path)?;
                match self.judge(&path, kind)? {
                    Verdict::Refused(rule) => return Err(self.refuse(&path, &rule)),
                    Verdict::Held(hold) if self.needs_version(&entry, &hold)? => {
                        self.check_can_replace(&entry)?;
                        return self.ask(HeldRequest::Remove(HeldFile { path, hold }), None).map(drop);
                    }
                    _ => {}
                }
            }
        }
        match self.record_removal(Target::new(&entry, &path), flags.contains(AtFlags::REMOVEDIR), unlink) {
            // A session's version stays mounted if the folder around it stops being a git directory.
            Err(Stop::Failed(Errno::BUSY)) if flags.is_empty() => {
                self.require_exclusive_lock()?;
                self.ask(HeldRequest::RemoveVersion(path), None).map(drop)
            }
            result => result,
        }
    }

    /// Judges the creation of `entry`. Returns the held file, or `None` if the broker can create the entry.
    fn judge_new_entry(&self, entry: &Entry, area: &Area, kind: EntryKind) -> Result<Option<HeldFile>, Stop> {
        let path: AbsPath = match area {
            Area::Direct => return Err(Stop::Continue),
            Area::Unjudged(_) => return Ok(None),
            Area::Layer(path) if self.is_writable_in_layer(path) => return Ok(None),
            Area::Layer(_) if status(entry)?.is_some() => return Err(Errno::EXIST.into()),
            Area::Layer(path) => return self.check_layer(path).map(|()| None),
            Area::Judged(path) => path.clone(),
        };
        let hold: Option<Hold> = match self.judge(&path, kind)? {
            Verdict::Allowed => None,
            _ if status(entry)?.is_some() => return Err(Errno::EXIST.into()),
            Verdict::Refused(rule) => return Err(self.refuse(&path, &rule)),
            Verdict::Held(_) if entry.has_trailing_slash() => return Err(Errno::NOENT.into()),
            Verdict::Held(hold) => self.check_can_replace(entry).map(|()| Some(hold))?,
        };
        self.prepare_for_marker(entry, &path)?;
        Ok(hold.map(|hold| HeldFile { path, hold }))
    }

    /// Binds the caller's socket `fd` at `entry`, which `path` has led to.
    ///
    /// `bind` takes no folder descriptor, and the socket remembers the path that it was given. That path is used if
    /// no other call can redirect it: under the exclusive lock, and if it only descends through real folders.
    /// Otherwise the socket gets its real path, or only its name if that path is too long for an address.
    fn bind(&self, fd: i32, path: &PathArg, entry: &Entry, has_followed_link: bool) -> Result<(), Stop> {
        self.require_exclusive_lock()?;
        let socket = self.caller.duplicate_fd(fd)?;
        let names = || path.path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        rustix::process::fchdir(&entry.folder)?;
        let address = if has_followed_link || names().any(|name| name == b"..") {
            let folder = self.handler.areas.current_path(&entry.folder)?.ok_or(Errno::NOENT)?;
            SocketAddrUnix::new([folder.as_os_str().as_bytes(), b"/", &entry.component].concat())
                .or_else(|_| SocketAddrUnix::new(&*entry.component))
        } else {
            // The caller can have changed its working directory since the lookup, so that directory is found again
            // from the folder.
            if !path.path.starts_with(b"/") {
                names().skip(1).try_for_each(|_| rustix::process::chdir(".."))?;
            }
            SocketAddrUnix::new(&*path.path)
        };
        let bound = address.and_then(|address| rustix::net::bind(&socket, &address));
        rustix::process::chdir("/")?;
        Ok(bound?)
    }
}
