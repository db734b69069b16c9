//! The calls that only Linux has.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub(super) use libc::execvpe as execute;
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::{Image, SingleThread, checked};

pub(super) fn has_threads() -> io::Result<bool> {
    Ok(std::fs::read_dir("/proc/self/task")?.count() > 1)
}

/// The kernel's Landlock version; 0 if Landlock is missing or switched off.
pub(crate) fn landlock_version() -> u32 {
    const GET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory; it requires a null pointer and size 0.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, GET_VERSION) };
    u32::try_from(version).unwrap_or(0)
}

impl SingleThread {
    /// Forks. The parent gets the child's id and a pidfd; the child gets `None`.
    pub(crate) fn fork_into(&self, namespaces: UnshareFlags) -> io::Result<Option<(Pid, OwnedFd)>> {
        let flags = namespaces.bits() as usize | (libc::CLONE_PIDFD | libc::SIGCHLD) as usize;
        let mut pidfd: libc::c_int = -1;
        // SAFETY: without a new stack or shared memory this is a fork, and no other thread can hold a
        // lock. The third argument is where x86-64 and AArch64 store the pidfd. (`clone3` would do too,
        // but container runtimes refuse it.)
        let pid = checked(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut pidfd, 0usize, 0usize)
        })?;
        // SAFETY: in the parent, the kernel has just stored a new descriptor that nothing else owns.
        Ok(Pid::from_raw(pid as i32).map(|pid| (pid, unsafe { OwnedFd::from_raw_fd(pidfd) })))
    }

    /// Moves this process into new namespaces.
    pub(crate) fn unshare(&self, namespaces: UnshareFlags) -> io::Result<()> {
        // SAFETY: unsharing is unsound only where threads end up with different descriptor tables.
        Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
    }

    /// Closes every descriptor above standard error. Call it before anything opens one.
    pub fn close_inherited(&self) -> io::Result<()> {
        // SAFETY: at the start of the program no value owns any of these descriptors.
        checked(unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) }).map(drop)
    }
}

/// Starts `image` as a child. That borrows this process's memory until it executes, which spares the copy of a `fork`.
pub(crate) fn spawn(image: &Image) -> io::Result<Pid> {
    extern "C" fn enter(run: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the closure below, whose owner is suspended until this process executes or exits.
        unsafe { (*run.cast::<&mut dyn FnMut()>())() };
        127
    }
    let (execute, mut failure) = (image.executor(), None);
    let mut run: &mut dyn FnMut() = &mut || failure = Some(execute());
    // For a script without `#!`, libc copies the list of arguments to the stack.
    let mut stack = Vec::<u128>::with_capacity(2048 + image.argv.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and runs only `execute`, while this thread waits. A sandbox's first
    // process has no signal handler that could run in it.
    let pid = checked(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut run).cast()) })?;
    failure.map_or_else(|| Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidData.into()), Err)
}

/// Sets attributes on a mount and on all beneath it, and cuts them off from the host's mount events.
pub(crate) fn restrict_mounts(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: the path is a valid C string, and `change` is readable for the size given.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const change, size)
    })
    .map(drop)
}

/// Brings up the loopback interface of the network namespace that `socket` belongs to.
pub(crate) fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }).map(drop)
}

/// The user namespace that owns `namespace`.
pub(crate) fn owner_of(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The end of a seccomp filter at which the calls that it holds up are answered.
pub(crate) struct Listener(pub OwnedFd);

impl Listener {
    /// Installs `program` in this thread.
    pub fn install(program: &[seccompiler::sock_filter]) -> io::Result<Self> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
        // SAFETY: the kernel only reads the instructions, which are laid out as its own, and returns a new descriptor.
        let install = |flags: libc::c_ulong| unsafe {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            checked(libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            ))
            .map(|fd| Self(OwnedFd::from_raw_fd(fd as i32)))
        };
        // Since Linux 5.19: a signal then does not make the caller repeat what is being done for it.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// Has a caller and the broker hand over on one core, which is quicker than waking another. Linux before 6.6 refuses this.
    pub fn wake_on_same_core(&self) -> io::Result<()> {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its flags by value.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) })
            .map(drop)
    }

    pub fn receive(&self) -> io::Result<libc::seccomp_notif> {
        // SAFETY: this is plain data, which the request wants zeroed and fills in.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            checked(libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call))
                .map(|_| call)
        }
    }

    /// Fails unless the caller still waits, and so still has its process id.
    pub fn check(&self, id: u64) -> io::Result<()> {
        // SAFETY: this request reads one number.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) })
            .map(drop)
    }

    /// Gives the caller a copy of `fd`, and returns its number.
    pub fn give(&self, id: u64, fd: BorrowedFd<'_>, closes_on_exec: bool) -> io::Result<i64> {
        let gift = libc::seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift) })
    }

    /// Ends the call with a value, or an error number.
    pub fn answer(&self, id: u64, result: Result<i64, i32>) -> io::Result<()> {
        let (val, error) = (result.unwrap_or(0), -result.err().unwrap_or(0));
        self.send(libc::seccomp_notif_resp { id, val, error, flags: 0 })
    }

    /// Has the kernel make the call. The caller may have changed its arguments meanwhile, so no rule may depend on this.
    pub fn let_through(&self, id: u64) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    fn send(&self, answer: libc::seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) })
            .map(drop)
    }
}
