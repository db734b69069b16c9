//! The inotify watches of one search. Without inotify no folder can be watched, and every launch searches again.

use std::io;
use std::os::fd::OwnedFd;

use airlock_base::AbsPath;

/// One change that the kernel has reported.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "nothing watches folders here"))]
pub enum Event {
    /// Changes were lost.
    Overflow,
    /// The entry at this path was created, removed, replaced or unmounted.
    Replaced(AbsPath),
    /// The file at this path was closed after a write, or the entry's mode has changed.
    Modified(AbsPath),
    /// The file at this path was written, and is still open. More content may follow.
    BeingWritten(AbsPath),
}

/// What a watch is on.
#[derive(Clone, Copy)]
pub enum EntryType {
    Folder,
    File,
}

#[cfg(target_os = "linux")]
pub use self::linux::Watches;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeMap, BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::*;
    use crate::secrets::path_maps::keys_within;

    /// A search uses at most this fraction of the user's watches, because editors need them too.
    const SHARE_OF_WATCHES: usize = 3;
    const MAX_WATCHES: usize = 100_000;
    /// The size of the kernel's queue by default. A flood of changes must not keep a launch waiting.
    const MAX_EVENTS_AT_ONCE: usize = 16_384;
    const FOLDER_FLAGS: WatchFlags = WatchFlags::CREATE
        .union(WatchFlags::DELETE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::ONLYDIR)
        .union(WatchFlags::DONT_FOLLOW)
        .union(WatchFlags::EXCL_UNLINK);
    /// A folder's watch misses a write to a file that stays open, and a change through another hard link. `MASK_ADD`
    /// protects the watch of a folder that has just been moved to the file's path.
    const FILE_FLAGS: WatchFlags = WatchFlags::MODIFY
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::DONT_FOLLOW)
        .union(WatchFlags::MASK_ADD);

    pub struct Watches {
        inotify: OwnedFd,
        by_path: BTreeMap<AbsPath, (i32, EntryType)>,
        /// The kernel has one watch for all the hard links of a file, and for all the mounts of a folder.
        paths: HashMap<i32, BTreeSet<AbsPath>>,
        pub limit: usize,
    }

    impl Watches {
        pub fn new() -> io::Result<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|cause| {
                io::Error::other(format!(
                    "cannot start inotify: {cause}; raise fs.inotify.max_user_instances"
                ))
            })?;
            // If the setting is unreadable, the kernel still enforces it.
            let setting =
                std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
            let share = setting.trim().parse().map_or(MAX_WATCHES, |max: usize| max / SHARE_OF_WATCHES);
            Ok(Self {
                inotify,
                by_path: BTreeMap::new(),
                paths: HashMap::new(),
                limit: share.min(MAX_WATCHES),
            })
        }

        /// A descriptor that is readable while events wait.
        pub fn readiness(&self) -> io::Result<Option<OwnedFd>> {
            self.inotify.try_clone().map(Some)
        }

        /// Returns whether changes of the file, or in the folder, at `path` are reported from now on.
        pub fn add(&mut self, path: &AbsPath, entry_type: EntryType) -> bool {
            if self.by_path.len() >= self.limit {
                return false;
            }
            let Some(watch) = self.watch_at(path, entry_type) else { return false };
            if let Some((old, _)) = self.by_path.insert(path.clone(), (watch, entry_type))
                && old != watch
            {
                self.release(old, path);
            }
            self.paths.entry(watch).or_default().insert(path.clone());
            true
        }

        pub fn has_folder(&self, folder: &AbsPath) -> bool {
            matches!(self.by_path.get(folder), Some((_, EntryType::Folder)))
        }

        /// Whether `path` still leads to the entry that is watched. A mount changes that with no event.
        pub fn is_current(&self, path: &AbsPath) -> bool {
            let Some(&(watch, entry_type)) = self.by_path.get(path) else { return false };
            let current = self.watch_at(path, entry_type);
            if let Some(added) = current.filter(|current| !self.paths.contains_key(current)) {
                self.remove_watch(added);
            }
            current == Some(watch)
        }

        pub fn remove_tree(&mut self, top: &AbsPath) {
            for path in keys_within(&self.by_path, top) {
                if let Some((watch, _)) = self.by_path.remove(&path) {
                    self.release(watch, &path);
                }
            }
        }

        /// The kernel returns the same watch for the same entry.
        fn watch_at(&self, path: &AbsPath, entry_type: EntryType) -> Option<i32> {
            let flags = match entry_type {
                EntryType::Folder => FOLDER_FLAGS,
                EntryType::File => FILE_FLAGS,
            };
            inotify::add_watch(&self.inotify, &**path, flags).ok()
        }

        /// Removes `watch` if `path` was its last path.
        fn release(&mut self, watch: i32, path: &AbsPath) {
            let paths = self.paths.entry(watch).or_default();
            paths.remove(path);
            if paths.is_empty() {
                self.paths.remove(&watch);
                self.remove_watch(watch);
            }
        }

        fn remove_watch(&self, watch: i32) {
            // The kernel has already removed the watch if the entry was deleted.
            inotify::remove_watch(&self.inotify, watch).ok();
        }

        pub fn take_events(&mut self) -> io::Result<BTreeSet<Event>> {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut events = BTreeSet::new();
            for count in 1.. {
                let event = match reader.next() {
                    Err(Errno::AGAIN) => break,
                    result => result?,
                };
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    events.insert(Event::Overflow);
                }
                for watched in self.paths.get(&event.wd()).into_iter().flatten() {
                    let path = match event.file_name() {
                        Some(name) => watched.join(OsStr::from_bytes(name.to_bytes())),
                        // The watch above reports a folder's own changes, but not an unmount or a removed root.
                        None if self.has_folder(watched) && !event.events().contains(ReadFlags::IGNORED) => {
                            continue;
                        }
                        None => watched.clone(),
                    };
                    add_event(&mut events, path, event.events());
                }
                if count > MAX_EVENTS_AT_ONCE && reader.is_buffer_empty() {
                    events.insert(Event::Overflow);
                    break;
                }
            }
            Ok(events)
        }
    }

    /// Of a write and a close, only the later is kept.
    fn add_event(events: &mut BTreeSet<Event>, path: AbsPath, flags: ReadFlags) {
        let (closed, open) = (Event::Modified(path.clone()), Event::BeingWritten(path.clone()));
        if flags.contains(ReadFlags::MODIFY) {
            events.remove(&closed);
            events.insert(open);
        } else if flags.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB) {
            events.remove(&open);
            events.insert(closed);
        } else {
            events.insert(Event::Replaced(path));
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Watches;

#[cfg(not(target_os = "linux"))]
impl Watches {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn readiness(&self) -> io::Result<Option<OwnedFd>> {
        Ok(None)
    }

    pub fn add(&mut self, _: &AbsPath, _: EntryType) -> bool {
        false
    }

    pub fn has_folder(&self, _: &AbsPath) -> bool {
        false
    }

    pub fn is_current(&self, _: &AbsPath) -> bool {
        false
    }

    pub fn remove_tree(&mut self, _: &AbsPath) {}

    pub fn take_events(&mut self) -> io::Result<Vec<Event>> {
        Ok(Vec::new())
    }
}
