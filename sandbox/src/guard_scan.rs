//! Follows a [`Guard`]'s paths on the host while its sandbox runs: it chooses the folders to watch, and finds what may need
//! protecting after a change. Everything here blocks.
//!
//! A path is always named as it was at launch. It is looked up from the nearest of the guard's roots, which are held open, so
//! renaming a root or a folder above one changes nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::time::Instant;

use airlock_base::AbsPath;

use crate::launch::{MovedRoot, Repair};
use crate::{DotEnv, Guard, OpenFolder, Protection, Search, is_dotenv_name};

/// Each folder that is watched takes one of the user's inotify watches. So many are watched before the command starts.
const WATCHED_AT_LAUNCH: usize = 64;
/// And so many once the rest of the workspace has been added.
const WATCHED_LATER: usize = 2048;
/// The remainder is for folders that appear.
const MOST_WATCHED: usize = 4096;

const NO_WATCH_LEFT: &str = "no watch is left; raise fs.inotify.max_user_watches";

/// What reports changes in folders.
pub trait Watches {
    /// Reports changes in the folder at `host` as changes in `folder`. A symlink at `host` is followed only if `follow`.
    fn add(&mut self, folder: &AbsPath, host: &AbsPath, follow: bool) -> io::Result<()>;
    /// Stops that.
    fn remove(&mut self, folder: &AbsPath);
    /// From now on, reports everything as changed when the folder at `host` is renamed.
    fn add_for_rename(&mut self, host: &AbsPath) -> io::Result<()>;
}

/// What to look at.
pub enum Scope {
    /// What must be watched before the command starts.
    Launch,
    /// The folders that were left out then.
    Deferred,
    /// These paths, and all beneath them.
    Changed(BTreeSet<AbsPath>),
    /// Everything, as changes were missed or a root was moved.
    All,
}

/// A guarded path that exists.
pub struct Guarded {
    /// As it would have been called at launch.
    pub path: AbsPath,
    /// As it is called on the host now.
    pub host_name: AbsPath,
    /// Whether it came into being after the launch.
    pub is_new: bool,
    /// How to protect it.
    pub repair: Repair,
}

struct Root {
    /// Its place in [`Guard::roots`].
    index: usize,
    folder: OpenFolder,
    has_moved: bool,
}

/// The state of one sandbox's guard.
pub struct GuardScanner {
    guard: Guard,
    roots: BTreeMap<AbsPath, Root>,
    /// The roots that the current scan has used.
    used: BTreeSet<AbsPath>,
    watched: BTreeSet<AbsPath>,
    deferred: Vec<AbsPath>,
    /// The first folder that was left unwatched for want of a watch.
    unwatched: Option<AbsPath>,
}

impl GuardScanner {
    /// Opens the guard's roots.
    pub fn open(guard: Guard) -> io::Result<Self> {
        let open = |(index, path): (usize, &AbsPath)| {
            Ok((path.clone(), Root { index, folder: OpenFolder::open(path)?, has_moved: false }))
        };
        let roots = guard.roots.iter().enumerate().map(open).collect::<io::Result<_>>()?;
        let (used, watched) = Default::default();
        Ok(Self { guard, roots, used, watched, deferred: Vec::new(), unwatched: None })
    }

    /// Whether a scan of [`Scope::Deferred`] has anything to do.
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// A folder in which a new `.env` file would have gone unseen, if there is one.
    pub fn unwatched(&self) -> Option<AbsPath> {
        self.unwatched.as_ref().map(|folder| self.host_name(folder))
    }

    /// Brings the watches up to date, and returns the guarded paths in `scope`. Each folder is watched before it is read, so
    /// no change is missed.
    pub fn scan(&mut self, scope: Scope, watches: &mut impl Watches) -> io::Result<Vec<Guarded>> {
        let (start, limit): (Vec<AbsPath>, _) = match scope {
            Scope::Launch => (self.guard.roots.clone(), WATCHED_AT_LAUNCH),
            Scope::Deferred => (std::mem::take(&mut self.deferred), WATCHED_LATER),
            Scope::Changed(paths) => (paths.into_iter().collect(), MOST_WATCHED),
            Scope::All => (self.guard.roots.clone(), self.watched.len().max(WATCHED_LATER)),
        };
        loop {
            for folder in &start {
                self.unwatch(folder, watches);
            }
            let found = self.walk(start.iter().cloned().collect(), limit, watches)?;
            // A root that was renamed meanwhile has hidden its files from this walk.
            let used = std::mem::take(&mut self.used);
            if used.iter().filter(|root| self.notice_move(root)).count() == 0 {
                return Ok(found);
            }
        }
    }

