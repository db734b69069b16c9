//! The actor that owns the daemon's inotify instance. One serves all sandboxes, because a user may have
//! only 128 and closing one takes milliseconds.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use airlock_sandbox::{AbsPath, Guard};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use crate::supervision::{Address, Fault, Role, Worker};

const WATCHED: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::ONLYDIR);

/// Completes at the first change that may matter, or when the watcher is lost. Either way the holder
/// arms a new one and looks for itself.
pub type Alarm = oneshot::Receiver<()>;

pub enum WatcherMessage {
    /// Watch for this client, in place of what it asked for before.
    Arm(u64, Arc<Guard>, oneshot::Sender<io::Result<Alarm>>),
    Forget(u64),
    /// Each change is a watch, and the name that changed, unless it was the folder itself.
    Changed(Vec<(i32, Option<OsString>)>, oneshot::Sender<()>),
}

struct Client {
    guard: Arc<Guard>,
    watches: Vec<i32>,
    /// Dropped to ring.
    alarm: Option<oneshot::Sender<()>>,
}

pub struct PathWatcher {
    inotify: Arc<AsyncFd<OwnedFd>>,
    clients: HashMap<u64, Client>,
    watches: HashMap<i32, Vec<(u64, AbsPath)>>,
}

impl PathWatcher {
    pub fn new() -> Result<Self, Fault> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(|error| format!("cannot start inotify: {error}; raise fs.inotify.max_user_instances"))?;
        let inotify = Arc::new(crate::channel::readable(inotify)?);
        Ok(Self { inotify, clients: HashMap::new(), watches: HashMap::new() })
    }

    fn arm(&mut self, id: u64, guard: Arc<Guard>) -> io::Result<Alarm> {
        let former = self.detach(id);
        let (ring, alarm) = oneshot::channel();
        let folders = guard.folders();
        let mut client = Client { guard, watches: Vec::new(), alarm: Some(ring) };
        let added = folders.iter().try_for_each(|folder| {
            match inotify::add_watch(&*self.inotify, &**folder, WATCHED) {
                Ok(watch) => {
                    self.watches.entry(watch).or_default().push((id, folder.clone()));
                    client.watches.push(watch);
                }
                Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(Errno::NOSPC) => {
                    return Err(io::Error::other("no watch is left; raise fs.inotify.max_user_watches"));
                }
                Err(error) => return Err(io::Error::other(format!("{folder}: {error}"))),
            }
            Ok(())
        });
        // A folder came or went while the watches were being added.
        if client.guard.folders() != folders {
            client.alarm = None;
        }
        self.clients.insert(id, client);
        self.remove_unused(&former);
        added.map(|()| alarm)
    }

    fn detach(&mut self, id: u64) -> Vec<i32> {
        let watches = self.clients.remove(&id).map(|client| client.watches).unwrap_or_default();
        for watch in &watches {
            self.watches.entry(*watch).and_modify(|users| users.retain(|(user, _)| *user != id));
        }
        watches
    }

    fn remove_unused(&mut self, watches: &[i32]) {
        for watch in watches {
            if self.watches.get(watch).is_some_and(Vec::is_empty) {
                self.watches.remove(watch);
                // The kernel has removed it already if the folder was deleted.
                inotify::remove_watch(&*self.inotify, *watch).ok();
            }
        }
    }

    fn ring(&mut self, watch: i32, name: Option<&OsStr>) {
        // The kernel's queue overflowed, so anything may have changed.
        if watch < 0 {
            self.clients.values_mut().for_each(|client| client.alarm = None);
        }
        for (id, folder) in self.watches.get(&watch).into_iter().flatten() {
            if let Some(client) = self.clients.get_mut(id).filter(|client| client.alarm.is_some())
                && name.is_none_or(|name| client.guard.cares_for(folder, name))
            {
                client.alarm = None;
            }
        }
    }
}

fn read_changes(inotify: &OwnedFd) -> io::Result<Vec<(i32, Option<OsString>)>> {
    let mut buffer = [MaybeUninit::uninit(); 8 << 10];
    let mut reader = inotify::Reader::new(inotify, &mut buffer);
    let mut changes = Vec::new();
    while changes.is_empty() || !reader.is_buffer_empty() {
        let event = reader.next()?;
        changes
            .push((event.wd(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned())));
    }
    Ok(changes)
}

impl Worker for PathWatcher {
    type Message = WatcherMessage;
    const ROLE: Role = Role::PathWatcher;

    async fn begin(&mut self, me: &Address<WatcherMessage>) -> Result<(), Fault> {
        let (inotify, watcher) = (self.inotify.clone(), me.clone());
        me.node().spawn(async move {
            loop {
                let changes = inotify.async_io(Interest::READABLE, read_changes).await?;
                if watcher.ask(|taken| WatcherMessage::Changed(changes, taken)).await.is_err() {
                    return Ok(());
                }
            }
        });
        Ok(())
    }

    async fn handle(&mut self, _: &Address<WatcherMessage>, message: WatcherMessage) -> Result<(), Fault> {
        match message {
            // A client that no longer waits has sent its `Forget` already.
            WatcherMessage::Arm(id, guard, reply) => drop(reply.send(self.arm(id, guard))),
            WatcherMessage::Forget(id) => {
                let former = self.detach(id);
                self.remove_unused(&former);
            }
            WatcherMessage::Changed(changes, taken) => {
                changes.iter().for_each(|(watch, name)| self.ring(*watch, name.as_deref()));
                taken.send(()).ok();
            }
        }
        Ok(())
    }
}
