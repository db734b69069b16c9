//! Carries out a plan.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use airlock_base::git::exclude;
use airlock_base::{AbsPath, Context};
use foldhash::{HashMap, HashSet};
use rustix::fs::{AtFlags, OFlags, unlinkat};

use super::entries;
use super::plan::{Action, Plan, Step};
use super::report::Reason;
use super::repository::part;
use crate::JournalError;
use crate::changes::Range;
use crate::file::{FileId, Kind, Place, Status};
use crate::git::GitPart;
use crate::log::{Author, BlobName, Content, Digest, Effect, LogWriter, Record, RestoreKind, Snapshot};
use crate::store::{Contents, SaveMethod, Source};

/// The passes over a plan's steps, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Creates the folders that have nothing in their way, so that files can be moved into them.
    EarlyFolders,
    Moves,
    /// Goes from the deepest path upwards.
    Removals,
    Folders,
    Files,
    Links,
    /// Goes from the deepest path upwards.
    FolderModes,
}

const PASSES: [Pass; 7] = [
    Pass::EarlyFolders,
    Pass::Moves,
    Pass::Removals,
    Pass::Folders,
    Pass::Files,
    Pass::Links,
    Pass::FolderModes,
];

/// Why one step has stopped.
enum StepError {
    /// Somebody has changed the path since the plan was made.
    Outdated,
    Host(io::Error),
    /// Nothing may be changed without a record, so the whole restore stops.
    Log(io::Error),
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

struct Applier<'a> {
    contents: &'a Contents<'a>,
    log: LogWriter,
    copies: LogWriter,
    /// The saved contents of the files that are removed or rewritten.
    saved: HashMap<AbsPath, Content>,
    /// The paths that this restore has emptied.
    vacated: HashSet<AbsPath>,
    /// The files whose contents this restore has changed.
    rewritten: HashSet<FileId>,
}

/// Changes the host's files. A step that fails is moved to the plan's `left_alone`.
pub fn apply(plan: &mut Plan<'_>, kind: RestoreKind) -> Result<(), JournalError> {
    if plan.steps.is_empty() && (kind == RestoreKind::Undo || !plan.left_alone.is_empty()) {
        return Ok(());
    }
    let contents = &plan.changes.contents;
    let (log, operation) = (contents.journal.writer()?, format!("record the {kind} in the journal"));
    let deadline = contents.journal.deadline()?;
    let back_to = match plan.changes.range {
        Range::Since(offset) if plan.request.paths.is_empty() => Some(offset),
        _ => None,
    };
    let start = [Record::End(deadline), Record::RestoreStart { kind, back_to }];
    log.append(&start[usize::from(deadline == i64::MAX)..]).context(&operation)?;
    let mut applier = Applier {
        contents,
        log,
        copies: contents.journal.copies_writer().context(&operation)?,
        saved: HashMap::default(),
        vacated: HashSet::default(),
        rewritten: HashSet::default(),
    };
    applier.save_all(plan)?;
    applier.log.sync().context(&operation)?;

    // Objects come first, so that no ref is ever without them. Those of a repository that is gone come with the rest.
    let mut objects: BTreeSet<AbsPath> = BTreeSet::new();
    for (path, step) in plan.steps.iter().filter(|(path, _)| part_at(plan, path) == GitPart::Objects) {
        let has_folder = |folder: AbsPath| !plan.steps.contains_key(&folder) || objects.contains(&folder);
        if step.action == Action::Create && path.parent().is_some_and(has_folder) {
            objects.insert(path.clone());
        }
    }
    let has_late_objects = plan.steps.iter().any(|(path, step)| {
        part_at(plan, path) == GitPart::Objects && step.target.is_some() && !objects.contains(path)
    });
    applier.run_passes(plan, Vec::from_iter(objects.iter().cloned())).context(&operation)?;
    if !has_late_objects {
        plan.check_objects().context("check git's objects")?;
    }
    let rest = plan.steps.keys().filter(|path| !objects.contains(*path)).cloned().collect();
    applier.run_passes(plan, rest).context(&operation)?;
    Ok(applier
        .log
        .append(&[Record::RestoreEnd { is_complete: plan.left_alone.is_empty() }])
        .context(&operation)?)
}

fn part_at(plan: &Plan<'_>, path: &AbsPath) -> GitPart {
    plan.selected.get(path).map_or(GitPart::Other, |change| part(change))
}

