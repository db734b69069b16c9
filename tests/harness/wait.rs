//! Waiting for a condition. Every wait has a timeout, which only a failing test reaches.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// The timeout for one event, such as a line of output or a connection.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// The timeout for a command that is a whole test suite or a whole build.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls `condition` until it is true. `description` completes the sentence "timed out waiting until ...".
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns whether `fd` became readable before `deadline`.
pub(super) fn wait_readable(fd: impl AsFd, deadline: Instant) -> bool {
    loop {
        let remaining = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap();
        match poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&remaining)) {
            Err(Errno::INTR) => {}
            ready => return ready.unwrap() > 0,
        }
    }
}

/// Accepts one connection. Reads from the connection time out too.
#[track_caller]
pub fn accept_tcp(listener: &TcpListener) -> TcpStream {
    assert!(wait_readable(listener, Instant::now() + TIMEOUT), "timed out waiting for a connection");
    let (stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Accepts one connection. Reads from the connection time out too.
#[track_caller]
pub fn accept_unix(listener: &UnixListener) -> UnixStream {
    assert!(wait_readable(listener, Instant::now() + TIMEOUT), "timed out waiting for a connection");
    let (stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}
