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
    /// The content or the mode of the entry at this path has changed.
    Modified(AbsPath),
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
    const FLAGS: WatchFlags = WatchFlags::CREATE
        .union(WatchFlags::DELETE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::ONLYDIR)
        .union(WatchFlags::DONT_FOLLOW)
        .union(WatchFlags::EXCL_UNLINK);

    pub struct Watches {
        inotify: OwnedFd,
        by_path: BTreeMap<AbsPath, i32>,
        paths: HashMap<i32, AbsPath>,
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

        /// Returns whether changes in `folder` are reported from now on.
        pub fn add(&mut self, folder: &AbsPath) -> bool {
            if self.by_path.len() >= self.limit {
                return false;
            }
            let Ok(watch) = inotify::add_watch(&self.inotify, &**folder, FLAGS) else { return false };
            // A folder that is mounted twice has one watch, whose events name the first path.
            let is_own = self.paths.entry(watch).or_insert_with(|| folder.clone()) == folder;
            if is_own {
                self.by_path.insert(folder.clone(), watch);
            }
            is_own
        }

        pub fn contains(&self, folder: &AbsPath) -> bool {
            self.by_path.contains_key(folder)
        }

        pub fn remove_tree(&mut self, top: &AbsPath) {
            for folder in keys_within(&self.by_path, top) {
                if let Some(watch) = self.by_path.remove(&folder) {
                    self.paths.remove(&watch);
                    // The kernel has already removed the watch if the folder was deleted.
                    inotify::remove_watch(&self.inotify, watch).ok();
                }
            }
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
                } else if event.events().contains(ReadFlags::IGNORED) {
                    // The kernel has ended the watch. No watched folder above reports an unmount or a removed root.
                    events.extend(self.paths.get(&event.wd()).cloned().map(Event::Replaced));
                } else if let Some((folder, name)) = self.paths.get(&event.wd()).zip(event.file_name()) {
                    let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                    let is_modified = event.events().intersects(ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB);
                    events.insert(if is_modified { Event::Modified(path) } else { Event::Replaced(path) });
                }
                if count > MAX_EVENTS_AT_ONCE && reader.is_buffer_empty() {
                    events.insert(Event::Overflow);
                    break;
                }
            }
            Ok(events)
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

    pub fn add(&mut self, _: &AbsPath) -> bool {
        false
    }

    pub fn contains(&self, _: &AbsPath) -> bool {
        false
    }

    pub fn remove_tree(&mut self, _: &AbsPath) {}

    pub fn take_events(&mut self) -> io::Result<Vec<Event>> {
        Ok(Vec::new())
    }
}
