//! Finds the host-executed files in a workspace, and detects which of them a session created or changed.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, FolderLister, Listing, PathRule};
use serde::{Deserialize, Serialize};

use super::watch_list::{is_git_dir, is_harmless_git_file, linked_from_agents, watched_paths};
use crate::context::LaunchContext;
use crate::git::BULK_FOLDERS;
use crate::language::FILE_NAMES;

/// Down to this depth, a file is compared with the snapshot. A deeper file is judged only by its change time.
const SNAPSHOT_DEPTH: usize = 3;
/// After this many folders, the final scan enters only folders that have changed themselves.
const MAX_SCANNED_FOLDERS: usize = 2000;
/// The most entries that are examined beneath one watched path.
const MAX_ENTRIES_PER_PATH: usize = 500;

/// A file's change time, in seconds and nanoseconds.
type ChangeTime = (i64, i64);

/// The metadata that shows whether a file has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    size: u64,
    changed_at: ChangeTime,
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

#[derive(Debug, Clone)]
struct ScannedFile {
    /// The depth of the folder in which the watched name was found.
    depth: usize,
    version: FileVersion,
}

type Scan = BTreeMap<AbsPath, ScannedFile>;

/// Scans a workspace for host-executed files, before and after a session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scanner {
    workspace: AbsPath,
    /// The workspace's git directory, which may be outside the workspace.
    git_dir: Option<AbsPath>,
    /// The paths in the workspace that agents read through symlinks in their state folders.
    linked: Vec<AbsPath>,
    started: ChangeTime,
    /// The files before the session. Without a snapshot, only change times show what has changed.
    #[serde(skip)]
    snapshot: OnceLock<Scan>,
}

impl Scanner {
    pub(crate) fn new(context: &LaunchContext, git_dir: Option<&AbsPath>) -> Self {
        Self {
            workspace: context.workspace.clone(),
            git_dir: git_dir.cloned(),
            linked: linked_from_agents(context),
            started: airlock_sandbox::platform::this_process::file_time(),
            snapshot: OnceLock::new(),
        }
    }

    /// Records the files as they are before the session. Returns rules that write-protect the policy files in
    /// subfolders, which a session that is started in such a folder would use.
    pub fn take_snapshot(&self, as_of: Instant) -> Vec<PathRule> {
        let snapshot = self.snapshot.get_or_init(|| self.scan(as_of, |_, _| false));
        let is_nested_policy = |path: &&AbsPath| {
            FILE_NAMES.iter().any(|name| path.ends_with(name) && **path != self.workspace.join(name))
        };
        let policies = snapshot.keys().filter(is_nested_policy);
        policies.map(|path| PathRule::built_in(Access::DenyWrite, path.clone())).collect()
    }

    /// Whether [`Self::take_snapshot`] has been called.
    pub fn has_snapshot(&self) -> bool {
        self.snapshot.get().is_some()
    }

    /// Updates all paths for a workspace that is at `new`. Returns the workspace's old path.
    pub(super) fn move_workspace(&mut self, new: &AbsPath) -> AbsPath {
        let old = std::mem::replace(&mut self.workspace, new.clone());
        if old == *new {
            return old;
        }
        for path in self.git_dir.iter_mut().chain(&mut self.linked) {
            *path = rebase(path, &old, new);
        }
        if let Some(snapshot) = self.snapshot.get_mut() {
            let files = std::mem::take(snapshot).into_iter();
            *snapshot = files.map(|(path, file)| (rebase(&path, &old, new), file)).collect();
        }
        old
    }

    pub(super) fn changed_files(&self) -> Vec<AbsPath> {
        let has_changed_itself = |folder: &AbsPath| {
            folder
                .symlink_metadata()
                .is_ok_and(|metadata| FileVersion::of(&metadata).changed_at >= self.started)
        };
        let scan = self.scan(Instant::now(), |folder, scanned| {
            scanned < MAX_SCANNED_FOLDERS || has_changed_itself(folder)
        });
        let mut changed = Vec::new();
        for (path, file) in scan {
            if self.has_changed(&path, &file) && !is_harmless_git_file(&path, self.git_dir.as_ref()) {
                changed.push(path);
            }
        }
        changed
    }

