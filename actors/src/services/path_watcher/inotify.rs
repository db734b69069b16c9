//! The actor that owns the inotify instance for sandboxes' paths. All sandboxes share one instance, because a user may
//! have only 128 and closing one takes milliseconds.
//!
//! The actor only distributes events, and looks up no path. Each sandbox adds its own watches from a blocking thread,
//! so a file system that hangs delays no other sandbox. The table of watches is behind a lock for that reason.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_sandbox::{FolderWatcher, may_have_kind};
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use crate::services::path_watcher::PathChanges;
use crate::supervision::{ActorError, Address, Role, Worker};

const WATCH_FLAGS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVED_FROM)
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ONLYDIR);

/// Requests a subscription that reports to `changes`. It covers folders, files with the names of secrets, and files
/// named in `file_names`. Without `file_names`, it covers every file.
pub struct Subscribe {
    pub changes: Arc<PathChanges>,
    pub file_names: Option<Arc<BTreeSet<OsString>>>,
    pub reply: oneshot::Sender<Subscription>,
}

/// Which events of a folder or a file a subscriber wants.
#[derive(Clone, PartialEq, Eq)]
enum Interest {
    /// Changes to a folder's entries, or writes to a file. The subscriber knows the folder or the file by this path.
    Changes(AbsPath),
    /// A rename of the folder itself.
    Rename,
}

struct Instance {
    inotify: AsyncFd<OwnedFd>,
    table: Mutex<Table>,
}

struct Subscriber {
    changes: Arc<PathChanges>,
    file_names: Option<Arc<BTreeSet<OsString>>>,
}

#[derive(Default)]
struct Table {
    subscribers: HashMap<u64, Subscriber>,
    last_subscriber_id: u64,
    /// The subscribers of each watch descriptor. The kernel has one watch for a folder, however many subscribers add
    /// it.
    interests: HashMap<i32, Vec<(u64, Interest)>>,
    /// How many watches have been removed.
    removals: u64,
}

/// One sandbox's watches.
pub struct Subscription {
    id: u64,
    instance: Arc<Instance>,
    watches: HashMap<AbsPath, i32>,
    rename_watches: BTreeSet<i32>,
}

impl Subscription {
    /// Watches `host` for this subscription, and returns the watch descriptor.
    fn acquire(&self, host: &AbsPath, flags: WatchFlags, interest: Interest) -> io::Result<i32> {
        let flags = flags | WatchFlags::MASK_ADD;
        let entry = (self.id, interest);
        loop {
            // Adding a watch can block, so the table is not locked meanwhile. The watch's last subscriber may remove
            // the watch before this entry is in the table, and the loop then adds the watch again.
            let removals = self.instance.table.lock().removals;
            let watch = inotify::add_watch(&self.instance.inotify, &**host, flags)?;
            let mut table = self.instance.table.lock();
            if table.removals == removals || table.interests.contains_key(&watch) {
                let interests = table.interests.entry(watch).or_default();
                if !interests.contains(&entry) {
                    interests.push(entry);
                }
                return Ok(watch);
            }
        }
    }

    fn add_for_changes(&mut self, path: &AbsPath, host: &AbsPath, flags: WatchFlags) -> io::Result<()> {
        let watch = self.acquire(host, flags, Interest::Changes(path.clone()))?;
        // A folder can have replaced a watched file, or the reverse.
        if let Some(earlier) = self.watches.insert(path.clone(), watch).filter(|earlier| *earlier != watch) {
            self.release(&Interest::Changes(path.clone()), earlier);
        }
        Ok(())
    }

    /// Removes this subscription's interest in `watch`, and the watch itself if no subscriber is left.
    fn release(&self, interest: &Interest, watch: i32) {
        let mut table = self.instance.table.lock();
        let Some(interests) = table.interests.get_mut(&watch) else { return };
        interests.retain(|(id, other)| (*id, other) != (self.id, interest));
        if interests.is_empty() {
            table.interests.remove(&watch);
            table.removals += 1;
            // The kernel has already removed the watch if the folder was deleted.
            inotify::remove_watch(&self.instance.inotify, watch).ok();
        }
    }
}

