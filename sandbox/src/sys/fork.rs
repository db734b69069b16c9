//! Forking without executing, which is sound only in a single-threaded process.

use std::io;
use std::marker::PhantomData;

use super::errno::check_errno;

/// Proof that this process has only one thread, and so can fork without executing.
pub struct SingleThread(PhantomData<*const ()>);

impl SingleThread {
    /// Checks that no other thread exists. The caller must not start a thread before its last use of the proof.
    pub fn check() -> io::Result<Self> {
        if has_other_threads()? {
            return Err(io::Error::other("other threads are running"));
        }
        Ok(Self(PhantomData))
    }

    /// Forks. Returns `true` in the child and `false` in the parent.
    pub fn fork(&self) -> io::Result<bool> {
        // SAFETY: there is no other thread, so the child cannot inherit a lock that is held.
        Ok(check_errno(unsafe { libc::fork() })? == 0)
    }

    /// Closes every descriptor above standard error. Call this before the program opens any descriptor.
    #[cfg(target_os = "linux")]
    pub fn close_inherited(&self) -> io::Result<()> {
        // SAFETY: at the start of the program, no value owns any of these descriptors.
        check_errno(unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) }).map(drop)
    }

    /// Closes every descriptor above standard error. Call this before the program opens any descriptor.
    #[cfg(target_os = "macos")]
    pub fn close_inherited(&self) -> io::Result<()> {
        let open_fds: Vec<libc::c_int> = std::fs::read_dir("/dev/fd")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        for fd in open_fds.into_iter().filter(|fd| *fd > 2) {
            // SAFETY: at the start of the program, no value owns any of these descriptors. The descriptor that
            // listed `/dev/fd` is already closed.
            unsafe { libc::close(fd) };
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn has_other_threads() -> io::Result<bool> {
    Ok(std::fs::read_dir("/proc/self/task")?.count() > 1)
}

#[cfg(target_os = "macos")]
fn has_other_threads() -> io::Result<bool> {
    unsafe extern "C" {
        fn pthread_is_threaded_np() -> libc::c_int;
    }
    // SAFETY: the function takes no argument.
    Ok(check_errno(unsafe { pthread_is_threaded_np() })? != 0)
}
