//! Detects that the state directory was removed or moved. No client can then reach the daemon, so the daemon stops.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::unblock;
use airlock_base::AbsPath;

/// How often the files are checked when inotify cannot report a change.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A path, and the file that was at that path when the daemon started.
pub struct TrackedFile {
    pub path: AbsPath,
    /// The device and the inode.
    id: (u64, u64),
}

impl TrackedFile {
    pub fn at(path: AbsPath) -> io::Result<Self> {
        fs::metadata(&path).map(|metadata| Self { path, id: file_id(&metadata) })
    }

    /// Whether the same file is still at the path. After a temporary error, as on a failing disk, it is assumed to be.
    pub fn is_in_place(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(metadata) => file_id(&metadata) == self.id,
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

fn file_id(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The files by which clients find a daemon.
pub struct DaemonFiles {
    pub state_dir: TrackedFile,
    pub lock: TrackedFile,
    pub socket: TrackedFile,
}

impl DaemonFiles {
    /// Whether clients can still find this daemon. The socket lets a client connect, and the lock file lets it report
    /// the daemon's pid.
    pub fn owns_state_dir(&self) -> bool {
        self.lock.is_in_place() || (self.state_dir.is_in_place() && self.socket.is_in_place())
    }

    /// Completes once [`Self::owns_state_dir`] is false.
    pub async fn state_dir_lost(self: &Arc<Self>) {
        if let Err(error) = self.wait_until_lock_moves().await {
            tracing::error!("cannot watch the state directory, so it is polled: {error}");
        }
        loop {
            // The delay also lets an `rm -r` finish. That command would fail if ending the sessions created a file.
            tokio::time::sleep(POLL_INTERVAL).await;
            let files = self.clone();
            if !unblock(move || files.owns_state_dir()).await {
                return;
            }
        }
    }

    /// Waits without using the CPU until the lock file is no longer at its path.
    #[cfg(target_os = "linux")]
    async fn wait_until_lock_moves(self: &Arc<Self>) -> io::Result<()> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        use rustix::io::Errno;
        use tokio::io::Interest;

        // This is a separate inotify instance, because the instance that the sandboxes use would report every file that
        // is saved in the parent folders.
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let events = Arc::new(airlock_actors::register_fd(events, Interest::READABLE)?);
        loop {
            let files = self.clone();
            let instance = events.clone();
            let watch_and_check = move || {
                for path in files.lock.path.self_and_ancestors() {
                    // Removing a file that is open changes only its link count.
                    let unlinked =
                        if path == files.lock.path { WatchFlags::ATTRIB } else { WatchFlags::empty() };
                    match inotify::add_watch(&*instance, &*path, WatchFlags::MOVE_SELF | unlinked) {
                        // The check below detects a missing path, and an unreadable folder belongs to another user.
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
    async fn wait_until_lock_moves(self: &Arc<Self>) -> io::Result<()> {
        Ok(())
    }
}
