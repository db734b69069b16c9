//! The system calls that no safe library wraps. This is the only module with `unsafe` code.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::UnshareFlags;

const LAST_SIGNAL: i32 = 64;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// The kernel's Landlock version; 0 if Landlock is missing or switched off.
pub(crate) fn landlock_version() -> u32 {
    const GET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory; it requires a null pointer and size 0.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, GET_VERSION) };
    u32::try_from(version).unwrap_or(0)
}

/// Proof that this process has one thread, which makes it safe to fork without executing.
pub struct SingleThread(std::marker::PhantomData<*const ()>);

impl SingleThread {
    /// Checks that no other thread exists. The holder must start none while it keeps the proof.
    pub fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(std::marker::PhantomData)),
            threads => Err(io::Error::other(format!("{threads} threads are running"))),
        }
    }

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

    /// Forks, and says whether this is the child.
    pub fn fork(&self) -> io::Result<bool> {
        // SAFETY: no other thread can hold a lock that the child would find taken.
        Ok(checked(unsafe { libc::fork() })? == 0)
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

    /// Gives the caller a copy of `fd`, in place of its descriptor `at` if that is given, and returns its number.
    pub fn give(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        at: Option<i32>,
        closes_on_exec: bool,
    ) -> io::Result<i64> {
        let gift = libc::seccomp_notif_addfd {
            id,
            flags: at.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: fd.as_raw_fd() as u32,
            newfd: at.unwrap_or(0) as u32,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift) })
    }

    /// Ends the call with a value, or an error number.
    pub fn answer(&self, id: u64, result: Result<i64, i32>) -> io::Result<()> {
        let answer = libc::seccomp_notif_resp {
            id,
            val: result.unwrap_or(0),
            error: -result.err().unwrap_or(0),
            flags: 0,
        };
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) })
            .map(drop)
    }
}

/// The signals that this process ignores, but for SIGPIPE, which Rust ignores in every program.
pub(crate) fn ignored_signals() -> Vec<i32> {
    let is_ignored = |signal: &i32| {
        // SAFETY: `sigaction` is plain data, and with a null new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &raw mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    };
    (1..32).filter(|signal| *signal != libc::SIGPIPE).filter(is_ignored).collect()
}

/// Ignores exactly the signals in `ignored`, gives the others their default action, and blocks none.
pub fn reset_signals(ignored: &[i32]) {
    for signal in 1..=LAST_SIGNAL {
        let action = if ignored.contains(&signal) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: neither action runs code of ours. The call fails, harmlessly, for the signals whose
        // action cannot be changed.
        unsafe { libc::signal(signal, action) };
    }
    // SAFETY: all zeroes is the empty signal set, and the call reads only that.
    unsafe {
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
    }
}

/// What is set in a command's process between `fork` and `exec`.
pub(crate) struct ChildState {
    /// The terminal on which its new process group becomes the foreground.
    pub terminal: Option<OwnedFd>,
    pub limits: Vec<(Resource, Rlimit)>,
    /// The `cgroup.procs` of each group that it joins.
    pub groups: Vec<OwnedFd>,
    pub ignored_signals: Vec<i32>,
}

/// Has `command` start in a process group of its own, with `state`.
pub(crate) fn prepare_child(command: &mut Command, state: ChildState) {
    let apply = move || {
        for group in &state.groups {
            rustix::io::write(group, b"0")?;
        }
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &state.terminal {
            // Allowed from the background because the parent left SIGTTOU ignored.
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        reset_signals(&state.ignored_signals);
        for (resource, limit) in &state.limits {
            rustix::process::setrlimit(*resource, *limit)?;
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(apply) };
}
