//! Lists the held changes that wait for the user, and accepts or rejects them.

use std::collections::BTreeSet;
use std::io;

use airlock_base::git::{WorkTree, exclude};
use airlock_base::{AbsPath, is_dotenv_name};
use airlock_journal::changes::ChangeKind;
use airlock_sandbox::HoldReason;

use crate::content::{Content, ContentKind, HostFile, HostState, remove_placeholder};
use crate::git::config::{has_secret, with_secrets};
use crate::git::config_lock::{ConfigLock, replace_config};
use crate::git::unstage::unstage;
use crate::store::{Entry, LockedStore, Store};

/// The most files that a reminder names.
const MAX_NAMED: usize = 8;

/// One change that waits for a review.
#[derive(Debug, Clone)]
pub struct Change {
    /// The file.
    pub path: AbsPath,
    /// Why the change is held.
    pub reason: HoldReason,
    /// The ids of the sessions that have made the change.
    pub sessions: BTreeSet<String>,
    /// The host's file.
    pub host: Option<Content>,
    /// The session's file. Accepting the change gives the host exactly this, even if a session has changed it since.
    pub version: Option<Content>,
    /// Whether the host's file was changed after the session took its copy, so that accepting would undo that edit.
    pub overwrites_edit: bool,
    /// Why one of the two files cannot be read. Such a change can only be rejected.
    pub problem: Option<String>,
}

impl Change {
    /// What accepting the change does.
    pub fn kind(&self) -> ChangeKind {
        match (&self.host, &self.version) {
            _ if self.problem.is_some() => ChangeKind::Modified,
            (_, None) => ChangeKind::Deleted,
            (None, _) => ChangeKind::Added,
            (Some(host), Some(version)) if host.bytes == version.bytes => ChangeKind::Mode,
            _ => ChangeKind::Modified,
        }
    }
}

/// What is left of a rejected change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejected {
    /// Nothing is left.
    Completely,
    /// The current commit has the session's version, so git can still write it.
    StillCommitted,
}

/// Why a change was not accepted or rejected.
#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    /// The host's file or the list of changes is no longer as it was listed.
    #[error("it has changed, or git is changing it; review it again")]
    Outdated,
    /// The change has a [`Change::problem`].
    #[error("{0}; reject it instead")]
    Unreadable(String),
    /// Git could not remove the session's version from its index.
    #[error("it cannot be removed from git's index ({0}); check that `git status` works, and try again")]
    Unstage(io::Error),
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The line that offers a review of `changes`, if there are any.
pub fn reminder(changes: &[Change], workspace: &AbsPath) -> Option<String> {
    let mut paths: Vec<&AbsPath> = changes.iter().map(|change| &change.path).collect();
    // The shallowest come first, so that a session cannot push them off the list with many nested decoys.
    paths.sort_by_key(|path| path.iter().count());
    let mut names: Vec<String> =
        paths.iter().take(MAX_NAMED).map(|path| path.display_from(workspace)).collect();
    names.extend(paths.len().checked_sub(MAX_NAMED + 1).map(|extra| format!("and {} more", extra + 1)));
    (!names.is_empty())
        .then(|| format!("changes are held for you to review: {}; run `airlock review`", names.join(", ")))
}

