//! Small things that a process asks of Linux, each of which has a twin for macOS.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Resource, Signal};
use rustix::pty::OpenptFlags;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

pub(crate) use super::descendants::threads_of_this_user;

pub(crate) const RESOURCES: [Resource; 16] = {
    use Resource::*;
    [
        Cpu, Fsize, Data, Stack, Core, Rss, Nproc, Nofile, Memlock, As, Locks, Sigpending, Msgqueue, Nice,
        Rtprio, Rttime,
    ]
};

/// For a folder that is opened only to name what is in it.
pub const ONLY_TO_NAME: OFlags = OFlags::PATH;

/// What to execute for this program. Not its path: an upgrade may have put another version there.
pub fn program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// For `ps`.
pub fn set_name(name: &CStr) -> io::Result<()> {
    Ok(rustix::thread::set_name(name)?)
}

/// No core dump, and no tracing by the user's other processes.
pub fn make_untraceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

pub(crate) fn cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect())
}

pub(crate) fn run_on(cores: impl Iterator<Item = usize>) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.take_while(|core| *core < CpuSet::MAX_CPU).for_each(|core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}

/// How long the machine has been suspended since it booted.
pub fn time_asleep() -> Duration {
    let [awake, all] = [ClockId::Monotonic, ClockId::Boottime]
        .map(clock_gettime)
        .map(|now| Duration::new(now.tv_sec as u64, now.tv_nsec as u32));
    all.saturating_sub(awake)
}

/// Seconds and nanoseconds, by the clock that file times are taken from.
pub fn file_time() -> (i64, i64) {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec)
}

/// Whether each change to `folder` shows in its `ctime` at once. With a network or FUSE behind it, that is not known.
pub(crate) fn dates_every_change(folder: impl AsFd) -> bool {
    // ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS and ZFS.
    const LOCAL: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1];
    rustix::fs::fstatfs(folder).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}

/// The user and the process at the other end.
pub fn peer(socket: &UnixStream) -> io::Result<(u32, Pid)> {
    Ok(rustix::net::sockopt::socket_peercred(socket).map(|peer| (peer.uid.as_raw(), peer.pid))?)
}

/// Something that can be read once `process` has exited; `None` if it has.
pub fn watch(process: Pid) -> io::Result<Option<OwnedFd>> {
    match rustix::process::pidfd_open(process, PidfdFlags::empty()) {
        Err(Errno::SRCH) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

/// Whether a signal or a debugger has stopped `process`. One that cannot be inspected counts as running.
pub fn is_stopped(process: Pid) -> bool {
    let status = std::fs::read(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    // The state follows the name, which is in parentheses and can hold any character.
    matches!(status.rsplit(|byte| *byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}

/// Signals a sandbox's first process, by what the helper gave for it.
pub fn signal(first: &OwnedFd, signal: Signal) -> io::Result<()> {
    match rustix::process::pidfd_send_signal(first, signal) {
        Err(Errno::SRCH) => Ok(()),
        sent => Ok(sent?),
    }
}

/// The path by which `file` is known now. Its file system is not asked.
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()))
}

/// Refuses any symlink on the way.
pub fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS)?)
}

pub(crate) fn open_far_side(pty: &OwnedFd) -> io::Result<OwnedFd> {
    Ok(rustix::pty::ioctl_tiocgptpeer(pty, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?)
}

/// Sets how much `pipe` holds.
pub fn resize_pipe(pipe: impl AsFd, size: usize) -> io::Result<()> {
    Ok(rustix::pipe::fcntl_setpipe_size(pipe, size).map(drop)?)
}
