//! Notices that the state directory was removed or moved. No client could reach the daemon then, so it must stop.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::unblock;
use airlock_base::AbsPath;

/// How often the files are checked where no event would tell of a change.
const POLL_PAUSE: Duration = Duration::from_secs(1);

/// A path, and the file that it led to when the daemon started.
pub struct KnownFile {
    pub path: AbsPath,
    id: (u64, u64),
}

impl KnownFile {
    pub fn at(path: AbsPath) -> io::Result<Self> {
        fs::metadata(&path).map(|found| Self { path, id: id_of(&found) })
    }

    /// A path that cannot be looked up for now, as on a failing disk, is taken to be unchanged.
    pub fn is_in_place(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(found) => id_of(&found) == self.id,
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

fn id_of(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The files by which clients find a daemon.
pub struct DaemonFiles {
    pub state_dir: KnownFile,
    pub lock: KnownFile,
    pub socket: KnownFile,
}

impl DaemonFiles {
    /// With the socket a client can reach the daemon, and with the lock it can name the daemon's process.
    pub fn owns_state_dir(&self) -> bool {
        self.lock.is_in_place() || (self.state_dir.is_in_place() && self.socket.is_in_place())
    }

    /// Completes once that no longer holds.
    pub async fn lost(self: &Arc<Self>) {
        if let Err(error) = self.lock_moved().await {
            tracing::error!("cannot watch the state directory, so it is polled: {error}");
        }
        loop {
            // The pause also lets an `rm -r` finish, which fails if the sessions' ends add a file meanwhile.
            tokio::time::sleep(POLL_PAUSE).await;
            let files = self.clone();
            if !unblock(move || files.owns_state_dir()).await {
                return;
            }
        }
    }

    /// Waits without using the CPU until the lock file is no longer at its path.
    #[cfg(target_os = "linux")]
    async fn lock_moved(self: &Arc<Self>) -> io::Result<()> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        use rustix::io::Errno;
        use tokio::io::Interest;

        // The sandboxes' instance would report every file that is saved in the folders above.
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let events = Arc::new(airlock_actors::registered(events, Interest::READABLE)?);
        loop {
            let (files, instance) = (self.clone(), events.clone());
            let watch_and_check = move || {
                for (height, path) in files.lock.path.self_and_ancestors().enumerate() {
                    // Removing a file that is open changes only its count of links.
                    let unlinked = if height == 0 { WatchFlags::ATTRIB } else { WatchFlags::empty() };
                    match inotify::add_watch(&*instance, &*path, WatchFlags::MOVE_SELF | unlinked) {
                        // The check below finds what is gone, and a folder that cannot be read is another user's.
                        Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(files.lock.is_in_place())
            };
            if !unblock(watch_and_check).await? {
                return Ok(());
            }
            events
                .async_io(Interest::READABLE, |events| Ok(rustix::io::read(events, &mut [0; 4096])?))
                .await?;
        }
    }

    /// There is no inotify, so polling starts at once.
    #[cfg(not(target_os = "linux"))]
    async fn lock_moved(self: &Arc<Self>) -> io::Result<()> {
        Ok(())
    }
}
