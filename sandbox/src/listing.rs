//! What a folder holds, as far as a launch cares, remembered for as long as the folder does not change.
//!
//! Each launch searches its workspace. With this it costs a `stat` for each folder, however many files those hold.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use crate::AbsPath;
use crate::platform::this_process;

/// Besides those that start with a dot.
#[rustfmt::skip]
const NOTABLE: [&str; 11] = [
    "airlock.yaml", "egg.yaml", "mise.toml", "mise.local.toml", "lefthook.yml", "lefthook-local.yml", "opencode.json",
    "opencode.jsonc", "HEAD", "commondir", "objects",
];
/// Past this many names, all is forgotten.
const MOST_NAMES: usize = 100_000;

static MEMORY: LazyLock<Mutex<Memory>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Memory {
    /// With when each was last seen to be true.
    listings: HashMap<AbsPath, (Instant, Arc<Listing>)>,
    names: usize,
}

/// A folder's identity, and the time of its last change, which no process can set.
#[derive(PartialEq, Eq)]
struct Stamp(u64, u64, (i64, i64));

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self(found.dev(), found.ino(), (found.ctime(), found.ctime_nsec()))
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

    /// What `folder` held at some moment after `as_of`.
    pub fn of(folder: &AbsPath, as_of: Instant) -> io::Result<Arc<Self>> {
        let known = memory().listings.get(folder).cloned();
        if let Some((_, listing)) = known.as_ref().filter(|(seen, _)| *seen > as_of) {
            return Ok(listing.clone());
        }
        let now = Instant::now();
        if let Some((_, listing)) = known
            && Stamp::of(&folder.metadata()?) == listing.stamp
        {
            memory().listings.get_mut(folder).into_iter().for_each(|known| *known = (now, listing.clone()));
            return Ok(listing);
        }
        let (listing, may_keep) = Self::read(folder)?;
        let listing = Arc::new(listing);
        memory().replace(folder, may_keep.then(|| (now, listing.clone())));
        Ok(listing)
    }

    /// The stamp and the entries come from one descriptor, so no swap of a folder above can pair the wrong two.
    fn read(folder: &AbsPath) -> io::Result<(Self, bool)> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let (now, opened) =
            (this_process::file_time(), File::from(rustix::fs::open(&**folder, flags, Mode::empty())?));
        let mut listing =
            Self { stamp: Stamp::of(&opened.metadata()?), folders: Vec::new(), notable: Vec::new() };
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

impl Memory {
    fn replace(&mut self, folder: &AbsPath, new: Option<(Instant, Arc<Listing>)>) {
        self.names -= self.listings.remove(folder).map_or(0, |(_, old)| old.names());
        if self.names > MOST_NAMES {
            *self = Self::default();
        }
        self.names += new.as_ref().map_or(0, |(_, listing)| listing.names());
        self.listings.extend(new.map(|new| (folder.clone(), new)));
    }
}

fn memory() -> MutexGuard<'static, Memory> {
    MEMORY.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_change_is_seen_however_soon_it_follows_a_listing() {
        let dir = tempfile::tempdir().unwrap();
        let (top, names) = (AbsPath::at(dir.path()), [".a", ".b"]);
        let folder = top.join("above/folder");
        let held = || Listing::of(&folder, Instant::now()).unwrap().notable.clone();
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