    /// Watches each root and the folders above it for renames. Returns the roots that have been moved, the
    /// outermost first.
    pub fn follow_roots(&self, watches: &mut impl Watches) -> io::Result<Vec<MovedRoot>> {
        let (mut moved, mut watched) = (Vec::new(), BTreeSet::new());
        for (launch_path, Root { index, folder, .. }) in &self.roots {
            let mut path = launch_path.clone();
            loop {
                for above in path.self_and_ancestors().filter(|above| watched.insert(above.clone())) {
                    match watches.add_for_rename(&above).map_err(|error| (error.kind(), error)) {
                        // The check below finds what is gone, and a folder that cannot be read is another user's.
                        Ok(())
                        | Err((
                            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied,
                            _,
                        )) => {}
                        Err((ErrorKind::StorageFull, _)) => return Err(io::Error::other(NO_WATCH_LEFT)),
                        Err((_, error)) => return Err(io::Error::other(format!("{above}: {error}"))),
                    }
                }
                if folder.is_at(&path) {
                    moved.extend((path != *launch_path).then_some((*index, path)));
                    break;
                }
                // A folder that was removed or unmounted keeps a name that does not lead to it.
                let Some(name) = folder.name().filter(|name| *name != path) else { break };
                path = name;
            }
        }
        Ok(moved)
    }

    /// The guarded paths that have come into being since the launch, and still exist.
    pub fn appeared(&mut self) -> Vec<Guarded> {
        let mut paths = self.guard.absent.clone();
        for folder in self.watched.clone() {
            paths.extend(self.searched_entries(&folder).0.into_iter().map(|name| folder.join(name)));
        }
        paths.iter().filter_map(|path| self.guarded(path)).filter(|found| found.is_new).collect()
    }

    /// Goes breadth first, so that the shallowest folders get the watches.
    fn walk(
        &mut self,
        mut queue: VecDeque<AbsPath>,
        limit: usize,
        watches: &mut impl Watches,
    ) -> io::Result<Vec<Guarded>> {
        let mut found = BTreeMap::new();
        while let Some(path) = queue.pop_front() {
            found.extend(self.guarded(&path).map(|guarded| (path.clone(), guarded)));
            if self.watched.contains(&path) {
                continue;
            }
            let step = |inner: &AbsPath| inner.relative_to(&path).iter().next().map(|name| path.join(name));
            let mut next: BTreeSet<AbsPath> = beneath(&self.guard.required, &path).filter_map(step).collect();
            let is_required = !next.is_empty() || self.roots.contains_key(&path);
            if (is_required || self.is_searched(&path)) && self.watch(&path, is_required, limit, watches)? {
                let (dotenv_files, mut folders) = self.searched_entries(&path);
                // A launch does not pay for going through folders that it will not watch.
                if limit == WATCHED_AT_LAUNCH && queue.len() > 2 * limit && !folders.is_empty() {
                    self.deferred.push(path.clone());
                    folders.clear();
                }
                next.extend(dotenv_files.into_iter().chain(folders).map(|name| path.join(name)));
                queue.extend(next);
            }
            // A root is still there when the folder that it was in is not.
            let inner_roots = self.roots.keys().filter(|root| root.is_beneath(&path));
            queue.extend(inner_roots.filter(|root| !self.watched.contains(*root)).cloned());
        }
        Ok(found.into_values().collect())
    }

