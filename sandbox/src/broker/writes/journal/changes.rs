//! Records the calls that change one path. Each function runs the call's `operation` between two records.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use airlock_journal::file::{Kind, Status};
use airlock_journal::log::{Author, Effect, Record, Snapshot};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Target;
use super::names::Name;
use super::recording::{Announced, Coverage, Loss, MAX_CACHED, Recording};
use crate::broker::writes::handler::{Attempt, Stop};

impl Attempt<'_> {
    /// `operation` gets the flags to open the file with.
    pub fn record_open(
        &self,
        target: Target<'_>,
        flags: OFlags,
        operation: impl FnOnce(OFlags) -> Result<OwnedFd, Stop>,
    ) -> Result<OwnedFd, Stop> {
        let path = match self.name_of(target)? {
            Name::Known(path) => path,
            Name::Unrecorded => return operation(flags),
            Name::Elsewhere => return Err(Errno::NOENT.into()),
        };
        let target = Target { path: &path, ..target };
        let Some(mut recording) = self.start_one(target, false)? else { return operation(flags) };
        let (creates, must_create) =
            (flags.contains(OFlags::CREATE), flags.contains(OFlags::CREATE | OFlags::EXCL));
        let status = target.place.status()?;
        let loss = if flags.contains(OFlags::TRUNC) { Loss::Overwrite } else { Loss::Edit };
        match status {
            None if !creates => return Err(Errno::NOENT.into()),
            None => {}
            Some(_) if must_create => return Err(Errno::EXIST.into()),
            Some(status) => {
                let writes = status.kind == Kind::File && flags.intersects(OFlags::RWMODE | OFlags::TRUNC);
                if !writes || self.is_held_version(target.path, &status) {
                    return operation(flags);
                }
                if recording.state.open_files.touch(status.id, target.path, loss == Loss::Overwrite) {
                    return operation(flags);
                }
            }
        }
        let announced = recording.announce(target, status, loss)?;
        // A file that somebody else creates meanwhile has not been saved, so it must not be opened.
        let opened = operation(if status.is_none() { flags | OFlags::EXCL } else { flags });
        let (file, new) = match opened.and_then(|file| Ok((Status::of(&file)?, file))) {
            Ok((new, file)) => (file, new),
            Err(stop) => {
                recording.cancel(announced);
                let is_race = matches!(stop, Stop::Failed(Errno::EXIST)) && !must_create;
                return Err(if is_race { Stop::WouldBlock } else { stop });
            }
        };
        let is_saved = status.is_none_or(|old| recording.state.is_saved(target.path, &old));
        let effect = status.map_or(Effect::CreatedOpen, |old| Effect::Opened(old.id));
        recording.record_result(target.path, Some((new.into(), effect)));
        recording.watch_open_file(new.id, target.path, is_saved);
        Ok(file)
    }

    pub fn record_creation(
        &self,
        target: Target<'_>,
        is_folder: bool,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let Some(mut recording) = self.start_one(target, is_folder)? else { return operation() };
        if target.place.status()?.is_some() {
            return Err(Errno::EXIST.into());
        }
        let announced = recording.announce(target, None, Loss::None)?;
        recording.run(target, announced, Effect::Created, operation).map(drop)
    }

    pub fn record_removal(
        &self,
        target: Target<'_>,
        removes_folder: bool,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let Some(mut recording) = self.start_one(target, removes_folder)? else { return operation() };
        let status = target.place.status()?.ok_or(Errno::NOENT)?;
        // The kernel refuses these.
        if status.is_folder() != removes_folder || status.is_mount_point {
            return operation();
        }
        let announced = recording.announce(target, Some(status), Loss::Removal)?;
        if let Err(stop) = operation() {
            recording.cancel(announced);
            return Err(stop);
        }
        let is_linked_out = recording.state.outward_links.get(&status.id) == Some(target.path);
        recording.leave_writable(target.path, status, is_linked_out && status.links > 2);
        recording.record_result(target.path, None);
        recording.state.forget(status.id, target.path);
        Ok(())
    }

    /// `length` is the new length, if that is the attribute.
    pub fn record_attribute(
        &self,
        target: Target<'_>,
        length: Option<i64>,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let path = match self.name_of(target)? {
            Name::Known(path) => path,
            Name::Elsewhere if length.is_some() => return Err(Errno::NOENT.into()),
            Name::Unrecorded | Name::Elsewhere => return operation(),
        };
        let target = Target { path: &path, ..target };
        let is_folder = Status::of(target.place.folder)?.is_folder();
        let Some(mut recording) = self.start_one(target, is_folder)? else { return operation() };
        let status = Status::of(target.place.folder)?;
        if self.is_held_version(target.path, &status)
            || recording.state.open_files.touch(status.id, target.path, length.is_some())
        {
            return operation();
        }
        let (loss, effect) = match length {
            None => (Loss::None, Effect::Kept(status.id)),
            Some(length) if (length as u64) < status.size => (Loss::Overwrite, Effect::Rewritten(status.id)),
            Some(_) => (Loss::Edit, Effect::Rewritten(status.id)),
        };
        let announced = recording.announce(target, Some(status), loss)?;
        let is_saved = recording.state.is_saved(target.path, &status);
        if let Some(new) = recording.run(target, announced, effect, operation)?.filter(|_| is_saved) {
            recording.state.mark_saved(target.path, &new);
        }
        Ok(())
    }

    pub fn record_link(
        &self,
        from: Target<'_>,
        to: Target<'_>,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let name = match self.name_of(from)? {
            Name::Known(path) => Some(path),
            Name::Unrecorded => None,
            Name::Elsewhere => return Err(Errno::NOENT.into()),
        };
        let from = Target { path: name.as_ref().unwrap_or(from.path), ..from };
        let Some((mut recording, [from_coverage, to_coverage])) =
            self.start_recording([(from, false), (to, false)])?
        else {
            return operation();
        };
        let status = Status::of(from.place.folder)?;
        let has_source = from_coverage == Coverage::Recorded && name.is_some() && !status.is_folder();
        if has_source {
            if to_coverage != Coverage::Recorded {
                // Programs copy a file that they cannot link.
                if recording.state.outward_links.len() >= MAX_CACHED {
                    return Err(Errno::XDEV.into());
                }
                recording.state.outward_links.insert(status.id, from.path.clone());
                recording.recorder.has_outward_links.store(true, Ordering::SeqCst);
            }
            let snapshot = Snapshot::without_contents(from.place, status)?;
            recording
                .append(from.path, &[Record::Saved(Author::Session, from.path.clone(), Some(snapshot))])?;
        }
        if to_coverage != Coverage::Recorded {
            return operation();
        }
        let is_new_file = !has_source && status.kind == Kind::File;
        let effect = match has_source {
            true => Effect::Kept(status.id),
            false if is_new_file => Effect::CreatedOpen,
            false => Effect::Created,
        };
        let announced = recording.announce(to, None, Loss::None)?;
        if let Some(new) = recording.run(to, announced, effect, operation)? {
            if is_new_file {
                recording.watch_open_file(new.id, to.path, true);
            } else {
                recording.state.open_files.add_name(new.id, to.path);
            }
        }
        Ok(())
    }

    fn start_one(&self, target: Target<'_>, is_folder: bool) -> Result<Option<Recording<'_>>, Stop> {
        let started = self.start_recording([(target, is_folder)])?;
        Ok(started.filter(|(_, [coverage])| *coverage == Coverage::Recorded).map(|(recording, _)| recording))
    }
}

impl Recording<'_> {
    /// Runs the announced change of `target`, which leaves an entry there. Returns that entry's status.
    fn run(
        &self,
        target: Target<'_>,
        announced: Announced,
        effect: Effect,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<Option<Status>, Stop> {
        if let Err(stop) = operation() {
            self.cancel(announced);
            return Err(stop);
        }
        // If the entry cannot be inspected, the change stays unfinished in the log.
        let status = target.place.status().ok().flatten();
        if let Some(new) = status.and_then(|status| Snapshot::without_contents(target.place, status).ok()) {
            self.record_result(target.path, Some((new, effect)));
        }
        Ok(status)
    }
}
