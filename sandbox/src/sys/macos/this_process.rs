//! Small operations of the calling process, for macOS. The Linux module has the same items.

use std::ffi::{CStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::socket::{getsockopt, sockopt};
use nix::time::{ClockId, clock_gettime};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Resource, Signal};

use super::calls;

/// The resource limits that a command inherits from its launcher.
pub(crate) const RESOURCES: [Resource; 8] = {
    use Resource::*;
    [Cpu, Fsize, Data, Stack, Core, Nproc, Nofile, Memlock]
};

/// The open flag for a folder that is used only to look up the entries in it.
pub const LOOKUP_ONLY: OFlags = OFlags::RDONLY;

/// A path that executes the running program.
pub fn program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// Does nothing: on macOS, `ps` always shows the name of the program.
pub fn set_name(_: &CStr) -> io::Result<()> {
    Ok(())
}

/// Prevents the user's other processes from tracing this process.
pub fn make_untraceable() -> io::Result<()> {
    calls::deny_attach()
}

/// Always empty: macOS has no CPU affinity.
pub(crate) fn cpu_affinity() -> io::Result<Vec<usize>> {
    Ok(Vec::new())
}

/// Does nothing: macOS has no CPU affinity.
pub(crate) fn set_cpu_affinity(_: impl Iterator<Item = usize>) -> io::Result<()> {
    Ok(())
}

/// Always fails. Airlock does not limit the number of processes on macOS, so nothing needs the count.
pub(crate) fn count_user_threads() -> io::Result<u64> {
    Err(io::ErrorKind::Unsupported.into())
}

/// How long the machine has been suspended since it booted.
pub fn time_asleep() -> Duration {
    // Both clocks exist since macOS 10.12.
    let read_clock = |id| clock_gettime(ClockId::from_raw(id)).map_or(Duration::ZERO, Duration::from);
    let awake = read_clock(libc::CLOCK_UPTIME_RAW);
    read_clock(libc::CLOCK_MONOTONIC_RAW).saturating_sub(awake)
}

/// The current time, in seconds and nanoseconds, on the clock that the kernel uses for file timestamps.
pub fn file_time() -> (i64, i64) {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    (now.tv_sec, now.tv_nsec)
}

/// Always `false`, so folder listings are never cached on macOS.
pub(crate) fn has_reliable_ctime(_: impl AsFd) -> bool {
    false
}

/// The user id and the process id at the other end of `socket`.
pub fn peer(socket: &UnixStream) -> io::Result<(u32, Pid)> {
    let process =
        Pid::from_raw(getsockopt(socket, sockopt::LocalPeerPid)?).ok_or(io::ErrorKind::NotConnected)?;
    Ok((getsockopt(socket, sockopt::LocalPeerCred)?.uid(), process))
}

/// A descriptor that becomes readable when `process` exits, or `None` if the process has already exited.
pub fn watch_exit(process: Pid) -> io::Result<Option<OwnedFd>> {
    let pid = process.as_raw_pid() as usize;
    let exit_event = KEvent::new(pid, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    let queue = Kqueue::new()?;
    match queue.kevent(&[exit_event], &mut [], None) {
        Ok(_) => Ok(Some(queue.into())),
        Err(nix::Error::ESRCH) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Whether a signal or a debugger has stopped `process`. A process that cannot be inspected counts as running.
pub fn is_stopped(process: Pid) -> bool {
    calls::process_state(process) == Some(libc::SSTOP)
}

/// Does nothing: no sandboxed process can stop its keeper on macOS, so the keeper never needs a signal.
pub fn signal(_: &OwnedFd, _: Signal) -> io::Result<()> {
    Ok(())
}

/// The current path of the open `file`.
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::getpath(file)?.into_bytes()).into())
}

/// Opens `path`, and fails if any component is a symlink. Requires macOS 11.
pub fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32), mode)?)
}

/// Opens the slave side of the pty whose master side is `master`.
pub(crate) fn open_pty_slave(master: &OwnedFd) -> io::Result<OwnedFd> {
    let path = rustix::pty::ptsname(master, Vec::new())?;
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Does nothing: the macOS kernel grows a pipe automatically.
pub fn resize_pipe(_: impl AsFd, _: usize) -> io::Result<()> {
    Ok(())
}

/// Creates an empty file that has no name.
pub fn anonymous_file() -> io::Result<OwnedFd> {
    tempfile::tempfile().map(OwnedFd::from)
}
