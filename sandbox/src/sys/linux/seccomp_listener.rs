//! seccomp's user notifications: see `seccomp_unotify(2)`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::sys::errno::check_errno;

/// The descriptor on which the system calls that a seccomp filter intercepts are received and answered.
pub struct SeccompListener(OwnedFd);

impl SeccompListener {
    /// Installs the filter `program` in this thread, and returns the filter's listener.
    pub fn install(program: &[seccompiler::sock_filter]) -> io::Result<Self> {
        // This flag exists since Linux 5.19. With the flag, a signal does not make the caller restart a system call
        // that the broker is already performing.
        Self::install_with_flags(program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| Self::install_with_flags(program, 0))
    }

    fn install_with_flags(program: &[seccompiler::sock_filter], flags: libc::c_ulong) -> io::Result<Self> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the instructions, and seccompiler's type has the kernel's layout.
        let fd = check_errno(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        })?;
        // SAFETY: the call returned a new descriptor that nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// Makes a caller and the broker switch on one core, which is faster than waking another core. Fails before
    /// Linux 6.6.
    pub fn wake_on_same_core(&self) -> io::Result<()> {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this ioctl takes its flags by value.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        check_errno(result).map(drop)
    }

    /// Waits for the next intercepted system call.
    pub fn receive(&self) -> io::Result<libc::seccomp_notif> {
        // SAFETY: `seccomp_notif` is plain data, and the ioctl requires it to be zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this ioctl writes one `seccomp_notif`.
        check_errno(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
        })?;
        Ok(call)
    }

    /// Fails unless the call `id` is still pending. While the call is pending, the caller's process id cannot have
    /// been reused.
    pub fn check_pending(&self, id: u64) -> io::Result<()> {
        // SAFETY: this ioctl reads one `u64`.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) };
        check_errno(result).map(drop)
    }

    /// Installs a copy of `fd` in the process that made the call `id`, and returns the number of the copy.
    pub fn add_fd(&self, id: u64, fd: BorrowedFd<'_>, close_on_exec: bool) -> io::Result<i64> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this ioctl reads one `seccomp_notif_addfd`.
        check_errno(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        })
    }

    /// Completes the call `id` with a return value or an `errno`.
    pub fn respond(&self, id: u64, result: Result<i64, i32>) -> io::Result<()> {
        self.send(match result {
            Ok(value) => libc::seccomp_notif_resp { id, val: value, error: 0, flags: 0 },
            Err(errno) => libc::seccomp_notif_resp { id, val: 0, error: -errno, flags: 0 },
        })
    }

    /// Lets the kernel run the call `id`. The caller may have changed the arguments since the broker read them, so no
    /// security decision may rely on this.
    pub fn continue_in_kernel(&self, id: u64) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    fn send(&self, response: libc::seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: this ioctl reads one `seccomp_notif_resp`.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
        check_errno(result).map(drop)
    }
}

impl From<OwnedFd> for SeccompListener {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for SeccompListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
