//! Tracks a [`Guard`]'s paths on the host while its sandbox runs. The scanner chooses which folders to watch, and finds
//! the paths that may need protecting after a change. All its methods block.
//!
//! The scanner identifies each file by the path that the file would have had at launch. It looks that path up from the
//! nearest root of the guard. The roots are held open, so renaming a root or one of its ancestors has no effect.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::time::Instant;

use airlock_base::resolve::is_owned_by_user;
use airlock_base::{AbsPath, is_absent, is_dotenv_name};
use airlock_journal::file::{Kind, Status};
use rustix::fs::CWD;

use super::paths::Guard;
use super::repair::{MovedRoot, Repair};
use crate::scan::{FolderLister, OpenFolder};
use crate::secret_names::{kind_by_name, may_have_kind};
use crate::secrets::{HIDDEN_NOTICE, SecretFile};

/// The limit on watched folders before the command starts. Each watched folder uses one of the user's inotify watches.
const LAUNCH_WATCH_LIMIT: usize = 64;
/// The limit on watched folders when the rest of the workspace is added, after the command has started.
const DEFERRED_WATCH_LIMIT: usize = 8192;
/// The final limit on watched folders, which leaves room for folders that are created later.
const MAX_WATCH_LIMIT: usize = 16_384;
/// The limit on watched files. A write to any other file is noticed when the file is closed.
const MAX_WATCHED_FILES: usize = 4096;
/// A larger file is not watched, so that a log or a database with the name of a secret causes no flood of events.
const MAX_WATCHED_FILE_SIZE: u64 = 64 << 10;

/// Reports changes in folders, for example through inotify.
pub trait FolderWatcher {
    /// Starts reporting changes in the folder at `host_path` as changes in `folder`. A symlink at `host_path` is
    /// followed only if `follow_symlink` is set.
    fn add(&mut self, folder: &AbsPath, host_path: &AbsPath, follow_symlink: bool) -> io::Result<()>;
    /// Starts reporting writes to the file at `host_path` as changes of `file`, even while the file stays open.
    fn add_file(&mut self, file: &AbsPath, host_path: &AbsPath) -> io::Result<()>;
    /// Stops reporting changes in the folder, or writes to the file, at `path`.
    fn remove(&mut self, path: &AbsPath);
    /// Starts reporting everything as changed whenever the folder at `host_path` is renamed.
    fn add_for_rename(&mut self, host_path: &AbsPath) -> io::Result<()>;
}

/// What a scan covers.
pub enum ScanScope {
    /// The folders that must be watched before the command starts.
    Launch,
    /// The folders that the launch scan left out.
    Deferred,
    /// These paths, and everything beneath them.
    Changed(BTreeSet<AbsPath>),
    /// Everything, because events were lost or a root was moved.
    All,
}

/// A guarded path that exists.
pub struct GuardedPath {
    /// The path that the file would have had at launch.
    pub path: AbsPath,
    /// The file's current path on the host.
    pub host_path: AbsPath,
    /// Whether the file was created after the launch.
    pub is_new: bool,
    /// How to protect the file.
    pub repair: Repair,
}

/// Why a required watch on a folder could not be added.
#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error("no inotify watch is left; raise fs.inotify.max_user_watches")]
    LimitReached,
    #[error("{folder}: {cause}")]
    Failed { folder: AbsPath, cause: io::Error },
}

impl WatchError {
    fn new(folder: AbsPath, cause: io::Error) -> Self {
        // inotify reports its limit as `ENOSPC`.
        if cause.kind() == ErrorKind::StorageFull {
            Self::LimitReached
        } else {
            Self::Failed { folder, cause }
        }
    }
}

impl From<WatchError> for io::Error {
    fn from(error: WatchError) -> Self {
        Self::other(error)
    }
}

struct Root {
    /// The position of the root in [`Guard::roots`].
    index: usize,
    folder: OpenFolder,
    has_moved: bool,
}

/// The entries of a searched folder that a scan visits.
#[derive(Default)]
struct SearchedEntries {
    /// The files with the names of secrets, and the entries that match wildcards.
    to_hide: Vec<OsString>,
    subfolders: Vec<OsString>,
}

