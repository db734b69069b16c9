//! The macOS system calls that no safe library wraps.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::Pid;

use crate::sys::errno::check_errno;

/// The pipe to which [`write_signal_to_pipe`] writes.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

unsafe extern "C" {
    static SANDBOX_CHECK_NO_REPORT: c_int;
    fn sandbox_check(process: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

/// Prevents debuggers from attaching to this process.
pub fn deny_attach() -> io::Result<()> {
    // SAFETY: this request reads no memory.
    check_errno(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) }).map(drop)
}

/// The ids of all processes.
pub fn all_processes() -> io::Result<Vec<i32>> {
    // Process ids are below 100,000.
    let mut pids = vec![0; 100_000];
    let size = size_of_val(&pids[..]) as c_int;
    // SAFETY: the buffer is writable for `size` bytes.
    let count = check_errno(unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) })?;
    pids.truncate(count as usize);
    Ok(pids)
}

/// The state of `process`, such as `SRUN` or `SSTOP`. `None` if the process has exited or belongs to another user.
pub fn process_state(process: Pid) -> Option<u32> {
    let mut info = std::mem::MaybeUninit::<libc::proc_bsdinfo>::uninit();
    let size = size_of_val(&info) as c_int;
    // SAFETY: the buffer is writable for `size` bytes, and is read only if the kernel has filled all of it.
    unsafe {
        let filled = libc::proc_pidinfo(
            process.as_raw_pid(),
            libc::PROC_PIDTBSDINFO,
            0,
            info.as_mut_ptr().cast(),
            size,
        );
        (filled == size).then(|| info.assume_init().pbi_status)
    }
}

/// Whether the Seatbelt profile of `process`, if there is one, allows reading `path`. `None` if the process has exited.
pub fn may_read(process: i32, path: &CStr) -> Option<bool> {
    const FILTER_PATH: c_int = 1;
    // SAFETY: this filter takes one C string, and `SANDBOX_CHECK_NO_REPORT` never changes.
    let denied = unsafe {
        sandbox_check(
            process,
            c"file-read-data".as_ptr(),
            FILTER_PATH | SANDBOX_CHECK_NO_REPORT,
            path.as_ptr(),
        )
    };
    (denied >= 0).then_some(denied == 0)
}

/// Installs a handler that writes the number of each of `signals` to `pipe`. The pipe is never closed.
pub fn forward_signals_to_pipe(signals: impl Iterator<Item = i32>, pipe: OwnedFd) {
    SIGNAL_PIPE.store(pipe.into_raw_fd(), Ordering::SeqCst);
    for signal in signals {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::signal(signal, write_signal_to_pipe as extern "C" fn(c_int) as libc::sighandler_t) };
    }
}

extern "C" fn write_signal_to_pipe(signal: c_int) {
    let number = signal as u8;
    // SAFETY: `write` is async-signal-safe, and reads one byte. `errno` belongs to this thread, and is restored.
    unsafe {
        let saved_errno = *libc::__error();
        libc::write(SIGNAL_PIPE.load(Ordering::SeqCst), (&raw const number).cast(), 1);
        *libc::__error() = saved_errno;
    }
}
