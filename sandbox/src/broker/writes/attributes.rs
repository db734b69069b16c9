//! Changing a file's mode, owner, times, length and extended attributes.

use std::os::fd::{AsRawFd, OwnedFd};

use airlock_journal::file::Place;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::areas::Area;
use super::call::{Attribute, FileArg};
use super::handler::{Attempt, Stop};
use super::journal::Target;
use super::judge::kind_of;
use super::lookup::{Entry, Lookup};
use crate::plan::{EntryKind, Verdict};
use crate::write_protocol::HeldFile;

impl Attempt<'_> {
    pub fn set(&self, file: &FileArg, attribute: &Attribute) -> Result<(), Stop> {
        let file = Lookup::new(self.caller).file(file)?;
        let is_stream =
            || fs::fstat(&file).map(|stat| self.handler.streams.contains(&(stat.st_dev, stat.st_ino)));
        let path = match self.locator.locate(&file, None)? {
            Area::Judged(path) => path,
            // The descriptor of a standard stream leads to the host's writable mount of its file.
            _ if !matches!(attribute, Attribute::Length(_)) && is_stream()? => return Err(Errno::ROFS.into()),
            Area::Layer(path) if fs::fstat(&file)?.st_nlink > 0 && !is_stream()? => {
                return self.check_layer(&path).and_then(|()| Ok(self.apply(&file, attribute)?));
            }
            _ => return Ok(self.apply(&file, attribute)?),
        };
        if self.judge(&path, EntryKind::File)? != Verdict::Allowed {
            let stat = fs::fstat(&file)?;
            match self.judge(&path, kind_of(&stat))? {
                _ if stat.st_nlink == 0 => {}
                Verdict::Refused(rule) => return Err(self.refuse(&path, &rule)),
                // No attribute of a symlink has an effect.
                Verdict::Held(hold) if kind_of(&stat) == EntryKind::File => {
                    let entry = self.entry_at(&path)?;
                    if self.needs_version(&entry, &hold)? {
                        return self.set_held(&entry, HeldFile { path, hold }, attribute);
                    }
                }
                _ => {}
            }
        }
        let length = if let Attribute::Length(length) = attribute { Some(*length) } else { None };
        let apply = || self.with_own_file_reported(Place::of(&file), || Ok(self.apply(&file, attribute)?));
        self.record_attribute(Target::of_file(&file, &path), length, apply)
    }

    fn set_held(&self, entry: &Entry, file: HeldFile, attribute: &Attribute) -> Result<(), Stop> {
        let open = |flags| self.open_held(entry, file, flags, Mode::empty());
        match attribute {
            Attribute::Length(length) => Ok(fs::ftruncate(open(OFlags::WRONLY)?, *length as u64)?),
            _ => Ok(self.apply(&open(OFlags::RDONLY)?, attribute)?),
        }
    }

    fn apply(&self, file: &OwnedFd, attribute: &Attribute) -> Result<(), Errno> {
        let (folder, name) = self.handler.areas.link_to(file);
        let name = name.as_c_str();
        let full_path = || format!("/proc/self/fd/{}", file.as_raw_fd());
        match attribute {
            Attribute::Mode(mode) => fs::chmodat(folder, name, *mode, AtFlags::empty()),
            Attribute::Owner { user, group } => {
                let user = (*user != u32::MAX).then(|| Uid::from_raw(*user));
                let group = (*group != u32::MAX).then(|| Gid::from_raw(*group));
                fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
            }
            Attribute::Times(times) => fs::utimensat(folder, name, times, AtFlags::empty()),
            Attribute::SetXattr { name, value, flags } => fs::setxattr(full_path(), &**name, value, *flags),
            Attribute::RemoveXattr { name } => fs::removexattr(full_path(), &**name),
            Attribute::Length(length) => match FileType::from_raw_mode(fs::fstat(file)?.st_mode) {
                FileType::RegularFile => {
                    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                    fs::ftruncate(fs::openat(folder, name, flags, Mode::empty())?, *length as u64)
                }
                FileType::Directory => Err(Errno::ISDIR),
                _ => Err(Errno::INVAL),
            },
        }
    }
}