/// Tracks the guarded paths of one running sandbox.
pub struct GuardScanner {
    guard: Guard,
    /// The roots, by their paths at launch.
    roots: BTreeMap<AbsPath, Root>,
    /// The roots from which the current scan has looked up a path.
    used_roots: BTreeSet<AbsPath>,
    watched: BTreeSet<AbsPath>,
    /// The watched files, which have the names of secrets. A folder's watch reports a write only when the file is closed.
    watched_files: BTreeSet<AbsPath>,
    /// The folders at which a scan of [`ScanScope::Deferred`] starts.
    deferred: Vec<AbsPath>,
    /// The first searched folder that could not be watched.
    first_unwatched: Option<AbsPath>,
}

impl GuardScanner {
    /// Opens the guard's roots.
    pub fn open(guard: Guard) -> io::Result<Self> {
        let mut roots = BTreeMap::new();
        for (index, path) in guard.roots.iter().enumerate() {
            roots.insert(path.clone(), Root { index, folder: OpenFolder::open(path)?, has_moved: false });
        }
        Ok(Self {
            guard,
            roots,
            used_roots: BTreeSet::new(),
            watched: BTreeSet::new(),
            watched_files: BTreeSet::new(),
            deferred: Vec::new(),
            first_unwatched: None,
        })
    }

    /// Whether a scan of [`ScanScope::Deferred`] has anything to do.
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// A folder in which a new file to hide would not have been noticed, if there is such a folder.
    pub fn unwatched(&self) -> Option<AbsPath> {
        self.first_unwatched.as_ref().map(|folder| self.current_host_path(folder))
    }

    /// Updates the watches, and returns the guarded paths in `scope`. Each folder is watched before it is listed, so
    /// no change is missed.
    pub fn scan(
        &mut self,
        scope: ScanScope,
        watcher: &mut impl FolderWatcher,
    ) -> io::Result<Vec<GuardedPath>> {
        let (start_paths, watch_limit): (Vec<AbsPath>, _) = match scope {
            ScanScope::Launch => (self.guard.roots.clone(), LAUNCH_WATCH_LIMIT),
            ScanScope::Deferred => (std::mem::take(&mut self.deferred), DEFERRED_WATCH_LIMIT),
            ScanScope::Changed(paths) => (paths.into_iter().collect(), MAX_WATCH_LIMIT),
            ScanScope::All => (self.guard.roots.clone(), self.watched.len().max(DEFERRED_WATCH_LIMIT)),
        };
        loop {
            for path in &start_paths {
                self.unwatch_tree(path, watcher);
            }
            let guarded_paths = self.walk(start_paths.iter().cloned().collect(), watch_limit, watcher)?;
            // If a root was renamed during the walk, the walk has missed files and must be repeated.
            let mut any_root_moved = false;
            for root in std::mem::take(&mut self.used_roots) {
                any_root_moved |= self.detect_move(&root);
            }
            if !any_root_moved {
                return Ok(guarded_paths);
            }
        }
    }

    /// Watches each root and its ancestors for renames. Returns the roots that have been moved, outermost first.
    pub fn follow_roots(&self, watcher: &mut impl FolderWatcher) -> io::Result<Vec<MovedRoot>> {
        let mut moved_roots = Vec::new();
        let mut watched = BTreeSet::new();
        for (launch_path, root) in &self.roots {
            let mut path = launch_path.clone();
            loop {
                for folder in path.self_and_ancestors().filter(|folder| watched.insert(folder.clone())) {
                    watch_for_rename(folder, watcher)?;
                }
                if root.folder.is_at(&path) {
                    if path != *launch_path {
                        moved_roots.push(MovedRoot { root_index: root.index, new_path: path });
                    }
                    break;
                }
                match root.folder.current_path() {
                    Some(new_path) if new_path != path => path = new_path,
                    // The folder was removed or unmounted: the kernel still reports a path that no longer leads to the
                    // folder.
                    _ => break,
                }
            }
        }
        Ok(moved_roots)
    }

