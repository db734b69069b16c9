//! Lists the entries of a folder that matter to a launch, and caches the listing until the folder changes.
//!
//! Every launch searches its workspace. With the cache, a search costs one `stat` for each folder, however many files
//! the folders contain.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};
use std::time::Instant;

use airlock_base::AbsPath;
use foldhash::HashMap;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};

use crate::held_names::starts_held_path;
use crate::secret_names::may_have_kind;
use crate::sys::os::this_process;

/// The cache is emptied when it holds more names than this.
const MAX_CACHED_NAMES: usize = 100_000;
/// Fewer folders than this are not worth a thread.
const MIN_FOLDERS_PER_THREAD: usize = 200;
const OPEN_FOLDER_FLAGS: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(4));
static CACHE: LazyLock<RwLock<ListingCache>> = LazyLock::new(RwLock::default);

#[derive(Default)]
struct ListingCache {
    listings: HashMap<AbsPath, Arc<Listing>>,
    name_count: usize,
}

impl ListingCache {
    /// Removes the listing of `folder`, and stores `new_listing` in its place if there is one.
    fn replace(&mut self, folder: &AbsPath, new_listing: Option<Arc<Listing>>) {
        if let Some(old_listing) = self.listings.remove(folder) {
            self.name_count -= old_listing.name_count();
        }
        if self.name_count > MAX_CACHED_NAMES {
            *self = Self::default();
        }
        if let Some(listing) = new_listing {
            self.name_count += listing.name_count();
            self.listings.insert(folder.clone(), listing);
        }
    }
}

/// Identifies one state of one folder. The `ctime` is used because no process can set it.
#[derive(PartialEq, Eq)]
struct FolderVersion {
    device: u64,
    inode: u64,
    /// Seconds and nanoseconds.
    ctime: (i64, i64),
}

impl FolderVersion {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn from_stat(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev as u64,
            inode: stat.st_ino,
            ctime: (stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }

    /// Whether any change made at `now` or later is certain to give the folder a different `ctime`.
    fn is_older_than(&self, now: (i64, i64)) -> bool {
        let (seconds, nanoseconds) = self.ctime;
        // Some file systems store only whole seconds.
        let margin = if nanoseconds == 0 { 2 } else { 0 };
        (seconds.saturating_add(margin), nanoseconds) < now
    }
}

/// Whether `folder` holds downloaded or generated code. Such folders are large, and have none of the user's secrets.
pub fn is_dependency_folder(folder: &AbsPath) -> bool {
    ["node_modules", "site-packages", "__pycache__"].iter().any(|name| folder.is_named(name))
}

/// An entry whose name is [notable](Listing::is_notable).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NotableEntry {
    /// The file name.
    pub name: OsString,
    /// Whether the entry is a folder. A symlink to a folder is not.
    pub is_folder: bool,
}

/// The entries of a folder that matter to a launch.
pub struct Listing {
    version: FolderVersion,
    /// When the listing was last confirmed to match the folder.
    validated_at: Mutex<Instant>,
    /// All subfolders.
    pub folders: Vec<AbsPath>,
    /// The entries, of any file type, that have a notable name.
    pub notable: Vec<NotableEntry>,
}

impl Listing {
    /// Whether [`notable`](Self::notable) includes entries with this name.
    pub fn is_notable(name: &OsStr) -> bool {
        name.as_bytes().starts_with(b".") || starts_held_path(name) || may_have_kind(name)
    }

    /// Returns the listing, and whether it may be cached.
    ///
    /// The version and the entries are read through one descriptor. Replacing an ancestor therefore cannot pair the
    /// version of one folder with the entries of another.
    fn read(folder: &AbsPath, validated_at: Instant) -> io::Result<(Self, bool)> {
        let now = this_process::file_time();
        let handle = File::from(rustix::fs::open(&**folder, OPEN_FOLDER_FLAGS, Mode::empty())?);
        let mut listing = Self {
            version: FolderVersion::from_stat(&rustix::fs::fstat(&handle)?),
            validated_at: Mutex::new(validated_at),
            folders: Vec::new(),
            notable: Vec::new(),
        };
        let is_cacheable = listing.version.is_older_than(now) && this_process::has_reliable_ctime(&handle);
        let mut entries = Dir::new(handle)?;
        while let Some(entry) = entries.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let mut file_type = entry.file_type();
            if file_type == FileType::Unknown {
                match rustix::fs::statat(entries.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(stat) => file_type = FileType::from_raw_mode(stat.st_mode),
                    Err(rustix::io::Errno::NOENT) => continue,
                    Err(error) => return Err(error.into()),
                }
            }
            if file_type.is_dir() {
                listing.folders.push(folder.join(name));
            }
            if Self::is_notable(name) {
                listing.notable.push(NotableEntry { name: name.to_owned(), is_folder: file_type.is_dir() });
            }
        }
        Ok((listing, is_cacheable))
    }

    fn name_count(&self) -> usize {
        1 + self.folders.len() + self.notable.len()
    }
}

/// Lists the folders of one search, through the cache.
pub struct FolderLister {
    /// The folder that most of the listed folders are beneath. A lookup relative to its descriptor takes half the time
    /// of an absolute lookup.
    base: Option<(AbsPath, OwnedFd)>,
    fresh_since: Instant,
    created_at: Instant,
}

impl FolderLister {
    /// Every listing will show its folder as it was at some moment after `fresh_since`. If most of the folders are
    /// beneath one folder, pass that folder as `base`, for speed.
    pub fn new(base: Option<&AbsPath>, fresh_since: Instant) -> Self {
        let created_at = Instant::now();
        // If the base cannot be opened, the same error is reported when the base is listed.
        let base = base.and_then(|path| {
            let handle = rustix::fs::open(&**path, OPEN_FOLDER_FLAGS, Mode::empty()).ok()?;
            Some((path.clone(), handle))
        });
        Self { base, fresh_since, created_at }
    }