    /// Says whether there is a folder to look into.
    fn watch(
        &mut self,
        folder: &AbsPath,
        is_required: bool,
        limit: usize,
        watches: &mut impl Watches,
    ) -> io::Result<bool> {
        if !is_required && self.watched.len() >= limit {
            match limit {
                WATCHED_AT_LAUNCH => self.deferred.push(folder.clone()),
                MOST_WATCHED => drop(self.unwatched.get_or_insert(folder.clone())),
                _ => {}
            }
            return Ok(false);
        }
        let host = self.on_host(folder);
        let Err(error) = watches.add(folder, &host, self.roots.contains_key(folder)) else {
            return Ok(self.watched.insert(folder.clone()));
        };
        let cause = match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => return Ok(false),
            // What is in it can still be looked up by name.
            ErrorKind::PermissionDenied
                if !is_required || !airlock_base::resolve::is_owned_by_user(&host).unwrap_or(true) =>
            {
                return Ok(true);
            }
            _ if !is_required => {
                self.unwatched.get_or_insert(folder.clone());
                return Ok(false);
            }
            ErrorKind::StorageFull => NO_WATCH_LEFT.to_owned(),
            _ => format!("{}: {error}", self.host_name(folder)),
        };
        Err(io::Error::other(cause))
    }

    fn unwatch(&mut self, top: &AbsPath, watches: &mut impl Watches) {
        let folders: Vec<AbsPath> =
            beneath(&self.watched, top).chain(self.watched.get(top)).cloned().collect();
        for folder in folders {
            self.watched.remove(&folder);
            watches.remove(&folder);
        }
    }

    /// Whether new `.env` files in `folder` are hidden.
    fn is_searched(&self, folder: &AbsPath) -> bool {
        self.guard.dotenv.as_ref().is_some_and(|dotenv| dotenv.searches(folder)) && self.guard.shows(folder)
    }

    fn is_dotenv(&self, path: &AbsPath) -> bool {
        path.file_name().is_some_and(is_dotenv_name)
            && path.parent().is_some_and(|above| self.is_searched(&above))
    }

    /// The names of the `.env` files and of the folders in `folder`, if it is searched for those.
    fn searched_entries(&mut self, folder: &AbsPath) -> (Vec<OsString>, Vec<OsString>) {
        if !self.is_searched(folder) {
            return Default::default();
        }
        match Search::new(None, Instant::now()).list(&[self.on_host(folder)]).pop() {
            Some(Ok(listing)) => {
                let files = listing.notable.iter().map(|(name, _)| name).filter(|name| is_dotenv_name(name));
                let folders = listing.folders.iter().filter_map(|inner| inner.file_name());
                (files.cloned().collect(), folders.map(OsStr::to_owned).collect())
            }
            // The plain name is tried even where the folder cannot be listed.
            _ => (vec![".env".into()], Vec::new()),
        }
    }

    fn guarded(&mut self, path: &AbsPath) -> Option<Guarded> {
        if !self.guard.paths.contains_key(path) && !self.guard.settled.contains(path) && self.is_dotenv(path)
        {
            self.sort_new_dotenv(path);
        }
        let (protection, above) = (*self.guard.paths.get(path)?, path.parent()?);
        self.on_host(&above).join(path.file_name()?).symlink_metadata().ok()?;
        let (root, Root { index, .. }) = self.root_of(&above)?;
        Some(Guarded {
            path: path.clone(),
            host_name: self.host_name(path),
            is_new: self.guard.absent.contains(path),
            repair: Repair { root: *index, within: AbsPath::from_root(path.relative_to(root)), protection },
        })
    }

    /// An empty file is left for its next write to decide: git may be checking it out.
    fn sort_new_dotenv(&mut self, path: &AbsPath) {
        let host = self.on_host(path);
        let has_content = host.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let Some(dotenv) = self.guard.dotenv.clone().filter(|_| has_content) else { return };
        // A repository may have been cloned into the workspace.
        let within =
            path.self_and_ancestors().skip(1).take_while(|folder| folder.is_beneath(&dotenv.workspace));
        let stores =
            dotenv.git_objects.iter().cloned().chain(within.map(|folder| folder.join(".git/objects")));
        let git_objects = stores.map(|objects| self.on_host(&objects)).collect();
        if (DotEnv { git_objects, ..dotenv }).git_holds(&host) {
            self.guard.settled.insert(path.clone());
        } else {
            self.guard.absent.insert(path.clone());
            self.guard.required.insert(path.clone());
            self.guard.paths.insert(path.clone(), Protection::Hidden);
        }
    }

    fn root_of(&self, path: &AbsPath) -> Option<(&AbsPath, &Root)> {
        path.ancestor_keys().find_map(|folder| self.roots.get_key_value(folder))
    }

    /// A path that leads to `path` now. While its root is in place that is the path itself, whose listings are remembered.
    fn on_host(&mut self, path: &AbsPath) -> AbsPath {
        let Some(root) = self.root_of(path).map(|(root, _)| root.clone()) else { return path.clone() };
        if self.used.insert(root.clone()) {
            self.notice_move(&root);
        }
        let moved = self.roots.get(&root).filter(|root| root.has_moved);
        moved.map_or_else(|| path.clone(), |moved| moved.folder.link().join(path.relative_to(&root)))
    }

    /// Says whether `path`, a root, has only now been found to lead elsewhere.
    fn notice_move(&mut self, path: &AbsPath) -> bool {
        let moved = self.roots.get_mut(path).filter(|root| !root.has_moved && !root.folder.is_at(path));
        moved.map(|root| root.has_moved = true).is_some()
    }

    /// For messages.
    fn host_name(&self, path: &AbsPath) -> AbsPath {
        let moved = self.root_of(path).filter(|(_, root)| root.has_moved);
        let renamed = moved.and_then(|(old, root)| Some(root.folder.name()?.join(path.relative_to(old))));
        renamed.unwrap_or_else(|| path.clone())
    }
}

fn beneath<'a>(paths: &'a BTreeSet<AbsPath>, folder: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
    // `a-b` sorts between `a` and `a/b`, so the range starts at the slash.
    let start = (**folder).join("");
    let after = paths.range::<OsStr, _>((Bound::Excluded(start.as_os_str()), Bound::Unbounded));
    after.take_while(|path| path.is_beneath(folder))
}
