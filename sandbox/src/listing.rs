//! What a folder holds, as far as a launch cares, remembered for as long as the folder does not change.
//!
//! Each launch searches its workspace. With this it costs a `stat` for each folder, however many files those hold.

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

use crate::platform::this_process;

/// Besides those that start with a dot.
#[rustfmt::skip]
const NOTABLE: [&str; 11] = [
    "airlock.yaml", "egg.yaml", "mise.toml", "mise.local.toml", "lefthook.yml", "lefthook-local.yml", "opencode.json",
    "opencode.jsonc", "HEAD", "commondir", "objects",
];
/// Past this many names, all is forgotten.
const MOST_NAMES: usize = 100_000;

/// Fewer folders are not worth a thread.
const LEAST_SHARE: usize = 200;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(4));
static MEMORY: LazyLock<RwLock<Memory>> = LazyLock::new(RwLock::default);

#[derive(Default)]
struct Memory {
    listings: HashMap<AbsPath, Arc<Listing>>,
    names: usize,
}

/// A folder's identity, and the time of its last change, which no process can set.
#[derive(PartialEq, Eq)]
struct Stamp(u64, u64, (i64, i64));

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn of(found: &Stat) -> Self {
        Self(found.st_dev as u64, found.st_ino, (found.st_ctime, found.st_ctime_nsec as i64))
    }

    /// Whether a change from `now` on would get another time. Some file systems count whole seconds.
    fn is_settled(&self, now: (i64, i64)) -> bool {
        let Self(.., (seconds, nanoseconds)) = *self;
        (seconds.saturating_add(if nanoseconds == 0 { 2 } else { 0 }), nanoseconds) < now
    }
}

/// The entries of a folder.
pub struct Listing {
    stamp: Stamp,
    /// When it was last seen to be true.
    seen: Mutex<Instant>,
    /// The folders in it.
    pub folders: Vec<AbsPath>,
    /// Those of its entries, of any kind, that are [notable](Self::is_notable), and whether each is a folder.
    pub notable: Vec<(OsString, bool)>,
}

impl Listing {
    /// Whether a listing has entries of this name that are not folders.
    pub fn is_notable(name: &OsStr) -> bool {
        name.as_bytes().starts_with(b".") || NOTABLE.iter().any(|notable| name == *notable)
    }

    /// The stamp and the entries come from one descriptor, so no swap of a folder above can pair the wrong two.
    fn read(folder: &AbsPath, seen: Instant) -> io::Result<(Self, bool)> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let (now, opened) =
            (this_process::file_time(), File::from(rustix::fs::open(&**folder, flags, Mode::empty())?));
        let mut listing = Self {
            stamp: Stamp::of(&rustix::fs::fstat(&opened)?),
            seen: Mutex::new(seen),
            folders: Vec::new(),
            notable: Vec::new(),
        };
        let may_keep = listing.stamp.is_settled(now) && this_process::dates_every_change(&opened);
        let mut entries = Dir::new(opened)?;
        while let Some(entry) = entries.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => match rustix::fs::statat(entries.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                {
                    Err(rustix::io::Errno::NOENT) => continue,
                    found => FileType::from_raw_mode(found?.st_mode),
                },
                kind => kind,
            };
            listing.folders.extend(kind.is_dir().then(|| folder.join(name)));
            listing.notable.extend(Self::is_notable(name).then(|| (name.to_owned(), kind.is_dir())));
        }
        Ok((listing, may_keep))
    }

    fn names(&self) -> usize {
        1 + self.folders.len() + self.notable.len()
    }
}

/// One search through folders, most of which lie beneath one.
pub struct Search {
    /// A short path from here is looked up in half the time.
    top: Option<(AbsPath, OwnedFd)>,
    as_of: Instant,
    begun: Instant,
}

impl Search {
    /// It finds what each folder held at some moment after `as_of`.
    pub fn new(top: Option<&AbsPath>, as_of: Instant) -> Self {
        let (begun, flags) = (Instant::now(), OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC);
        // Whatever is wrong with it shows again when it is listed.
        let top =
            top.and_then(|top| Some((top.clone(), rustix::fs::open(&**top, flags, Mode::empty()).ok()?)));
        Self { top, as_of, begun }
    }