impl FolderWatcher for Subscription {
    fn add(&mut self, folder: &AbsPath, host: &AbsPath, follow: bool) -> io::Result<()> {
        let flags = if follow { WATCH_FLAGS } else { WATCH_FLAGS | WatchFlags::DONT_FOLLOW };
        self.add_for_changes(folder, host, flags)
    }

    fn add_file(&mut self, file: &AbsPath, host: &AbsPath) -> io::Result<()> {
        self.add_for_changes(file, host, WatchFlags::MODIFY | WatchFlags::DONT_FOLLOW)
    }

    fn remove(&mut self, path: &AbsPath) {
        if let Some(watch) = self.watches.remove(path) {
            self.release(&Interest::Changes(path.clone()), watch);
        }
    }

    fn add_for_rename(&mut self, host: &AbsPath) -> io::Result<()> {
        let watch = self.acquire(host, WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR, Interest::Rename)?;
        self.rename_watches.insert(watch);
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        for (folder, watch) in &self.watches {
            self.release(&Interest::Changes(folder.clone()), *watch);
        }
        for watch in &self.rename_watches {
            self.release(&Interest::Rename, *watch);
        }
        self.instance.table.lock().subscribers.remove(&self.id);
    }
}

impl Instance {
    /// Reads one buffer of events, and passes each event to the subscribers that watch its folder.
    fn dispatch(&self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let (event, table) = (reader.next()?, self.table.lock());
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                table.subscribers.values().for_each(|subscriber| subscriber.changes.add_all());
            }
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let is_for_everyone =
                event.events().contains(ReadFlags::ISDIR) || name.is_some_and(may_have_kind);
            for (id, interest) in table.interests.get(&event.wd()).into_iter().flatten() {
                let Some(Subscriber { changes, file_names }) = table.subscribers.get(id) else { continue };
                match (interest, name) {
                    (Interest::Changes(folder), Some(name))
                        if is_for_everyone
                            || file_names.as_ref().is_none_or(|names| names.contains(name)) =>
                    {
                        changes.add(folder.join(name));
                    }
                    (Interest::Changes(file), None) if event.events().contains(ReadFlags::MODIFY) => {
                        changes.add_write(file.clone());
                    }
                    (Interest::Rename, _) if event.events().contains(ReadFlags::MOVE_SELF) => {
                        changes.add_all()
                    }
                    _ => {}
                }
            }
            if reader.is_buffer_empty() {
                return Ok(());
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start inotify: {0}; raise fs.inotify.max_user_instances")]
struct InotifyError(rustix::io::Errno);

pub struct PathWatcher(Arc<Instance>);

impl PathWatcher {
    pub fn new() -> Result<Self, ActorError> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(InotifyError)?;
        Ok(Self(Arc::new(Instance {
            inotify: crate::async_io::channel::readable(inotify)?,
            table: Mutex::default(),
        })))
    }
}

impl Worker for PathWatcher {
    type Message = Subscribe;
    const ROLE: Role = Role::PathWatcher;

    async fn begin(&mut self, this: &Address<Subscribe>) -> Result<(), ActorError> {
        let instance = self.0.clone();
        this.node().spawn(async move {
            loop {
                instance.inotify.async_io(tokio::io::Interest::READABLE, |_| instance.dispatch()).await?;
                // A flood of events must not monopolize a worker thread.
                tokio::task::yield_now().await;
            }
        });
        Ok(())
    }

    async fn handle(&mut self, _: &Address<Subscribe>, request: Subscribe) -> Result<(), ActorError> {
        let id = {
            let mut table = self.0.table.lock();
            table.last_subscriber_id += 1;
            let id = table.last_subscriber_id;
            let subscriber = Subscriber { changes: request.changes, file_names: request.file_names };
            table.subscribers.insert(id, subscriber);
            id
        };
        // If the requester is gone, dropping the subscription cancels it.
        let subscription = Subscription {
            id,
            instance: self.0.clone(),
            watches: HashMap::new(),
            rename_watches: BTreeSet::new(),
        };
        request.reply.send(subscription).ok();
        Ok(())
    }
}

impl Drop for PathWatcher {
    fn drop(&mut self) {
        let table = self.0.table.lock();
        for subscriber in table.subscribers.values() {
            subscriber.changes.report_watcher_lost();
        }
    }
}