impl Store {
    /// The changes that wait for a review, by path.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        if !self.has_entries()? {
            return Ok(Vec::new());
        }
        let mut store = self.lock()?;
        let mut changes = Vec::new();
        for (path, entry) in
            store.manifest.entries.clone().into_iter().filter(|(_, entry)| !entry.is_internal())
        {
            let unread = Change {
                path,
                reason: entry.hold.reason.clone(),
                sessions: entry.sessions.clone(),
                host: None,
                version: None,
                overwrites_edit: false,
                problem: None,
            };
            match store.read_change(entry, unread.clone()) {
                Ok(change) => changes.extend(change),
                Err(error) => changes.push(Change { problem: Some(error.to_string()), ..unread }),
            }
        }
        store.save()?;
        Ok(changes)
    }

    /// Gives the host the session's version of a file, as `change` has it. The change goes into the journal of the
    /// newest session that has made it, so that an undo of that session reverses it too.
    pub fn accept(
        &self,
        change: &Change,
        journals: &airlock_journal::store::Store,
    ) -> Result<(), ReviewError> {
        if let Some(problem) = &change.problem {
            return Err(ReviewError::Unreadable(problem.clone()));
        }
        // A session has no journal if that is turned off or has expired.
        let opened = change.sessions.iter().filter_map(|session| journals.open(session).ok()?);
        let mut journal = opened.max_by(|left, right| left.meta.started.cmp(&right.meta.started));
        journal.iter_mut().for_each(|journal| _ = journal.find_workspace_around(&change.path));
        let mut recording = self.clone();
        // The host's `.env` file may be hidden from the session.
        recording.record_in(move |path| {
            Ok(journal.clone().filter(|_| !path.file_name().is_some_and(is_dotenv_name)))
        });
        let (path, mut store) = (&change.path, recording.lock()?);
        let mut entry = store.entry(path).ok_or(ReviewError::Outdated)?;
        let host = HostState::at(path)?;
        if store.host_content(&entry, &host)? != change.host {
            return Err(ReviewError::Outdated);
        }
        match &change.version {
            Some(version) if change.reason == HoldReason::GitConfig && host.content().is_some() => {
                let is_replaced = store.record(path, || {
                    replace_config(&HostFile::open(path)?, host.content(), version, ConfigLock::NotHeld)
                })?;
                is_replaced.then_some(()).ok_or(ReviewError::Outdated)?;
            }
            Some(version) => store.record_write(path, || HostFile::open(path)?.replace(version))?,
            None if host.content().is_some() => store.record(path, || HostFile::open(path)?.remove())?,
            None => {}
        }
        change.version.iter().for_each(|version| store.manifest.mark_accepted(&version.digest()));
        (entry.base, entry.is_removed, entry.has_conflict) =
            (store.add_optional(change.version.as_ref())?, false, false);
        // A running session keeps its version, because it may have the file open.
        if entry.version.is_some() {
            store.set_entry(path, entry)
        } else {
            store.remove_entry(path)
        }
        store.save()?;
        if matches!(host, HostState::Placeholder(_)) {
            stop_excluding(path)?;
        }
        Ok(store.clean_up_if_unused().map(drop)?)
    }

    /// Discards the session's version of a file, also from git's index. A running session then sees the host's file
    /// again.
    pub fn reject(&self, change: &Change) -> Result<Rejected, ReviewError> {
        let (path, mut store) = (&change.path, self.lock()?);
        let mut entry = store.entry(path).ok_or(ReviewError::Outdated)?;
        let is_committed = match (&change.version, WorkTree::around(path)) {
            (Some(version), Some(work_tree)) if change.kind() != ChangeKind::Mode => {
                unstage(&work_tree, path, version).map_err(ReviewError::Unstage)?
            }
            _ => false,
        };
        store.restore(path, &mut entry)?;
        remove_placeholder(path)?;
        change.version.iter().for_each(|version| store.manifest.mark_unaccepted(version.digest()));
        store.remove_entry(path);
        store.save()?;
        // The session has created the folders of a new file on the host.
        if entry.base.is_none() && !entry.hold.reason.is_part_of_repository() {
            let mut folders = path.self_and_ancestors().take(entry.hold.depth).skip(1);
            folders.all(|folder| HostFile::open(&folder).is_ok_and(|folder| folder.remove_empty_folder()));
        }
        Ok(if is_committed { Rejected::StillCommitted } else { Rejected::Completely })
    }
}

impl LockedStore {
    /// Completes `change` from `entry`. Returns `None` if there is nothing to review.
    fn read_change(&mut self, mut entry: Entry, change: Change) -> io::Result<Option<Change>> {
        let state = HostState::at(&change.path)?;
        if state == HostState::Other {
            return Err(io::Error::other("the host has a folder or a symlink in its place"));
        }
        if let Some(host) = state.content() {
            self.rebase_config(&change.path, &mut entry, host)?;
        }
        let (host, version) = (self.host_content(&entry, &state)?, self.read(entry.version)?);
        if host == version || !self.is_changed(&entry)? || entry.went_with_its_folder(&change.path) {
            return Ok(None);
        }
        let overwrites_edit = entry.has_conflict || host != self.read(entry.base)?;
        let version = match entry.hold.reason {
            HoldReason::GitConfig if has_secret(host.as_ref()) => with_secrets(host.as_ref(), version)?,
            _ => version,
        };
        Ok(Some(Change { host, version, overwrites_edit, ..change }))
    }

    /// The host's file. While a running session has it removed, that is the base.
    fn host_content(&self, entry: &Entry, state: &HostState) -> io::Result<Option<Content>> {
        if entry.is_removed && *state == HostState::Absent {
            self.read(entry.base)
        } else {
            Ok(state.content().cloned())
        }
    }
}

/// Makes git list the file that has replaced a placeholder. The daemon would do that only a moment later.
fn stop_excluding(path: &AbsPath) -> io::Result<()> {
    let Some(WorkTree { top, common_dir, .. }) = WorkTree::around(path) else { return Ok(()) };
    let exclude_file = common_dir.join("info/exclude");
    let HostState::Present(old @ Content { kind: ContentKind::File(_), .. }) = HostState::at(&exclude_file)?
    else {
        return Ok(());
    };
    let new = old.with_bytes(exclude::without_line_for(&old.bytes, path.relative_to(&top)));
    if new == old { Ok(()) } else { HostFile::open(&exclude_file)?.overwrite(&new) }
}
