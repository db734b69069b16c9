//! The Linux system calls that no safe library wraps.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use crate::sys::errno::check_errno;
use crate::sys::fork::SingleThread;

/// The kernel's Landlock ABI version, or 0 if Landlock is missing or disabled.
pub fn landlock_version() -> u32 {
    const GET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory, and requires a null pointer and a size of 0.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, GET_VERSION) };
    u32::try_from(version).unwrap_or(0)
}

/// Stops tracing the stopped `process`, which then gets `signal` unless that is 0. Fails unless this thread traces it.
pub fn release_tracee(process: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: this request reads and writes no memory.
    let result = unsafe { libc::ptrace(libc::PTRACE_DETACH, process.as_raw_pid(), 0usize, signal as usize) };
    check_errno(result).map(drop)
}

impl SingleThread {
    /// Forks into new namespaces. Returns the child's id and a pidfd in the parent, and `None` in the child.
    pub(crate) fn fork_into(&self, namespaces: UnshareFlags) -> io::Result<Option<(Pid, OwnedFd)>> {
        let flags = namespaces.bits() as usize | (libc::CLONE_PIDFD | libc::SIGCHLD) as usize;
        let mut pidfd: libc::c_int = -1;
        // SAFETY: without a new stack or shared memory, `clone` is a fork, and no other thread can hold a lock. On
        // x86-64 and AArch64 the kernel stores the pidfd through the third argument. (`clone3` would also work, but
        // container runtimes reject it.)
        let pid = check_errno(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut pidfd, 0usize, 0usize)
        })?;
        // SAFETY: in the parent, the kernel has just stored a new descriptor that nothing else owns.
        Ok(Pid::from_raw(pid as i32).map(|pid| (pid, unsafe { OwnedFd::from_raw_fd(pidfd) })))
    }

    /// Moves this process into new namespaces.
    pub(crate) fn unshare(&self, namespaces: UnshareFlags) -> io::Result<()> {
        // SAFETY: `unshare` is unsound only if threads end up with different descriptor tables.
        Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
    }
}

/// Gives the calling thread a working directory and a umask of its own.
pub fn unshare_working_directory() -> io::Result<()> {
    // SAFETY: `unshare` is unsound only if threads end up with different descriptor tables.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?)
}

/// Whether any process has the file of the read-only descriptor `file` open or mapped for writing.
///
/// The kernel grants a read lease only if none has. This fails if the file has another owner, or if its file system has
/// no leases. An `open` for writing waits while the lease exists, or fails if it must not block.
pub fn has_writers(file: BorrowedFd<'_>) -> io::Result<bool> {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take an integer, and access no memory.
    let control =
        |command, value: libc::c_int| check_errno(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // Such an `open` also sends a signal. Unlike the default one, this signal is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        result => result.and_then(|_| control(libc::F_SETLEASE, libc::F_UNLCK)).map(|_| false),
    }
}

/// Sets `attributes` on a mount and on all mounts beneath it. Also makes those mounts private, so that the host's
/// mount events do not propagate to them.
pub fn restrict_mounts(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> io::Result<()> {
    change_mounts(mount, attributes, MountAttrFlags::empty())
}

/// Like [`restrict_mounts`], and also clears the attributes `cleared`.
pub(super) fn change_mounts(
    mount: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    cleared: MountAttrFlags,
) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: cleared.bits().into(),
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    set_mount_attributes(mount, change)
}

/// Makes the detached `mount` show the owners of its files as the id maps of `user_namespace` translate them.
pub fn map_mount_owners(mount: BorrowedFd<'_>, user_namespace: BorrowedFd<'_>) -> io::Result<()> {
    let userns_fd = user_namespace.as_raw_fd() as u64;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd };
    set_mount_attributes(mount, change)
}

fn set_mount_attributes(mount: BorrowedFd<'_>, change: libc::mount_attr) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let fd = mount.as_raw_fd();
    let size = size_of_val(&change);
    // SAFETY: the path is a valid C string, and `change` is readable for `size` bytes.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const change, size) };
    check_errno(result).map(drop)
}

/// Brings up the loopback interface of the network namespace that `socket` belongs to.
pub fn bring_up_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    // SAFETY: this ioctl reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    check_errno(result).map(drop)
}

/// Opens the user namespace that owns `namespace`.
pub fn owning_user_namespace(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: this ioctl takes no argument.
    let fd = check_errno(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: the ioctl returned a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
