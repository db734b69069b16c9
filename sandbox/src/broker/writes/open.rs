//! Opening a file for writing.

use std::os::fd::{AsFd, OwnedFd};

use airlock_journal::file::Place;
use rustix::fs::{
    FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fcntl_setfl, fstat, fstatfs, openat2,
};
use rustix::io::Errno;

use super::areas::Area;
use super::call::{FileArg, OpenArgs, PathArg};
use super::handler::{Attempt, Stop};
use super::journal::Target;
use super::judge::{kind_of, status};
use super::lookup::{Destination, Entry, Lookup};
use crate::plan::{EntryKind, Verdict};
use crate::write_protocol::HeldFile;

impl Attempt<'_> {
    pub fn open(&self, args: &OpenArgs) -> Result<OwnedFd, Stop> {
        let OpenArgs { path, flags, resolve, .. } = args;
        let mut lookup = Lookup::new(self.caller);
        let follows = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let destination = if flags.contains(OFlags::TMPFILE) && !resolve.is_empty() {
            Destination::File(lookup.restricted_folder(path, *resolve, follows)?)
        } else if flags.contains(OFlags::TMPFILE) {
            let path = PathArg { dir_fd: path.dir_fd, path: path.path.clone() };
            Destination::File(lookup.file(&FileArg::Path { path, follow: follows })?)
        } else if !resolve.is_empty() {
            Destination::Entry(lookup.restricted(path, *resolve, follows)?)
        } else if follows {
            lookup.destination(path)?
        } else {
            Destination::Entry(lookup.entry(path)?)
        };
        match destination {
            Destination::File(file) => self.reopen(&file, args),
            Destination::Entry(entry) => match self.open_entry(&entry, args) {
                // A symlink has taken the entry's place since the lookup.
                Err(Stop::Failed(Errno::LOOP)) if follows => Err(Stop::WouldBlock),
                result => result,
            },
        }
    }

    fn open_entry(&self, entry: &Entry, args: &OpenArgs) -> Result<OwnedFd, Stop> {
        // Such a path names a folder, and the kernel refuses to open a folder for writing.
        if entry.has_trailing_slash() {
            return Err(Stop::Continue);
        }
        let path = match self.locate(entry)? {
            Area::Direct if self.is_writable_process_file(entry)? => {
                let OpenArgs { flags, mode, .. } = *args;
                return match self.open_at(
                    &entry.folder,
                    &entry.component,
                    flags,
                    mode,
                    ResolveFlags::NO_SYMLINKS,
                ) {
                    // Root's `/proc` is read-only. CUDA fails if it cannot name a thread, so the name is discarded.
                    Err(Stop::Failed(Errno::ROFS)) if entry.name() == "comm" => Ok(rustix::fs::open(
                        "/dev/null",
                        (flags & OFlags::RWMODE) | OFlags::CLOEXEC,
                        Mode::empty(),
                    )?),
                    result => result,
                };
            }
            Area::Direct => return Err(Stop::Continue),
            Area::Layer(path) if !self.is_writable_in_layer(&path) => {
                check_would_write(entry, args.flags, true)?;
                return self.check_layer(&path).and(Err(Errno::ROFS.into()));
            }
            Area::Unjudged(_) | Area::Layer(_) => {
                let OpenArgs { flags, mode, .. } = *args;
                return self.open_at(&entry.folder, &entry.component, flags, mode, ResolveFlags::NO_SYMLINKS);
            }
            Area::Judged(path) => path,
        };
        let verdict = self.judge(&path, EntryKind::File)?;
        if verdict != Verdict::Allowed {
            check_would_write(entry, args.flags, matches!(verdict, Verdict::Refused(_)))?;
        }
        if let Verdict::Refused(rule) = &verdict {
            return Err(self.refuse(&path, rule));
        }
        if args.flags.contains(OFlags::CREATE) {
            self.prepare_for_marker(entry, &path)?;
        }
        match verdict {
            Verdict::Held(hold) if self.needs_version(entry, &hold)? => {
                self.open_held(entry, HeldFile { path, hold }, args.flags, args.mode)
            }
            _ => self.open_allowed(Target::new(entry, &path), args.flags, |flags| {
                self.open_at(&entry.folder, &entry.component, flags, args.mode, ResolveFlags::NO_SYMLINKS)
            }),
        }
    }

    /// Runs `open` for a file that the rules let the sandbox write, and tells the journal and the guard.
    fn open_allowed(
        &self,
        target: Target<'_>,
        flags: OFlags,
        open: impl Fn(OFlags) -> Result<OwnedFd, Stop>,
    ) -> Result<OwnedFd, Stop> {
        let file = self.record_open(target, flags, |flags| self.open_despite_check(|| open(flags)))?;
        if flags.intersects(OFlags::RWMODE) {
            self.prepare_for_write(Place::of(&file), target.path)?;
        }
        Ok(file)
    }

    /// Whether `entry` is one of the files in `/proc` that the caller may write, although Landlock denies that.
    fn is_writable_process_file(&self, entry: &Entry) -> Result<bool, Errno> {
        Ok(match entry.name().to_str() {
            // A process names its threads through this file, and the kernel lets it name no others.
            Some("comm") => fstatfs(&entry.folder)?.f_type == PROC_SUPER_MAGIC,
            // A debugger sets breakpoints through this file.
            Some("mem") => {
                self.handler.allows_debugging
                    && self.handler.areas.is_in_own_proc(&entry.folder)?
                    && self.caller.is_or_traces(&entry.folder) == Ok(true)
            }
            _ => false,
        })
    }

    /// Opens the file of the broker's descriptor `file` again, or creates an unnamed file in the folder `file`.
    fn reopen(&self, file: &OwnedFd, args: &OpenArgs) -> Result<OwnedFd, Stop> {
        let stat = fstat(file)?;
        let (folder, name) = self.handler.areas.link_to(file);
        let open = |flags: OFlags| {
            self.open_at(folder, name.as_bytes(), flags - OFlags::NOFOLLOW, args.mode, ResolveFlags::empty())
        };
        match self.locator.locate(file, None)? {
            Area::Direct => Err(Stop::Continue),
            Area::Judged(path) if stat.st_nlink > 0 => match self.judge(&path, kind_of(&stat))? {
                Verdict::Allowed => self.open_allowed(Target::of_file(file, &path), args.flags, open),
                Verdict::Refused(rule) => Err(self.refuse(&path, &rule)),
                Verdict::Held(_) => self.open_entry(&self.entry_at(&path)?, args),
            },
            // A standard stream is on the host's own mount, whatever its path is.
            Area::Layer(_) if self.handler.streams.contains(&(stat.st_dev, stat.st_ino)) => {
                Err(Stop::Continue)
            }
            Area::Layer(path) if stat.st_nlink > 0 => self.check_layer(&path).and_then(|()| open(args.flags)),
            _ => open(args.flags),
        }
    }

    /// Opens `name` with the caller's flags. The call never blocks, because the lock is held.
    fn open_at(
        &self,
        folder: impl AsFd,
        name: &[u8],
        flags: OFlags,
        mode: Mode,
        resolve: ResolveFlags,
    ) -> Result<OwnedFd, Stop> {
        if flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE) {
            self.adopt_umask()?;
        }
        // A file that the call creates cannot block.
        let may_block = !flags.contains(OFlags::NONBLOCK) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let extra_flags = if may_block { OFlags::NONBLOCK | OFlags::NOCTTY } else { OFlags::NOCTTY };
        let is_named_pipe = || {
            rustix::fs::statat(&folder, name, rustix::fs::AtFlags::empty())
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
        };
        match openat2(&folder, name, flags | extra_flags | OFlags::CLOEXEC, mode, resolve) {
            Ok(file) if may_block => Ok(fcntl_setfl(&file, flags).map(|()| file)?),
            // Another process has a lease on the file, or the pipe has no reader yet.
            Err(Errno::AGAIN) if may_block => Err(Stop::WouldBlock),
            Err(Errno::NXIO) if may_block && is_named_pipe() => Err(Stop::WouldBlock),
            result => Ok(result?),
        }
    }
}

/// Ends the calls that fail, or change nothing, whatever the rules say.
fn check_would_write(entry: &Entry, flags: OFlags, is_refused: bool) -> Result<(), Stop> {
    let (creates, is_exclusive) = (flags.contains(OFlags::CREATE), flags.contains(OFlags::EXCL));
    match status(entry)? {
        Some(stat) if kind_of(&stat) != EntryKind::File => Err(Stop::Continue),
        Some(_) if !flags.intersects(OFlags::RWMODE | OFlags::TRUNC) && !is_exclusive => Err(Stop::Continue),
        Some(_) if creates && is_exclusive && is_refused => Err(Errno::EXIST.into()),
        None if !creates && is_refused => Err(Errno::NOENT.into()),
        _ => Ok(()),
    }
}
