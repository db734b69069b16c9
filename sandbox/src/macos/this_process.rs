//! Small things that a process asks of macOS, each of which has a twin for Linux.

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

pub(crate) const RESOURCES: [Resource; 8] = {
    use Resource::*;
    [Cpu, Fsize, Data, Stack, Core, Nproc, Nofile, Memlock]
};

/// For a folder that is opened only to name what is in it.
pub const ONLY_TO_NAME: OFlags = OFlags::RDONLY;

/// What to execute for this program.
pub fn program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

/// Here `ps` goes by the program's name alone.
pub fn set_name(_: &CStr) -> io::Result<()> {
    Ok(())
}

/// No tracing by the user's other processes.
pub fn make_untraceable() -> io::Result<()> {
    crate::sys::deny_attach()
}

/// No process chooses its cores here.
pub(crate) fn cores() -> io::Result<Vec<usize>> {
    Ok(Vec::new())
}

pub(crate) fn run_on(_: impl Iterator<Item = usize>) -> io::Result<()> {
    Ok(())
}

pub(crate) fn threads_of_this_user() -> io::Result<u64> {
    Err(io::ErrorKind::Unsupported.into())
}

/// How long the machine has been suspended since it booted.
pub fn time_asleep() -> Duration {
    // Both clocks have been there since 10.12.
    let [awake, all] = [libc::CLOCK_UPTIME_RAW, libc::CLOCK_MONOTONIC_RAW]
        .map(|id| clock_gettime(ClockId::from_raw(id)).map_or(Duration::ZERO, Into::into));
    all.saturating_sub(awake)
}

/// Seconds and nanoseconds, by the clock that file times are taken from.
pub fn file_time() -> (i64, i64) {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    (now.tv_sec, now.tv_nsec)
}

/// The user and the process at the other end.
pub fn peer(socket: &UnixStream) -> io::Result<(u32, Pid)> {
    let process =
        Pid::from_raw(getsockopt(socket, sockopt::LocalPeerPid)?).ok_or(io::ErrorKind::NotConnected)?;
    Ok((getsockopt(socket, sockopt::LocalPeerCred)?.uid(), process))
}

/// Something that can be read once `process` has exited; `None` if it has.
pub fn watch(process: Pid) -> io::Result<Option<OwnedFd>> {
    let exit = KEvent::new(
        process.as_raw_pid() as usize,
        EventFilter::EVFILT_PROC,
        EvFlags::EV_ADD,
        FilterFlag::NOTE_EXIT,
        0,
        0,
    );
    let queue = Kqueue::new()?;
    match queue.kevent(&[exit], &mut [], None) {
        Err(nix::Error::ESRCH) => Ok(None),
        added => Ok(added.map(|_| Some(queue.into()))?),
    }
}

/// Whether a signal or a debugger has stopped `process`. One that cannot be inspected counts as running.
pub fn is_stopped(process: Pid) -> bool {
    crate::sys::status_of(process) == Some(libc::SSTOP)
}

/// Nothing in a sandbox can stop its keeper, so that needs no signal.
pub fn signal(_: &OwnedFd, _: Signal) -> io::Result<()> {
    Ok(())
}

/// The path by which `file` is known now.
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::getpath(file)?.into_bytes()).into())
}

/// Refuses any symlink on the way. It takes macOS 11.
pub fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32), mode)?)
}

pub(crate) fn open_far_side(pty: &OwnedFd) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        rustix::pty::ptsname(pty, Vec::new())?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

/// The kernel grows a pipe by itself.
pub fn resize_pipe(_: impl AsFd, _: usize) -> io::Result<()> {
    Ok(())
}

pub(crate) fn dates_every_change(_: impl AsFd) -> bool {
    false
}
