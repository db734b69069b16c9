//! Records a rename. Moving a folder is recorded as moving each entry in it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;

use airlock_base::AbsPath;
use airlock_journal::DEPENDENCY_FOLDER;
use airlock_journal::file::{Kind, Place, Status, with_owner_access};
use airlock_journal::log::{Author, Digest, Effect, MAX_INLINE_SIZE, Record, Snapshot};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::Target;
use super::recording::{Announced, Coverage, Loss, Recording};
use crate::broker::writes::handler::{Attempt, Stop};
use crate::placeholder::is_placeholder_status;
use crate::write_protocol::FromBroker;

/// A folder below this depth is recorded without its entries.
const MAX_DEPTH: usize = 200;
/// How much of the contents of small files one rename saves, in case somebody later changes or removes them.
const CONTENT_BUDGET: u64 = 32 << 20;
const MIN_CONTENT_COST: u64 = 4 << 10;

/// One entry that a rename moves, with its paths before and after.
struct Moved {
    from: AbsPath,
    to: AbsPath,
    snapshot: Snapshot,
}

/// One direction of a rename, and whether each of its ends is recorded.
#[derive(Clone, Copy)]
struct Direction<'a> {
    from: Target<'a>,
    to: Target<'a>,
    status: Status,
    is_from_recorded: bool,
    is_to_recorded: bool,
}

impl Attempt<'_> {
    pub fn record_rename(
        &self,
        from: Target<'_>,
        to: Target<'_>,
        flags: RenameFlags,
        operation: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let is_folder =
            from.place.status().is_ok_and(|status| status.is_some_and(|status| status.is_folder()));
        let Some((mut recording, coverage)) = self.start_recording([(from, is_folder), (to, is_folder)])?
        else {
            return operation();
        };
        let is_to_recorded = coverage[1] == Coverage::Recorded;
        // A folder with a cache tag is rebuildable under any name, and only its move is recorded.
        let is_tagged =
            coverage[0] == Coverage::Rebuildable(from.path.clone()) && !from.path.is_named(DEPENDENCY_FOLDER);
        let is_from_recorded = coverage[0] == Coverage::Recorded || (is_tagged && is_to_recorded);
        if !is_from_recorded && !is_to_recorded {
            return operation();
        }
        let status = from.place.status()?.ok_or(Errno::NOENT)?;
        let (replaced, is_exchange) = (to.place.status()?, flags.contains(RenameFlags::EXCHANGE));
        match replaced {
            Some(_) if flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST.into()),
            None if flags == RenameFlags::EXCHANGE => return Err(Errno::NOENT.into()),
            // The kernel does nothing, or refuses.
            Some(replaced) if replaced.id == status.id || replaced.is_mount_point => return operation(),
            _ if status.is_mount_point || to.path.is_within(from.path) || from.path.is_within(to.path) => {
                return operation();
            }
            Some(replaced) if !is_exchange && replaced.is_folder() != status.is_folder() => {
                return operation();
            }
            Some(_) if !is_exchange && status.is_folder() && !to.place.list()?.is_empty() => {
                return operation();
            }
            _ if status.is_folder() => self.require_exclusive_lock()?,
            _ => {}
        }
        let forwards = Direction { from, to, status, is_from_recorded, is_to_recorded };
        let backwards = replaced.filter(|_| is_exchange).map(|status| Direction {
            from: to,
            to: from,
            status,
            is_from_recorded: is_to_recorded,
            is_to_recorded: is_from_recorded,
        });
        let mut rename = Rename {
            attempt: self,
            recording: &mut recording,
            announced: Vec::new(),
            moved: Vec::new(),
            budget: CONTENT_BUDGET,
        };
        let overwritten = replaced.filter(|_| !is_exchange && is_to_recorded);
        match rename.announce([Some(forwards), backwards], overwritten).and_then(|()| operation()) {
            Ok(()) => rename.finish(forwards, overwritten, flags),
            Err(stop) => {
                rename.announced.into_iter().for_each(|announced| rename.recording.cancel(announced));
                return Err(stop);
            }
        }
        Ok(())
    }
}

