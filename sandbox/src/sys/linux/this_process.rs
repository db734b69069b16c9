//! Small operations of the calling process, for Linux. The macOS module has the same items.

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

pub(crate) use super::process_table::count_user_threads;

/// The resource limits that a command inherits from its launcher.
pub(crate) const RESOURCES: [Resource; 16] = {
    use Resource::*;
    [
        Cpu, Fsize, Data, Stack, Core, Rss, Nproc, Nofile, Memlock, As, Locks, Sigpending, Msgqueue, Nice,
        Rtprio, Rttime,
    ]
};

/// The open flag for a folder that is used only to look up the entries in it.
pub const LOOKUP_ONLY: OFlags = OFlags::PATH;

/// A path that executes the running program. The installed path would not do, because an upgrade may have put another
/// version there.
pub fn program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Sets the name that `ps` shows for the calling thread.
pub fn set_name(name: &CStr) -> io::Result<()> {
    Ok(rustix::thread::set_name(name)?)
}

/// Disables core dumps, and prevents the user's other processes from tracing this process.
pub fn make_untraceable() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The cores on which this process may run.
pub(crate) fn cpu_affinity() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect())
}

/// Lets this process run on `cores`, which must be in ascending order.
pub(crate) fn set_cpu_affinity(cores: impl Iterator<Item = usize>) -> io::Result<()> {
    let mut allowed = CpuSet::new();
    for core in cores.take_while(|core| *core < CpuSet::MAX_CPU) {
        allowed.set(core);
    }
    Ok(sched_setaffinity(None, &allowed)?)
}

/// How long the machine has been suspended since it booted.
pub fn time_asleep() -> Duration {
    let read_clock = |clock| {
        let now = clock_gettime(clock);
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    };
    let awake = read_clock(ClockId::Monotonic);
    read_clock(ClockId::Boottime).saturating_sub(awake)
}

/// The current time, in seconds and nanoseconds, on the clock that the kernel uses for file timestamps.
pub fn file_time() -> (i64, i64) {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec)
}

/// Whether every change to `folder` updates its `ctime` immediately. Network and FUSE file systems do not promise that.
pub(crate) fn has_reliable_ctime(folder: impl AsFd) -> bool {
    // The magic numbers of ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS and ZFS.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1];
    rustix::fs::fstatfs(folder).is_ok_and(|stat| LOCAL_FILE_SYSTEMS.contains(&(stat.f_type as u32)))
}

/// The user id and the process id at the other end of `socket`.
pub fn peer(socket: &UnixStream) -> io::Result<(u32, Pid)> {
    let credentials = rustix::net::sockopt::socket_peercred(socket)?;
    Ok((credentials.uid.as_raw(), credentials.pid))
}

/// A descriptor that becomes readable when `process` exits, or `None` if the process has already exited.
pub fn watch_exit(process: Pid) -> io::Result<Option<OwnedFd>> {
    match rustix::process::pidfd_open(process, PidfdFlags::empty()) {
        Ok(pidfd) => Ok(Some(pidfd)),
        Err(Errno::SRCH) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Whether a signal or a debugger has stopped `process`. A process that cannot be inspected counts as running.
pub fn is_stopped(process: Pid) -> bool {
    let stat = std::fs::read(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    // The state follows the process name, which is in parentheses and can contain any character.
    matches!(stat.rsplit(|byte| *byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}

/// Signals a sandbox's first process through the pidfd that the helper returned. Succeeds if the process has exited.
pub fn signal(pidfd: &OwnedFd, signal: Signal) -> io::Result<()> {
    match rustix::process::pidfd_send_signal(pidfd, signal) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The current path of the open `file`. The lookup does not access the file's own file system.
pub(crate) fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()))
}

/// Opens `path`, and fails if any component is a symlink.
pub fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS)?)
}

/// Opens the slave side of the pty whose master side is `master`.
pub(crate) fn open_pty_slave(master: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    Ok(rustix::pty::ioctl_tiocgptpeer(master, flags)?)
}

/// Creates an empty file that has no name.
pub fn anonymous_file() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("airlock", rustix::fs::MemfdFlags::CLOEXEC)?)
}

/// Sets the capacity of `pipe`, in bytes.
pub fn resize_pipe(pipe: impl AsFd, size: usize) -> io::Result<()> {
    rustix::pipe::fcntl_setpipe_size(pipe, size)?;
    Ok(())
}
