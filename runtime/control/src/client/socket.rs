//! Connects to the control socket, and waits for a daemon that is starting, exiting or overloaded.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, Context, StateDir};
use rustix::process::Pid;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::Error;
use crate::spawn::read_lock_holder;
use crate::suspended_daemon::{CHECK_INTERVAL, ensure_not_suspended};

/// How long a daemon may take to accept a connection, to respond to `Hello`, or to exit.
pub const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a daemon may hold its lock without having a socket.
const MISSING_SOCKET_TIMEOUT: Duration = Duration::from_secs(3);

const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// Connects to the daemon's socket. Returns `None` if no daemon is running.
pub fn connect(state: &StateDir) -> Result<Option<UnixStream>, Error> {
    state.check()?;
    let path = state.socket();
    let start = Instant::now();
    loop {
        let is_backlog_full = match connect_once(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => false,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => true,
            result => return Ok(Some(result.context(format_args!("connect to {path}"))?)),
        };
        // A daemon that holds the lock but has no socket is starting or exiting, unless the socket was deleted.
        let Some(lock_holder) = read_lock_holder(state)? else { return Ok(None) };
        // The lock file is briefly empty while a daemon starts.
        let pid = lock_holder.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        if let Some(pid) = pid {
            ensure_not_suspended(pid)?;
        }
        if is_backlog_full && let Some(pid) = pid {
            if start.elapsed() > DAEMON_TIMEOUT {
                return Err(Error::DaemonUnresponsive(pid.as_raw_pid()));
            }
        } else if start.elapsed() > MISSING_SOCKET_TIMEOUT {
            return Err(Error::SocketGone { path, pid: lock_holder });
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// Makes one attempt to connect. The write timeout also limits `connect`, which would otherwise block forever on a
/// daemon that accepts no connections.
pub fn connect_once(path: &AbsPath) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(CHECK_INTERVAL))?;
    socket.set_read_timeout(Some(CHECK_INTERVAL))?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(OwnedFd::from(socket).into())
}