    /// The guarded paths that have been created since the launch, and still exist.
    pub fn created_paths(&mut self) -> Vec<GuardedPath> {
        let mut candidates = self.guard.absent_at_launch.clone();
        for folder in self.watched.clone() {
            let to_hide = self.searched_entries(&folder).to_hide;
            candidates.extend(to_hide.into_iter().map(|name| folder.join(name)));
        }
        candidates.iter().filter_map(|path| self.inspect(path)).filter(|guarded| guarded.is_new).collect()
    }

    /// Walks breadth first, so that the shallowest folders get the available watches.
    fn walk(
        &mut self,
        mut queue: VecDeque<AbsPath>,
        watch_limit: usize,
        watcher: &mut impl FolderWatcher,
    ) -> Result<Vec<GuardedPath>, WatchError> {
        let mut guarded_paths = BTreeMap::new();
        while let Some(path) = queue.pop_front() {
            self.watch_file(&path, watcher);
            if let Some(guarded) = self.inspect(&path) {
                guarded_paths.insert(path.clone(), guarded);
            }
            if self.watched.contains(&path) {
                continue;
            }
            let mut children = self.required_children(&path);
            let should_descend = if !children.is_empty() || self.roots.contains_key(&path) {
                self.watch_required(&path, watcher)?
            } else {
                (self.guard.hides_secrets_in(&path) || self.guard.hides_matches_in(&path))
                    && self.watch_optional(&path, watch_limit, watcher)
            };
            if should_descend {
                let SearchedEntries { to_hide, mut subfolders } = self.searched_entries(&path);
                // The launch scan does not spend time on folders that it has no watches for.
                if watch_limit == LAUNCH_WATCH_LIMIT
                    && queue.len() > 2 * watch_limit
                    && !subfolders.is_empty()
                {
                    self.deferred.push(path.clone());
                    subfolders.clear();
                }
                children.extend(to_hide.into_iter().chain(subfolders).map(|name| path.join(name)));
                queue.extend(children);
            }
            // A nested root is held open, so it can be scanned even if its former parent folder is gone.
            let nested_roots = self.roots.keys().filter(|root| root.is_beneath(&path));
            queue.extend(nested_roots.filter(|root| !self.watched.contains(*root)).cloned());
        }
        Ok(guarded_paths.into_values().collect())
    }

    /// The children of `folder` that are, or contain, a path that must be watched.
    fn required_children(&self, folder: &AbsPath) -> BTreeSet<AbsPath> {
        paths_beneath(&self.guard.must_watch, folder)
            .filter_map(|path| path.relative_to(folder).iter().next())
            .map(|name| folder.join(name))
            .collect()
    }

    /// Watches a folder regardless of the limit on watches. Returns whether the walk should descend into the folder.
    fn watch_required(
        &mut self,
        folder: &AbsPath,
        watcher: &mut impl FolderWatcher,
    ) -> Result<bool, WatchError> {
        let lookup_path = self.lookup_path(folder);
        let Err(error) = watcher.add(folder, &lookup_path, self.roots.contains_key(folder)) else {
            return Ok(self.watched.insert(folder.clone()));
        };
        match error.kind() {
            _ if is_absent(&error) => Ok(false),
            // The entries of another user's unreadable folder can still be looked up by name.
            ErrorKind::PermissionDenied if !is_owned_by_user(&lookup_path).unwrap_or(true) => Ok(true),
            _ => Err(WatchError::new(self.current_host_path(folder), error)),
        }
    }

    /// Watches a folder for new files to hide, if `watch_limit` allows. Returns whether the walk should descend into
    /// the folder.
    fn watch_optional(
        &mut self,
        folder: &AbsPath,
        watch_limit: usize,
        watcher: &mut impl FolderWatcher,
    ) -> bool {
        if self.watched.len() >= watch_limit {
            if watch_limit == LAUNCH_WATCH_LIMIT {
                self.deferred.push(folder.clone());
            } else if watch_limit == MAX_WATCH_LIMIT {
                self.first_unwatched.get_or_insert(folder.clone());
            }
            return false;
        }
        let lookup_path = self.lookup_path(folder);
        let Err(error) = watcher.add(folder, &lookup_path, self.roots.contains_key(folder)) else {
            return self.watched.insert(folder.clone());
        };
        match error.kind() {
            _ if is_absent(&error) => false,
            // The entries of an unreadable folder can still be looked up by name.
            ErrorKind::PermissionDenied => true,
            _ => {
                self.first_unwatched.get_or_insert(folder.clone());
                false
            }
        }
    }

