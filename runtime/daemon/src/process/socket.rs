//! The control socket, and the lock that makes its daemon the only one for a state directory.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context, StateDir};

use super::state_watch::{DaemonFiles, TrackedFile};
use crate::Error;

/// How long to wait for a daemon that is stopping to release the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

pub struct ControlSocket {
    pub listener: Arc<UnixListener>,
    pub files: Arc<DaemonFiles>,
    /// The kernel releases the lock however the daemon ends.
    _lock: File,
}

impl ControlSocket {
    pub fn bind(state: &StateDir) -> Result<Self, Error> {
        let mut lock = take_lock(state)?;
        lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id())).context("write daemon.lock")?;
        let path = state.socket();
        // This process holds the lock, so an existing socket was left by a daemon that died.
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.context(format_args!("remove the stale socket {path}"))?,
        }
        let listener = UnixListener::bind(&path).context(format_args!("listen on {path}"))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))
            .context(format_args!("close {path} to others"))?;
        let track = |path: AbsPath| TrackedFile::at(path.clone()).context(format_args!("inspect {path}"));
        let files = DaemonFiles {
            state_dir: track(state.path.clone())?,
            lock: track(state.path.join("daemon.lock"))?,
            socket: track(path.clone())?,
        };
        let socket = Self { listener: Arc::new(listener), files: Arc::new(files), _lock: lock };

        let mut path_file = state.open("control.socket-path")?;
        let line = [path.as_os_str().as_bytes(), b"\n"].concat();
        path_file
            .set_len(0)
            .and_then(|()| path_file.write_all(&line))
            .context("write control.socket-path")?;
        Ok(socket)
    }
}

fn take_lock(state: &StateDir) -> Result<File, Error> {
    let lock = state.open("daemon.lock")?;
    let start = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(LOCK_RETRY_INTERVAL)
            }
            Err(TryLockError::WouldBlock) => return Err(Error::AlreadyRunning(state.path.clone())),
            Err(TryLockError::Error(error)) => return Ok(Err(error).context("lock daemon.lock")?),
        }
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // If the state directory was deleted and recreated, the socket at this path belongs to another daemon.
        let socket = &self.files.socket;
        if socket.is_in_place()
            && let Err(error) = fs::remove_file(&socket.path)
        {
            print_notice(format_args!("cannot remove {}: {error}", socket.path));
        }
    }
}