    fn has_changed(&self, path: &AbsPath, file: &ScannedFile) -> bool {
        if let Some(snapshot) = self.snapshot.get() {
            if let Some(before) = snapshot.get(path) {
                return before.version != file.version;
            }
            if file.depth <= SNAPSHOT_DEPTH {
                return true;
            }
        }
        file.version.changed_at >= self.started
    }

    /// Scans breadth first. A folder deeper than [`SNAPSHOT_DEPTH`] is entered only if `enters_deep_folder` returns
    /// true for it and for the number of folders that were entered before it.
    fn scan(&self, as_of: Instant, enters_deep_folder: impl Fn(&AbsPath, usize) -> bool) -> Scan {
        let mut files = Scan::new();
        for path in &self.linked {
            add_files(&mut files, path.clone(), 0);
        }
        let mut level = vec![self.workspace.clone()];
        level.extend(self.git_dir.clone().filter(|git_dir| !git_dir.is_within(&self.workspace)));
        let search = FolderLister::new(Some(&self.workspace), as_of);
        let mut depth = 0;
        let mut scanned = 0;
        while !level.is_empty() {
            let mut entered = Vec::new();
            for folder in std::mem::take(&mut level) {
                if depth <= SNAPSHOT_DEPTH || enters_deep_folder(&folder, scanned) {
                    entered.push(folder);
                    scanned += 1;
                }
            }
            for (listing, folder) in search.list(&entered).into_iter().zip(&entered) {
                // The user's other programs cannot list such a folder either.
                let Ok(listing) = listing else { continue };
                level.extend(subfolders_to_scan(&listing));
                for path in watched_paths(folder, &listing) {
                    add_files(&mut files, path, depth);
                }
            }
            depth += 1;
        }
        files
    }
}

/// The path that `path` has after the folder `old` is moved to `new`.
pub(super) fn rebase(path: &AbsPath, old: &AbsPath, new: &AbsPath) -> AbsPath {
    if path.is_within(old) { new.join(path.relative_to(old)) } else { path.clone() }
}

fn subfolders_to_scan(listing: &Listing) -> impl Iterator<Item = AbsPath> {
    let is_git_dir = is_git_dir(listing);
    let is_skipped = move |folder: &AbsPath| {
        folder.is_named("node_modules")
            || (is_git_dir && BULK_FOLDERS.iter().any(|name| folder.is_named(name)))
    };
    listing.folders.iter().filter(move |folder| !is_skipped(folder)).cloned()
}

/// Adds the file at `root`, or the files beneath it. A symlink counts as changed if it or its target has changed.
fn add_files(files: &mut Scan, root: AbsPath, depth: usize) {
    let mut pending = VecDeque::from([root]);
    for _ in 0..MAX_ENTRIES_PER_PATH {
        let Some(path) = pending.pop_front() else { break };
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let target = if metadata.is_symlink() { path.metadata().ok() } else { None };
        if metadata.is_dir() || target.as_ref().is_some_and(Metadata::is_dir) {
            pending.extend(entries_except_samples(&path));
        }
        if metadata.is_dir() {
            continue;
        }
        let mut version = FileVersion::of(&metadata);
        if let Some(target) = target.filter(Metadata::is_file) {
            let target = FileVersion::of(&target);
            version = FileVersion { changed_at: target.changed_at.max(version.changed_at), ..target };
        }
        files.insert(path, ScannedFile { depth, version });
    }
}

/// Lists `folder`, without the sample hooks that git creates and never runs.
fn entries_except_samples(folder: &AbsPath) -> Vec<AbsPath> {
    let is_sample = |entry: &fs::DirEntry| {
        folder.is_named("hooks")
            && entry.file_name().as_bytes().ends_with(b".sample")
            && !entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().filter(|entry| !is_sample(entry)).map(|entry| folder.join(entry.file_name())).collect()
}