struct Rename<'a, 'b> {
    attempt: &'a Attempt<'a>,
    recording: &'a mut Recording<'b>,
    announced: Vec<Announced>,
    /// Each with the effect that the log is to show at its new path, if that path is recorded.
    moved: Vec<(Moved, Option<Effect>)>,
    budget: u64,
}

impl Rename<'_, '_> {
    fn announce(
        &mut self,
        directions: [Option<Direction<'_>>; 2],
        overwritten: Option<Status>,
    ) -> Result<(), Stop> {
        for direction in directions.into_iter().flatten() {
            self.visit(&direction, direction.from, direction.status, MAX_DEPTH)?;
        }
        if let Some((forwards, status)) = directions[0].zip(overwritten) {
            self.announced.push(self.recording.announce(forwards.to, Some(status), Loss::Removal)?);
        }
        let occupied: BTreeSet<&AbsPath> = self.announced.iter().map(|announced| &announced.path).collect();
        let new_paths =
            self.moved.iter().filter(|(moved, effect)| effect.is_some() && !occupied.contains(&moved.to));
        for path in Vec::from_iter(new_paths.map(|(moved, _)| moved.to.clone())) {
            self.recording.append(&path, &[Record::Before(Author::Session, path.clone(), None)])?;
            self.announced.push(Announced { path, old: None, linked_blob: None });
        }
        Ok(())
    }

    /// Announces that `entry` leaves its path, and does the same for everything beneath it.
    fn visit(
        &mut self,
        direction: &Direction<'_>,
        entry: Target<'_>,
        status: Status,
        depth: usize,
    ) -> Result<(), Stop> {
        let is_top = depth == MAX_DEPTH;
        let is_rebuildable = status.is_folder()
            && !airlock_journal::is_in_dot_git(entry.path)
            && ((entry.path.is_named(DEPENDENCY_FOLDER) && !is_top)
                || self.recording.state.rebuildable.has_tag(entry.place));
        let is_listed = status.is_folder() && !is_rebuildable && !status.is_mount_point && depth > 0;
        let listing = is_listed.then(|| Ok::<_, io::Error>((entry.place.open_path()?, entry.place.list()?)));
        let listing = match listing {
            // What is not saved must not go where it can be removed without a record.
            Some(Err(error)) if !direction.is_to_recorded => return Err(error.into()),
            None if depth == 0 && status.is_folder() && !direction.is_to_recorded => {
                return Err(Errno::XDEV.into());
            }
            listing => listing.and_then(Result::ok),
        };
        let is_hidden = self.recording.is_hidden_from_session(entry.path);
        let is_opaque = status.is_mount_point || is_hidden || (status.is_folder() && listing.is_none());
        let snapshot = if is_opaque {
            Snapshot { is_opaque, ..status.into() }
        } else {
            Snapshot::without_contents(entry.place, status)?
        };
        if direction.is_from_recorded && is_opaque {
            self.announce_opaque(entry.path, &snapshot)?;
        } else if direction.is_from_recorded {
            let loss = match direction.is_to_recorded {
                false => Loss::Overwrite,
                // Only with the old index can a refresh of it be told from a change.
                true if Digest::ignores_size(entry.path) && airlock_journal::is_in_dot_git(entry.path) => {
                    Loss::Edit
                }
                true if status.size > MAX_INLINE_SIZE || self.budget == 0 => Loss::None,
                true => {
                    self.budget = self.budget.saturating_sub(status.size.max(MIN_CONTENT_COST));
                    Loss::Move
                }
            };
            self.announced.push(self.recording.announce(entry, Some(status), loss)?);
        }
        let effect = match direction.is_from_recorded {
            true => Effect::Kept(status.id),
            // The session may have opened the file under its old name.
            false if is_top && status.kind == Kind::File => Effect::CreatedOpen,
            false => Effect::Created,
        };
        self.add_moved(direction, entry.path, snapshot, effect);

        let Some((folder, names)) = listing else { return Ok(()) };
        for (name, ..) in names {
            let (place, path) = (Place { folder: folder.as_fd(), name: &name }, entry.path.join(&name));
            let Some(status) = with_owner_access(&folder, || place.status())? else { continue };
            let find = || self.attempt.handler.daemon.request(&FromBroker::FindHostFile(path.clone()), &[]);
            match self.may_differ_on_host(&path, &status).then(find) {
                // The daemon cannot look into a folder that its owner may not search.
                None | Some(Err(Errno::ACCESS)) => {
                    self.visit(direction, Target { place, path: &path }, status, depth - 1)?;
                }
                Some(Ok(Some(file))) => self.visit_host_file(direction, Target::of_file(&file, &path))?,
                Some(Ok(None)) => {}
                Some(Err(error)) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether the sandbox may have a version or a placeholder at `path`, instead of the host's file.
    fn may_differ_on_host(&self, path: &AbsPath, status: &Status) -> bool {
        let is_version = status.kind != Kind::Folder && self.attempt.is_held_version(path, status);
        is_version || is_placeholder_status(status)
    }

    /// Like [`Self::visit`], for a file that the sandbox does not show.
    fn visit_host_file(&mut self, direction: &Direction<'_>, file: Target<'_>) -> Result<(), Stop> {
        let status = Status::of(file.place.folder)?;
        if !self.attempt.handler.rules.hides(file.path) {
            return self.visit(direction, file, status, 0);
        }
        let snapshot = Snapshot { is_opaque: true, ..status.into() };
        if direction.is_from_recorded {
            self.announce_opaque(file.path, &snapshot)?;
        }
        self.add_moved(direction, file.path, snapshot, Effect::Kept(status.id));
        Ok(())
    }

    fn announce_opaque(&mut self, path: &AbsPath, snapshot: &Snapshot) -> Result<(), Stop> {
        self.recording
            .append(path, &[Record::Before(Author::Session, path.clone(), Some(snapshot.clone()))])?;
        self.announced.push(Announced { path: path.clone(), old: Some(snapshot.clone()), linked_blob: None });
        Ok(())
    }

    fn add_moved(&mut self, direction: &Direction<'_>, from: &AbsPath, snapshot: Snapshot, effect: Effect) {
        let to = direction.to.path.join(from.relative_to(direction.from.path));
        let is_recorded = direction.is_to_recorded && (direction.is_from_recorded || !snapshot.is_opaque);
        self.moved.push((Moved { from: from.clone(), to, snapshot }, is_recorded.then_some(effect)));
    }

    fn finish(self, forwards: Direction<'_>, overwritten: Option<Status>, flags: RenameFlags) {
        let Self { recording, announced, mut moved, .. } = self;
        if let Some(status) = overwritten {
            recording.state.forget(status.id, forwards.to.path);
        }
        // Overlayfs gives a file another creation time when it is first moved.
        if let Some(((top, _), Ok(Some(status)))) = moved.first_mut().zip(Some(forwards.to.place.status()))
            && status.id.inode == top.snapshot.status.id.inode
        {
            top.snapshot.status.id = status.id;
        }
        let (mut records, mut occupied) = (Vec::new(), BTreeSet::new());
        for (Moved { from, to, snapshot }, effect) in moved {
            let status = snapshot.status;
            let Some(effect) = effect else {
                recording.leave_writable(&from, status, status.is_hard_linked());
                recording.state.forget(status.id, &from);
                continue;
            };
            recording.state.move_name(&status, &from, &to);
            if effect == Effect::CreatedOpen {
                recording.watch_open_file(status.id, &to, true);
            }
            records.push(Record::After(Author::Session, to.clone(), Some((snapshot, effect))));
            occupied.insert(to);
        }
        // A whiteout takes the old name, and stays unfinished in the log.
        if flags.contains(RenameFlags::WHITEOUT) {
            occupied.insert(forwards.from.path.clone());
        }
        let vacated = announced.into_iter().filter(|announced| !occupied.contains(&announced.path));
        records.extend(vacated.map(|announced| Record::After(Author::Session, announced.path, None)));
        records.chunks(1000).for_each(|records| recording.append_results(records));
        recording.state.rebuildable.forget(forwards.to.path);
    }
}