impl Applier<'_> {
    /// Records the state of every path before any is changed, with the contents that would otherwise be lost.
    fn save_all(&mut self, plan: &Plan<'_>) -> Result<(), JournalError> {
        let mut moved_intact = BTreeSet::new();
        for step in plan.steps.values().filter(|step| !step.rewrites) {
            if let Action::MoveFrom(source) = &step.action {
                moved_intact.insert(source);
            }
        }
        for (path, step) in &plan.steps {
            let loses_contents =
                !moved_intact.contains(path) && (step.action != Action::Keep || step.rewrites);
            let key = plan.selected.get(path).and_then(|change| change.new_file);
            let file = key.map(|key| &plan.changes.history.files[&key]);
            let is_opaque = file.is_some_and(|file| file.is_opaque) && moved_intact.contains(path);
            // If the file was saved again unchanged, only its contents show that it is still the same.
            let is_copy = file.zip(step.current.as_ref()).is_some_and(|(file, current)| {
                !file.is_opaque && file.new.status.stamp() != current.status.stamp()
            });
            self.save(path, step, loses_contents || is_copy, is_opaque)
                .context(format_args!("save {}, so nothing was changed", plan.changes.name(path)))?;
        }
        Ok(())
    }

    fn save(&mut self, path: &AbsPath, step: &Step, with_contents: bool, is_opaque: bool) -> io::Result<()> {
        let journal = self.contents.journal;
        let capture = |place: Place<'_>, status: Status| match with_contents {
            false => Snapshot::without_contents(place, status),
            true => Snapshot::with_contents(place, status, |file| {
                let name = BlobName::random()?;
                journal.save_blob(name, file, &SaveMethod::Copy)?;
                journal.open_blob(name, &status)?.ok_or(ErrorKind::NotFound)?.sync_all().map(|()| Some(name))
            }),
        };
        let snapshot = step
            .current
            .as_ref()
            .map(|current| self.contents.tree.at(path, |place| capture(place, current.status)));
        let snapshot = snapshot
            .transpose()?
            .map(|snapshot| Snapshot { is_opaque, ..snapshot.without_exclude_block(path) });
        let blob =
            snapshot.as_ref().and_then(|snapshot| snapshot.content.as_ref()).and_then(
                |content| match content {
                    Content::Blob(name) => Some(Content::Blob(*name)),
                    _ => None,
                },
            );
        let offset = self.log.append_with_offset(&Record::Saved(
            Author::Restore,
            journal.launch_path(path),
            snapshot,
        ))?;
        if with_contents {
            self.saved.insert(path.clone(), blob.unwrap_or(Content::InLog(offset)));
        }
        Ok(())
    }

    /// Returns only the errors of the log.
    fn run_passes(&mut self, plan: &mut Plan<'_>, paths: Vec<AbsPath>) -> io::Result<()> {
        for pass in PASSES {
            let mut ordered: Vec<&AbsPath> = paths.iter().collect();
            if matches!(pass, Pass::Removals | Pass::FolderModes) {
                ordered.reverse();
            }
            for path in ordered {
                let Some(step) = plan.steps.get(path) else { continue };
                let reason = match self.run_step(plan, pass, path, step) {
                    Ok(()) => continue,
                    Err(StepError::Log(error)) => return Err(error),
                    Err(StepError::Outdated) => plan.conflict(),
                    Err(StepError::Host(error)) => Reason::Failed(error.to_string()),
                };
                // A file that could not be moved is saved nowhere, so nothing may replace it.
                if let Action::MoveFrom(source) = step.action.clone()
                    && !self.vacated.contains(&source)
                {
                    plan.leave(&source, Reason::MovedFrom(plan.changes.name(path)));
                }
                plan.leave(path, reason);
            }
        }
        Ok(())
    }

    fn run_step(
        &mut self,
        plan: &Plan<'_>,
        pass: Pass,
        path: &AbsPath,
        step: &Step,
    ) -> Result<(), StepError> {
        let is_folder =
            |state: &Option<Snapshot>| state.as_ref().is_some_and(|state| state.status.is_folder());
        let is_early = || step.current.is_none() && plan.has_folders_early(path);
        let has_current = step.current.is_some() && !self.vacated.contains(path);
        // A file is replaced in one step. Only a folder, or what is in a folder's way, goes earlier.
        let is_in_the_way =
            has_current && (step.target.is_none() || is_folder(&step.current) || is_folder(&step.target));
        match (pass, &step.action, &step.target) {
            (Pass::Removals, Action::Remove | Action::Create | Action::LinkTo(_), _) if is_in_the_way => {
                self.change(path, step, None, |place, current| remove(place, current).map(|()| None))?;
                self.vacated.insert(path.clone());
                Ok(())
            }
            (Pass::EarlyFolders | Pass::Folders, Action::Create, Some(target))
                if target.status.is_folder() && is_early() == (pass == Pass::EarlyFolders) =>
            {
                self.create(path, step, target)
            }
            (Pass::Moves, Action::MoveFrom(source), Some(_)) => {
                self.move_file(source, &plan.steps[source], path, step)
            }
            (Pass::Files, Action::Create, Some(target)) if !target.status.is_folder() => {
                self.create(path, step, target)
            }
            (Pass::Files, Action::Keep | Action::MoveFrom(_), Some(target)) if !target.status.is_folder() => {
                self.update(path, step, target)
            }
            (Pass::Links, Action::LinkTo(holder), Some(_)) if plan.left_alone.contains_key(holder) => {
                Err(StepError::Outdated)
            }
            (Pass::Links, Action::LinkTo(holder), Some(_)) => self.link(holder, path, step),
            (Pass::FolderModes, _, Some(target)) if target.status.is_folder() => {
                self.update(path, step, target)
            }
            _ => Ok(()),
        }
    }

    /// The status of `path`, which must be what the plan has found there, unless this restore has changed that.
    fn check(&self, path: &AbsPath, step: &Step) -> Result<Option<Status>, StepError> {
        let planned =
            step.current.as_ref().filter(|_| !self.vacated.contains(path)).map(|current| current.status);
        let status = self.contents.tree.status(path)?;
        let is_as_planned = match (planned, status) {
            (Some(planned), Some(status)) if planned.is_folder() || self.rewritten.contains(&planned.id) => {
                planned.kind == status.kind
            }
            (planned, status) => planned.map(|status| status.stamp()) == status.map(|status| status.stamp()),
        };
        if is_as_planned { Ok(status) } else { Err(StepError::Outdated) }
    }

    /// Checks `path`, and runs `operation` on it between two records. `digest` is that of the resulting file.
    fn change(
        &self,
        path: &AbsPath,
        step: &Step,
        digest: Option<Digest>,
        operation: impl Fn(Place<'_>, Option<Status>) -> io::Result<Option<Effect>>,
    ) -> Result<(), StepError> {
        let current = self.check(path, step)?;
        self.record_before(path, current)?;
        let effect = self.contents.tree.at(path, |place| operation(place, place.status()?.and(current)));
        if current.is_some_and(|current| current.is_folder()) {
            self.contents.tree.close_folders();
        }
        self.record_after(path, effect?, |snapshot| snapshot.digest = digest)
    }

    fn record_before(&self, path: &AbsPath, status: Option<Status>) -> Result<(), StepError> {
        let capture = |place: Place<'_>, status: Status| match exclude::is_exclude_file(path) {
            // The saved state lacks Airlock's own lines, and must be recognized in this one.
            true => Ok(Snapshot::with_contents(place, status, |_| Ok(None))?.without_exclude_block(path)),
            false => Snapshot::without_contents(place, status),
        };
        let snapshot = status.map(|status| self.contents.tree.at(path, |place| capture(place, status)));
        let record =
            Record::Before(Author::Restore, self.contents.journal.launch_path(path), snapshot.transpose()?);
        self.log.append(&[record]).map_err(StepError::Log)
    }

    /// `effect` is `None` if the entry has been removed. `complete` adds what the file's status does not show.
    fn record_after(
        &self,
        path: &AbsPath,
        effect: Option<Effect>,
        complete: impl FnOnce(&mut Snapshot),
    ) -> Result<(), StepError> {
        let capture =
            |place: Place<'_>| Snapshot::without_contents(place, place.status()?.ok_or(ErrorKind::NotFound)?);
        let mut snapshot = effect.map(|_| self.contents.tree.at(path, capture)).transpose()?;
        if let Some(snapshot) = &mut snapshot {
            complete(snapshot);
        }
        let state = snapshot.zip(effect);
        let record = Record::After(Author::Restore, self.contents.journal.launch_path(path), state);
        self.log.append(&[record]).map_err(StepError::Log)
    }

    /// `target`, with contents that are still there after earlier steps.
    fn with_saved_contents(&self, target: &Snapshot) -> Snapshot {
        match &target.content {
            Some(Content::OnHost(path)) if self.saved.contains_key(path) => {
                Snapshot { content: self.saved.get(path).cloned(), ..target.clone() }
            }
            _ => target.clone(),
        }
    }

    fn create(&self, path: &AbsPath, step: &Step, target: &Snapshot) -> Result<(), StepError> {
        let target = self.with_saved_contents(target);
        // The contents are opened before anything is removed.
        let source = match target.status.kind {
            Kind::File | Kind::Symlink => {
                Some(self.contents.open(&target)?.ok_or(io::Error::other(Reason::NotSaved))?)
            }
            _ => None,
        };
        let digest = match &source {
            Some(Source::Bytes(bytes)) if target.status.kind == Kind::File => Some(Digest::of(&**bytes)?),
            _ => None,
        };
        self.change(path, step, digest, |place, current| {
            remove(place, current)?;
            // A build must notice that contents have changed, so only a file that was absent gets its old time.
            entries::create(place, &target.status, source.as_ref(), step.current.is_none())?;
            Ok(Some(Effect::Created))
        })?;
        self.record_copy(path, &target)
    }

    /// Notes that the file at `path` has the contents of `original`.
    fn record_copy(&self, path: &AbsPath, original: &Snapshot) -> Result<(), StepError> {
        let copy = (original.status.kind == Kind::File)
            .then(|| self.contents.tree.status(path))
            .transpose()?
            .flatten();
        let record =
            copy.map(|copy| Record::Copied { original: original.status.stamp(), copy: copy.stamp() });
        record.map_or(Ok(()), |record| self.copies.append(&[record]).map_err(StepError::Log))
    }

    /// Gives an entry that stays its old mode, and its old contents if the step says so.
    fn update(&mut self, path: &AbsPath, step: &Step, target: &Snapshot) -> Result<(), StepError> {
        let status = match step.action {
            Action::Keep => self.check(path, step)?,
            _ => self.contents.tree.status(path)?,
        };
        let status = status.ok_or(StepError::Outdated)?;
        let sets_mode = status.mode != target.status.mode && status.kind != Kind::Symlink;
        if (!sets_mode && !step.rewrites) || (target.is_opaque && !target.status.is_folder()) {
            return Ok(());
        }
        let source =
            step.rewrites.then(|| self.contents.open(target)?.ok_or(io::Error::other(Reason::NotSaved)));
        let source = source.transpose()?;
        self.record_before(path, Some(status))?;
        self.rewritten.insert(status.id);
        self.contents.tree.at(path, |place| {
            if let Some(source) = &source {
                source.write_to(&place.open(status.id, OFlags::WRONLY | OFlags::TRUNC)?)?;
            }
            place.set_mode(target.status.mode)
        })?;
        let effect = if step.rewrites { Effect::Rewritten(status.id) } else { Effect::Kept(status.id) };
        self.record_after(path, Some(effect), |_| ())?;
        if step.rewrites { self.record_copy(path, target) } else { Ok(()) }
    }

    fn move_file(
        &mut self,
        source: &AbsPath,
        source_step: &Step,
        path: &AbsPath,
        step: &Step,
    ) -> Result<(), StepError> {
        let tree = &self.contents.tree;
        let status = self.check(source, source_step)?.ok_or(StepError::Outdated)?;
        self.check(path, step)?;
        self.record_before(source, Some(status))?;
        self.record_before(path, None)?;
        tree.at(source, |from| tree.at(path, |to| entries::rename(from, to)))?;
        if status.is_folder() {
            tree.close_folders();
        }
        self.vacated.insert(source.clone());
        self.record_after(path, Some(Effect::Kept(status.id)), |moved| moved.is_opaque = status.is_folder())?;
        self.record_after(source, None, |_| ())
    }

    fn link(&self, holder: &AbsPath, path: &AbsPath, step: &Step) -> Result<(), StepError> {
        let tree = &self.contents.tree;
        let status = tree.status(holder)?.ok_or(StepError::Outdated)?;
        let snapshot = tree.at(holder, |place| Snapshot::without_contents(place, status))?;
        let record =
            Record::Saved(Author::Restore, self.contents.journal.launch_path(holder), Some(snapshot));
        self.log.append(&[record]).map_err(StepError::Log)?;
        self.change(path, step, None, |to, current| {
            remove(to, current)?;
            tree.at(holder, |from| entries::link(from, to))?;
            Ok(Some(Effect::Kept(status.id)))
        })
    }
}

fn remove(place: Place<'_>, current: Option<Status>) -> io::Result<()> {
    let Some(current) = current else { return Ok(()) };
    let flags = if current.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    Ok(unlinkat(place.folder, place.name, flags)?)
}
