//! Decides what a restore does with each path.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_base::{AbsPath, Context, is_dotenv_name};
use foldhash::{HashMap, HashSet};

use super::Request;
use super::report::Reason;
use crate::JournalError;
use crate::changes::{Change, Changes, FileHistory, FileKey};
use crate::file::{Kind, Status};
use crate::log::{RestoreKind, Snapshot};

/// The mode of a folder that a forced restore needs, and that the journal knows nothing about.
const NEW_FOLDER_MODE: u32 = 0o755;

/// How a path gets the right file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// It has the right file already, perhaps with other contents or another mode.
    Keep,
    Remove,
    /// Another step moves its file away.
    MoveAway,
    /// A new entry takes the place of whatever is there.
    Create,
    /// The file at this other path is renamed.
    MoveFrom(AbsPath),
    /// The path becomes another name of the file that this other path has in the end.
    LinkTo(AbsPath),
}

pub struct Step {
    pub action: Action,
    pub current: Option<Snapshot>,
    pub target: Option<Snapshot>,
    /// Whether the kept or moved file gets its old contents in place, so that its other names and its open descriptors
    /// have them too.
    pub rewrites: bool,
    pub is_in_git: bool,
}

pub struct Plan<'a> {
    pub changes: &'a Changes<'a>,
    pub request: &'a Request,
    pub steps: BTreeMap<AbsPath, Step>,
    pub left_alone: BTreeMap<AbsPath, Reason>,
    /// The changes that are to be reversed.
    pub(super) selected: BTreeMap<&'a AbsPath, &'a Change>,
}

/// The current names of the files that existed at the start of the range.
type Locations = HashMap<FileKey, Vec<(AbsPath, Snapshot)>>;

impl<'a> Plan<'a> {
    pub fn new(changes: &'a Changes<'a>, request: &'a Request) -> Result<Self, JournalError> {
        let mut plan = Self {
            changes,
            request,
            steps: BTreeMap::new(),
            left_alone: BTreeMap::new(),
            selected: BTreeMap::new(),
        };
        plan.select();
        plan.decide().context("inspect the session's files")?;
        Ok(plan)
    }

    /// Takes `path` out of the restore.
    pub(super) fn leave(&mut self, path: &AbsPath, reason: Reason) {
        self.selected.remove(path);
        self.steps.remove(path);
        self.left_alone.insert(path.clone(), reason);
    }

    /// The reason to leave a path alone that has changed after the range's last record of it.
    pub(super) fn conflict(&self) -> Reason {
        if self.request.kind == RestoreKind::Undo {
            Reason::ChangedByOthers
        } else {
            Reason::ChangedSinceUndo
        }
    }

    fn select(&mut self) {
        let paths = &self.request.paths;
        let is_named = |path: &AbsPath| paths.is_empty() || paths.iter().any(|named| path.is_within(named));
        // A moved file must not be removed without getting its old name back.
        let moved = self.changes.list.iter().filter(|change| !paths.is_empty() && is_named(&change.path));
        let moved: HashSet<FileKey> = moved.filter_map(|change| change.new_file).collect();
        let is_origin = |change: &Change| {
            change.new.is_none() && change.old.as_ref().is_some_and(|(key, _)| moved.contains(key))
        };
        let named = || self.changes.list.iter().filter(|change| is_named(&change.path) || is_origin(change));
        let needed_folders: BTreeSet<AbsPath> = named()
            .filter(|change| !paths.is_empty() && change.old.is_some())
            .flat_map(|change| change.path.self_and_ancestors())
            .collect();
        let is_folder = |state: Option<&Snapshot>| state.is_some_and(|state| state.status.is_folder());
        let folders = self.changes.list.iter().filter(|change| {
            needed_folders.contains(&change.path)
                && is_folder(change.old_state())
                && !is_folder(change.current.as_ref())
        });
        self.selected = named().chain(folders).map(|change| (&change.path, change)).collect();
    }