    /// The entries of each of the folders. Many are shared out among threads.
    pub fn list(&self, folders: &[AbsPath]) -> Vec<io::Result<Arc<Listing>>> {
        if folders.len() < 2 * LEAST_SHARE {
            return self.list_alone(folders);
        }
        let mut shares = folders.chunks(folders.len().div_ceil(*THREADS).max(LEAST_SHARE));
        let own = shares.next().unwrap_or_default();
        // Threads that share a descriptor contend for its count of users at each call.
        let list = |share| Self::new(self.top.as_ref().map(|(top, _)| top), self.as_of).list_alone(share);
        std::thread::scope(|scope| {
            let start = |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || list(share)));
            let (others, mut listings) = (Vec::from_iter(shares.map(start)), self.list_alone(own));
            for (share, thread) in others {
                listings
                    .extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| list(share)));
            }
            listings
        })
    }

    fn list_alone(&self, folders: &[AbsPath]) -> Vec<io::Result<Arc<Listing>>> {
        let known: Vec<_> = {
            let memory = MEMORY.read().unwrap_or_else(PoisonError::into_inner);
            folders.iter().map(|folder| memory.listings.get(folder).cloned()).collect()
        };
        folders.iter().zip(known).map(|(folder, known)| self.renew(folder, known)).collect()
    }

    fn renew(&self, folder: &AbsPath, known: Option<Arc<Listing>>) -> io::Result<Arc<Listing>> {
        if let Some(listing) = known
            && self.still_holds(folder, &listing)?
        {
            return Ok(listing);
        }
        let (listing, may_keep) = Listing::read(folder, self.begun)?;
        let listing = Arc::new(listing);
        MEMORY
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .replace(folder, may_keep.then(|| listing.clone()));
        Ok(listing)
    }

    fn still_holds(&self, folder: &AbsPath, listing: &Listing) -> io::Result<bool> {
        let mut seen = listing.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if *seen <= self.as_of {
            if self.stamp(folder)? != listing.stamp {
                return Ok(false);
            }
            *seen = self.begun;
        }
        Ok(true)
    }

    fn stamp(&self, folder: &AbsPath) -> io::Result<Stamp> {
        Ok(Stamp::of(&match self.top.as_ref().filter(|(top, _)| folder.is_beneath(top)) {
            Some((top, opened)) => rustix::fs::statat(opened, folder.relative_to(top), AtFlags::empty()),
            None => rustix::fs::stat(&**folder),
        }?))
    }
}

impl Memory {
    fn replace(&mut self, folder: &AbsPath, new: Option<Arc<Listing>>) {
        self.names -= self.listings.remove(folder).map_or(0, |old| old.names());
        if self.names > MOST_NAMES {
            *self = Self::default();
        }
        self.names += new.as_ref().map_or(0, |listing| listing.names());
        self.listings.extend(new.map(|new| (folder.clone(), new)));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn many_folders_come_back_in_their_order() {
        let dir = tempfile::tempdir().unwrap();
        let folders: Vec<_> =
            (0..1001).map(|number| AbsPath::from_root(dir.path()).join(number.to_string())).collect();
        folders[1..].iter().for_each(|folder| fs::create_dir_all(folder.join("inner")).unwrap());
        let listings = Search::new(None, Instant::now()).list(&folders);
        assert!(listings.len() == folders.len() && listings[0].is_err());
        for (folder, listing) in folders.iter().zip(listings).skip(1) {
            assert_eq!(listing.unwrap().folders, [folder.join("inner")]);
        }
    }

    #[test]
    fn every_change_is_seen_however_soon_it_follows_a_listing() {
        let dir = tempfile::tempdir().unwrap();
        let (top, names) = (AbsPath::from_root(dir.path()), [".a", ".b"]);
        let folder = top.join("above/folder");
        let held = || {
            Search::new(Some(&top), Instant::now())
                .list(std::slice::from_ref(&folder))
                .remove(0)
                .unwrap()
                .notable
                .clone()
        };
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(".a"), "").unwrap();
        for round in 0..200 {
            // Now and then it is old enough to be remembered.
            std::thread::sleep(std::time::Duration::from_millis(if round % 40 == 0 { 20 } else { 0 }));
            assert_eq!(held(), [(names[round % 2].into(), false)]);
            fs::rename(folder.join(names[round % 2]), folder.join(names[1 - round % 2])).unwrap();
        }
        fs::create_dir_all(top.join("other/folder/.c")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(held(), [(".a".into(), false)]);
        fs::rename(top.join("above"), top.join("old")).unwrap();
        fs::rename(top.join("other"), top.join("above")).unwrap();
        assert_eq!(held(), [(".c".into(), true)]);
    }
}