    /// Lists each of `folders`, and returns the listings in the same order. A long list is split among threads.
    pub fn list(&self, folders: &[AbsPath]) -> Vec<io::Result<Arc<Listing>>> {
        if folders.len() < 2 * MIN_FOLDERS_PER_THREAD {
            return self.list_sequentially(folders);
        }
        let mut chunks = folders.chunks(folders.len().div_ceil(*MAX_THREADS).max(MIN_FOLDERS_PER_THREAD));
        let first_chunk = chunks.next().unwrap_or_default();
        // Each thread opens the base again. Threads that share a descriptor contend for its reference count.
        let base = self.base.as_ref().map(|(path, _)| path);
        let list_chunk = |chunk| Self::new(base, self.fresh_since).list_sequentially(chunk);
        std::thread::scope(|scope| {
            let mut workers = Vec::new();
            for chunk in chunks {
                let thread = std::thread::Builder::new().spawn_scoped(scope, move || list_chunk(chunk));
                workers.push((chunk, thread));
            }
            let mut listings = self.list_sequentially(first_chunk);
            for (chunk, thread) in workers {
                // If a thread did not start or did not finish, this thread lists the chunk.
                let from_thread = thread.ok().and_then(|thread| thread.join().ok());
                listings.extend(from_thread.unwrap_or_else(|| list_chunk(chunk)));
            }
            listings
        })
    }

    fn list_sequentially(&self, folders: &[AbsPath]) -> Vec<io::Result<Arc<Listing>>> {
        let cached: Vec<_> = {
            let cache = CACHE.read().unwrap_or_else(PoisonError::into_inner);
            folders.iter().map(|folder| cache.listings.get(folder).cloned()).collect()
        };
        folders.iter().zip(cached).map(|(folder, cached)| self.refresh(folder, cached)).collect()
    }

    fn refresh(&self, folder: &AbsPath, cached: Option<Arc<Listing>>) -> io::Result<Arc<Listing>> {
        if let Some(listing) = cached
            && self.validate(folder, &listing)?
        {
            return Ok(listing);
        }
        let (listing, is_cacheable) = Listing::read(folder, self.created_at)?;
        let listing = Arc::new(listing);
        let mut cache = CACHE.write().unwrap_or_else(PoisonError::into_inner);
        cache.replace(folder, is_cacheable.then(|| listing.clone()));
        Ok(listing)
    }

    /// Returns whether the cached `listing` still matches `folder`.
    fn validate(&self, folder: &AbsPath, listing: &Listing) -> io::Result<bool> {
        let mut validated_at = listing.validated_at.lock().unwrap_or_else(PoisonError::into_inner);
        if *validated_at <= self.fresh_since {
            if self.current_version(folder)? != listing.version {
                return Ok(false);
            }
            *validated_at = self.created_at;
        }
        Ok(true)
    }

    fn current_version(&self, folder: &AbsPath) -> io::Result<FolderVersion> {
        let stat = match &self.base {
            Some((base, handle)) if folder.is_beneath(base) => {
                rustix::fs::statat(handle, folder.relative_to(base), AtFlags::empty())?
            }
            _ => rustix::fs::stat(&**folder)?,
        };
        Ok(FolderVersion::from_stat(&stat))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Waits until the `ctime` of `folder` is old enough for a listing to be cached.
    fn wait_until_cacheable(folder: &AbsPath) {
        let version = FolderVersion::from_stat(&rustix::fs::stat(&**folder).unwrap());
        while !version.is_older_than(this_process::file_time()) {
            std::thread::yield_now();
        }
    }

    #[test]
    fn parallel_listings_keep_the_order_of_the_folders() {
        let dir = tempfile::tempdir().unwrap();
        let base = AbsPath::from_root(dir.path());
        let folders: Vec<_> = (0..1001).map(|number| base.join(number.to_string())).collect();
        for folder in &folders[1..] {
            fs::create_dir_all(folder.join("inner")).unwrap();
        }
        let listings = FolderLister::new(None, Instant::now()).list(&folders);
        assert_eq!(listings.len(), folders.len());
        assert!(listings[0].is_err());
        for (folder, listing) in folders.iter().zip(listings).skip(1) {
            assert_eq!(listing.unwrap().folders, [folder.join("inner")]);
        }
    }

    #[test]
    fn a_change_right_after_a_listing_invalidates_the_cache() {
        let dir = tempfile::tempdir().unwrap();
        let base = AbsPath::from_root(dir.path());
        let folder = base.join("parent/folder");
        let list = || {
            let mut listings =
                FolderLister::new(Some(&base), Instant::now()).list(std::slice::from_ref(&folder));
            listings.remove(0).unwrap().notable.clone()
        };
        let file = |name: &str| NotableEntry { name: name.into(), is_folder: false };
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(".a"), "").unwrap();
        let (mut current_name, mut next_name) = (".a", ".b");
        for round in 0..200 {
            if round % 40 == 0 {
                wait_until_cacheable(&folder);
            }
            assert_eq!(list(), [file(current_name)]);
            fs::rename(folder.join(current_name), folder.join(next_name)).unwrap();
            std::mem::swap(&mut current_name, &mut next_name);
        }

        // Replacing the parent also invalidates the listing.
        fs::create_dir_all(base.join("other/folder/.c")).unwrap();
        wait_until_cacheable(&folder);
        assert_eq!(list(), [file(".a")]);
        fs::rename(base.join("parent"), base.join("old")).unwrap();
        fs::rename(base.join("other"), base.join("parent")).unwrap();
        assert_eq!(list(), [NotableEntry { name: ".c".into(), is_folder: true }]);
    }
}