    fn decide(&mut self) -> io::Result<()> {
        self.protect_repositories()?;
        for change in Vec::from_iter(self.selected.values().copied().filter(|change| change.is_conflict)) {
            let is_file = change.current.as_ref().is_some_and(|current| current.status.kind == Kind::File);
            if is_file && change.path.file_name().is_some_and(is_dotenv_name) {
                self.leave(&change.path, Reason::MayHaveSecrets);
            } else if !self.request.force {
                self.leave(&change.path, self.conflict());
            }
        }
        if self.selected.values().all(|change| change.is_index_refresh() || change.is_new_object()) {
            self.selected.clear();
        }
        let locations = self.locate_files()?;
        // Leaving one path alone can make it impossible or harmful to restore another.
        loop {
            let selected = self.selected.len();
            self.steps.clear();
            self.keep_moved_files();
            self.check_folders()?;
            self.choose_actions(&locations)?;
            self.keep_folders_in_use()?;
            self.leave_unreviewed_git_files()?;
            if self.selected.len() == selected {
                return Ok(());
            }
        }
    }

    pub(super) fn file(&self, key: FileKey) -> &'a FileHistory {
        &self.changes.history.files[&key]
    }

    /// Finds the files that can be reused: those that have been moved, and those that have other names.
    fn locate_files(&self) -> io::Result<Locations> {
        let (contents, mut locations) = (&self.changes.contents, Locations::default());
        for change in &self.changes.list {
            if let (Some(key), Some(current)) = (change.new_file, &change.current)
                && self.file(key).old.is_some()
                && (!change.is_conflict
                    || (self.request.force && current.status.kind == self.file(key).new.status.kind))
            {
                locations.entry(key).or_default().push((change.path.clone(), current.clone()));
            }
        }
        let replaced = self.selected.values().filter_map(|change| {
            change
                .old
                .as_ref()
                .filter(|(key, old)| old.status.is_hard_linked() && change.new_file != Some(*key))
        });
        let wanted: HashMap<u64, FileKey> =
            replaced.map(|(key, _)| (self.file(*key).new.status.id.inode, *key)).collect();
        if wanted.is_empty() {
            return Ok(locations);
        }
        let searched = contents.tree.walk(&contents.journal.workspace, &mut |path, inode| {
            if let Some(key) = wanted.get(&inode)
                && self.changes.list.binary_search_by(|change| change.path.cmp(path)).is_err()
                && let Some(state) = contents.on_host(path)?
                && state.status.id == self.file(*key).new.status.id
                && (self.changes.history.can_have_left(self.file(*key).writing, Some(&state.status))
                    || contents.is_unchanged(path, &self.file(*key).new, &state)?)
            {
                locations.entry(*key).or_default().push((path.clone(), state));
            }
            Ok(true)
        });
        searched?;
        for (key, path) in &self.changes.intact_links {
            if !locations.contains_key(key)
                && let Some(state) = contents.on_host(path)?
                && self.changes.has_old_bytes(path, *key, &state, false)?
            {
                locations.insert(*key, vec![(path.clone(), state)]);
            }
        }
        Ok(locations)
    }

    /// A file keeps the name that the session gave it, if it cannot have its old name back.
    fn keep_moved_files(&mut self) {
        if self.left_alone.is_empty() {
            return;
        }
        let is_left = |change: &&Change| {
            self.left_alone.contains_key(&change.path)
                && change
                    .old
                    .as_ref()
                    .is_some_and(|(key, old)| change.new_file != Some(*key) && !old.status.is_folder())
        };
        let origins: HashMap<FileKey, &AbsPath> = (self.changes.list.iter().filter(is_left))
            .filter_map(|change| Some((change.old.as_ref()?.0, &change.path)))
            .collect();
        for change in Vec::from_iter(self.selected.values().copied()) {
            if let Some(key) =
                change.new_file.filter(|key| change.old.as_ref().is_none_or(|(old, _)| old != key))
                && let Some(origin) = origins.get(&key).filter(|_| change.current.is_some())
            {
                self.leave(&change.path, Reason::MovedFrom(self.changes.name(origin)));
            }
        }
    }

    /// Leaves out the paths that would have no folder to be in. A forced restore creates such a folder.
    fn check_folders(&mut self) -> io::Result<()> {
        for change in Vec::from_iter(self.selected.values().copied().filter(|change| change.old.is_some())) {
            if change.current.is_some() {
                continue;
            }
            let mut missing = Vec::new();
            let mut has_folder = false;
            for folder in change.path.self_and_ancestors().skip(1) {
                let state = match self.selected.get(&folder) {
                    Some(planned) if planned.old.is_some() => planned.old_state().map(|old| old.status),
                    _ => self.changes.contents.tree.status(&folder)?,
                };
                match state {
                    None if self.request.force
                        && folder.is_beneath(&self.changes.contents.journal.workspace) =>
                    {
                        missing.push(folder);
                    }
                    state => {
                        has_folder = state.is_some_and(|status| status.is_folder());
                        break;
                    }
                }
            }
            let Some(old) = change.old_state().filter(|_| has_folder) else {
                self.leave(&change.path, Reason::FolderGone);
                continue;
            };
            for folder in missing {
                let target = Some(Status { kind: Kind::Folder, mode: NEW_FOLDER_MODE, ..old.status }.into());
                let is_in_git = change.git.is_some();
                self.steps.insert(
                    folder,
                    Step { action: Action::Create, current: None, target, rewrites: false, is_in_git },
                );
            }
        }
        Ok(())
    }

    fn choose_actions(&mut self, locations: &Locations) -> io::Result<()> {
        let mut names: HashMap<FileKey, Vec<&'a Change>> = HashMap::default();
        for change in self.selected.values() {
            let action = match &change.old {
                Some((key, _)) => {
                    names.entry(*key).or_default().push(change);
                    Action::Create
                }
                None => Action::Remove,
            };
            let (current, target) = (change.current.clone(), change.old_state().cloned());
            let step = Step { action, current, target, rewrites: false, is_in_git: change.git.is_some() };
            self.steps.insert(change.path.clone(), step);
        }
        for (key, changes) in names {
            self.restore_file(key, &changes, locations.get(&key).map_or(&[], Vec::as_slice))?;
        }
        Ok(())
    }

    /// Chooses the actions for `names`, the paths that are to have the file `key`, which is now at `locations`.
    fn restore_file(
        &mut self,
        key: FileKey,
        names: &[&Change],
        locations: &[(AbsPath, Snapshot)],
    ) -> io::Result<()> {
        let (file, changes) = (self.file(key), self.changes);
        let (Some(old), [first, ..]) = (&file.old, names) else { return Ok(()) };
        if old.status.is_folder() && !file.is_opaque {
            if first.current.as_ref().is_some_and(|current| current.status.is_folder()) {
                self.set_action(&first.path, Action::Keep, false);
            }
            return Ok(());
        }
        let is_name = |path: &AbsPath| names.iter().any(|name| name.path == *path);
        let stays = |path: &AbsPath| {
            is_name(path) || (old.status.is_hard_linked() && !self.selected.contains_key(path))
        };
        let staying = locations.iter().find(|(path, _)| stays(path));
        let leaving = locations.iter().find(|(path, _)| self.selected.contains_key(path));
        let destination =
            names.iter().find(|name| name.current.is_none() && self.has_folders_early(&name.path));
        let is_intact = match locations.first() {
            Some((path, state)) => file.is_opaque || changes.has_old_bytes(path, key, state, true)?,
            None => false,
        };
        let is_saved = !file.is_opaque
            && old.status.kind != Kind::Device
            && (old.status.kind != Kind::File || changes.contents.has(old)?);
        let is_shared =
            old.status.is_hard_linked() || changes.history.open_files.contains(&file.new.status.id);
        let is_same_file = locations.first().is_some_and(|(_, state)| state.status.id == file.new.status.id);
        let rewrites = !is_intact && is_saved && is_shared && is_same_file && old.status.kind == Kind::File;
        // Only an index that has the same staged files can be intact and yet need its old contents.
        let is_reusable = (is_intact && !first.is_index_refresh()) || rewrites;
        // Without the old contents, a forced restore can at least give the file its old name.
        let is_movable = is_reusable || (self.request.force && !is_saved && !file.is_rewritten);

        let holder = match (staying, leaving.zip(destination)) {
            (Some((path, state)), _) if is_reusable => {
                let step = Step {
                    action: Action::Keep,
                    current: Some(state.clone()),
                    target: Some(old.clone()),
                    rewrites,
                    is_in_git: first.git.is_some(),
                };
                if is_name(path) || rewrites || state.status.mode != old.status.mode {
                    self.steps.insert(path.clone(), step);
                }
                path.clone()
            }
            (None, Some(((source, _), destination))) if is_movable => {
                self.set_action(&destination.path, Action::MoveFrom(source.clone()), rewrites);
                if let Some(step) = self.steps.get_mut(source).filter(|step| step.action == Action::Remove) {
                    step.action = Action::MoveAway;
                }
                destination.path.clone()
            }
            _ if is_saved => first.path.clone(),
            _ if is_intact && !file.is_opaque => {
                if let Some(target) = self.steps.get_mut(&first.path).and_then(|step| step.target.as_mut()) {
                    target.content = locations.first().and_then(|(_, state)| state.content.clone());
                }
                first.path.clone()
            }
            // The entry has been removed without a record, so it was rebuildable or only held a place.
            _ if file.is_opaque && locations.is_empty() => {
                names.iter().for_each(|name| _ = self.selected.remove(&name.path));
                return Ok(());
            }
            _ => {
                names.iter().for_each(|name| self.leave(&name.path, Reason::NotSaved));
                return Ok(());
            }
        };
        for name in names.iter().filter(|name| name.path != holder) {
            let is_linked_already = is_reusable && locations.iter().any(|(path, _)| *path == name.path);
            let action = if is_linked_already { Action::Keep } else { Action::LinkTo(holder.clone()) };
            self.set_action(&name.path, action, false);
        }
        Ok(())
    }

    fn set_action(&mut self, path: &AbsPath, action: Action, rewrites: bool) {
        if let Some(step) = self.steps.get_mut(path) {
            (step.action, step.rewrites) = (action, rewrites);
        }
    }

    /// Whether the folders above `path` can exist before anything is removed.
    pub(super) fn has_folders_early(&self, path: &AbsPath) -> bool {
        let mut planned = path.ancestor_keys().skip(1).filter_map(|folder| self.steps.get(folder));
        planned.all(|step| {
            step.current.as_ref().is_none_or(|current| current.status.is_folder())
                && step.target.as_ref().is_none_or(|target| !target.is_opaque)
        })
    }

    /// A folder stays if something in it does.
    fn keep_folders_in_use(&mut self) -> io::Result<()> {
        let is_folder =
            |state: &Option<Snapshot>| state.as_ref().is_some_and(|state| state.status.is_folder());
        let moved: BTreeSet<AbsPath> = (self.steps.values())
            .filter_map(
                |step| if let Action::MoveFrom(source) = &step.action { Some(source.clone()) } else { None },
            )
            .collect();
        let removed = self.steps.iter().filter(|(path, step)| {
            is_folder(&step.current) && step.action != Action::Keep && !moved.contains(*path)
        });
        let needed: BTreeSet<AbsPath> = self
            .steps
            .iter()
            .filter(|(_, step)| step.target.is_some())
            .filter_map(|(path, _)| path.parent())
            .collect();
        for folder in Vec::from_iter(removed.map(|(path, _)| path.clone()).rev()) {
            let names = self.changes.contents.tree.at(&folder, |place| place.list())?;
            let goes = |name| self.steps.get(&folder.join(name)).is_some_and(|step| step.target.is_none());
            if !needed.contains(&folder) && names.iter().all(|(name, ..)| goes(name)) {
                continue;
            }
            self.selected.remove(&folder);
            if self.steps.remove(&folder).is_some_and(|step| step.target.is_some()) {
                self.leave(&folder, Reason::FolderInUse);
            }
        }
        Ok(())
    }
}