    /// Watches `path` if it is a small file whose name says that it can get a secret.
    fn watch_file(&mut self, path: &AbsPath, watcher: &mut impl FolderWatcher) {
        if self.watched_files.len() >= MAX_WATCHED_FILES
            || self.watched_files.contains(path)
            || kind_by_name(path).is_none()
            || !path.parent().is_some_and(|folder| self.guard.hides_secrets_in(&folder))
        {
            return;
        }
        let lookup_path = self.lookup_path(path);
        let is_small = regular_file_at(&lookup_path).is_some_and(|file| file.size <= MAX_WATCHED_FILE_SIZE);
        if is_small && watcher.add_file(path, &lookup_path).is_ok() {
            self.watched_files.insert(path.clone());
        }
    }

    fn unwatch_tree(&mut self, top: &AbsPath, watcher: &mut impl FolderWatcher) {
        for watched in [&mut self.watched, &mut self.watched_files] {
            let paths: Vec<AbsPath> = paths_beneath(watched, top).chain(watched.get(top)).cloned().collect();
            for path in paths {
                watched.remove(&path);
                watcher.remove(&path);
            }
        }
    }

    /// Lists `folder`, if it is searched for files to hide.
    fn searched_entries(&mut self, folder: &AbsPath) -> SearchedEntries {
        if self.guard.hides_matches_in(folder)
            && let Ok(entries) = self.lookup_path(folder).read_dir()
        {
            let mut found = SearchedEntries::default();
            for entry in entries.flatten() {
                let name = entry.file_name();
                if self.guard.matches_wildcards(&folder.join(&name)) {
                    found.to_hide.push(name);
                } else if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    found.subfolders.push(name);
                } else if may_have_kind(&name) {
                    found.to_hide.push(name);
                }
            }
            return found;
        }
        if !self.guard.hides_secrets_in(folder) {
            return SearchedEntries::default();
        }
        let Some(Ok(listing)) =
            FolderLister::new(None, Instant::now()).list(&[self.lookup_path(folder)]).pop()
        else {
            // The name `.env` can be looked up even in a folder that cannot be listed.
            return SearchedEntries { to_hide: vec![".env".into()], subfolders: Vec::new() };
        };
        let names = listing.notable.iter().map(|entry| &entry.name);
        SearchedEntries {
            to_hide: names.filter(|name| may_have_kind(name)).cloned().collect(),
            subfolders: listing
                .folders
                .iter()
                .filter_map(|path| path.file_name())
                .map(OsStr::to_owned)
                .collect(),
        }
    }

    /// Describes `path`, if it exists and is guarded. A new file to hide becomes guarded here.
    fn inspect(&mut self, path: &AbsPath) -> Option<GuardedPath> {
        let parent = path.parent()?;
        let name = path.file_name()?;
        let is_classified = self.guard.paths.contains(path) || self.guard.exempt.contains(path);
        if !is_classified && self.guard.matches_wildcards(path) && self.guard.hides_matches_in(&parent) {
            self.add_new_path(path);
        } else if !is_classified && kind_by_name(path).is_some() && self.guard.hides_secrets_in(&parent) {
            self.classify_new_file(path);
        }
        self.guard.paths.get(path)?;
        self.lookup_path(&parent).join(name).symlink_metadata().ok()?;
        let host_path = self.current_host_path(path);
        let copy = match self.guard.by_kind.contains(path).then(|| SecretFile::at(&host_path)) {
            None => None,
            Some(Some(secret)) => Some(secret.copy_or_notice()),
            Some(None) if is_dotenv_name(name) => Some(HIDDEN_NOTICE.as_bytes().to_vec().into()),
            // The file holds no secret now.
            Some(None) => return None,
        };
        copy.iter().for_each(|copy| self.guard.record.add_copy(copy));
        let (root_path, root) = self.root_containing(&parent)?;
        let path_in_root = AbsPath::from_root(path.relative_to(root_path));
        Some(GuardedPath {
            path: path.clone(),
            host_path,
            is_new: self.guard.absent_at_launch.contains(path),
            repair: Repair { root_index: root.index, path_in_root, copy },
        })
    }

    /// Guards a new secret, unless the sandbox has written it or git stores its content. An empty file stays
    /// unclassified until its next write, because git may be in the middle of checking the file out.
    fn classify_new_file(&mut self, path: &AbsPath) {
        let lookup_path = self.lookup_path(path);
        let is_dotenv = path.file_name().is_some_and(is_dotenv_name);
        let hosts_file = || {
            let is_hosts =
                |file: &Status| file.size > 0 && (is_dotenv || !self.guard.record.is_own_file(file));
            regular_file_at(&lookup_path).filter(is_hosts).map(|file| file.id)
        };
        let Some(file) = hosts_file() else { return };
        // The sandbox can replace or rewrite the file while it is read. That change causes another scan.
        if !is_dotenv
            && (SecretFile::at(&self.current_host_path(path)).is_none() || hosts_file() != Some(file))
        {
            return;
        }
        if !self.guard.search.as_ref().is_some_and(|search| search.is_stored_in_git(path, &lookup_path)) {
            self.guard.by_kind.insert(path.clone());
            self.add_new_path(path);
        } else if is_dotenv {
            self.guard.exempt.insert(path.clone());
        }
    }

    fn add_new_path(&mut self, path: &AbsPath) {
        self.guard.absent_at_launch.insert(path.clone());
        self.guard.must_watch.insert(path.clone());
        self.guard.paths.insert(path.clone());
    }

    fn root_containing(&self, path: &AbsPath) -> Option<(&AbsPath, &Root)> {
        path.ancestor_keys().find_map(|ancestor| self.roots.get_key_value(ancestor))
    }

    /// A path by which this process can currently reach the file that was at `path` at launch. Until the root moves,
    /// the result is `path` itself, so that cached listings stay usable.
    fn lookup_path(&mut self, path: &AbsPath) -> AbsPath {
        let Some((root_path, _)) = self.root_containing(path) else { return path.clone() };
        let root_path = root_path.clone();
        if self.used_roots.insert(root_path.clone()) {
            self.detect_move(&root_path);
        }
        match self.roots.get(&root_path) {
            Some(root) if root.has_moved => root.folder.proc_fd_path().join(path.relative_to(&root_path)),
            _ => path.clone(),
        }
    }

    /// Checks whether the root is still at `launch_path`. Returns `true` only the first time that it is not.
    fn detect_move(&mut self, launch_path: &AbsPath) -> bool {
        let Some(root) = self.roots.get_mut(launch_path) else { return false };
        if root.has_moved || root.folder.is_at(launch_path) {
            return false;
        }
        root.has_moved = true;
        true
    }

    /// The current host path of the file that was at `path` at launch, for messages.
    fn current_host_path(&self, path: &AbsPath) -> AbsPath {
        if let Some((launch_path, root)) = self.root_containing(path)
            && root.has_moved
            && let Some(new_root_path) = root.folder.current_path()
        {
            return new_root_path.join(path.relative_to(launch_path));
        }
        path.clone()
    }
}

fn regular_file_at(path: &AbsPath) -> Option<Status> {
    Status::at(CWD, path.as_os_str()).ok().flatten().filter(|status| status.kind == Kind::File)
}

fn watch_for_rename(folder: AbsPath, watcher: &mut impl FolderWatcher) -> Result<(), WatchError> {
    let Err(error) = watcher.add_for_rename(&folder) else { return Ok(()) };
    // The caller's next check notices a folder that is gone. An unreadable folder belongs to another user.
    let is_harmless = is_absent(&error) || error.kind() == ErrorKind::PermissionDenied;
    if is_harmless { Ok(()) } else { Err(WatchError::new(folder, error)) }
}

fn paths_beneath<'a>(paths: &'a BTreeSet<AbsPath>, folder: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
    // `a-b` sorts between `a` and `a/b`, so the range starts at `a/`.
    let with_slash = (**folder).join("");
    paths
        .range::<OsStr, _>((Bound::Excluded(with_slash.as_os_str()), Bound::Unbounded))
        .take_while(|path| path.is_beneath(folder))
}
