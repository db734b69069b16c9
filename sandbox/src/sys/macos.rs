//! The calls that only macOS has.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::Pid;

use super::{SingleThread, checked};

/// Where [`note_signal`] writes.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

unsafe extern "C" {
    static SANDBOX_CHECK_NO_REPORT: c_int;
    fn pthread_is_threaded_np() -> c_int;
    fn sandbox_check(process: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

pub(super) fn has_threads() -> io::Result<bool> {
    // SAFETY: it takes no argument.
    checked(unsafe { pthread_is_threaded_np() }).map(|threaded| threaded != 0)
}

pub(crate) fn landlock_version() -> u32 {
    0
}

impl SingleThread {
    /// Closes every descriptor above standard error. Call it before anything opens one.
    pub fn close_inherited(&self) -> io::Result<()> {
        let open = std::fs::read_dir("/dev/fd")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for fd in open.filter(|fd| *fd > 2).collect::<Vec<c_int>>() {
            // SAFETY: at the start of the program no value owns any of these. The listing's own is closed already.
            unsafe { libc::close(fd) };
        }
        Ok(())
    }
}

/// Keeps debuggers from this process.
pub(crate) fn deny_attach() -> io::Result<()> {
    // SAFETY: this request reads no memory.
    checked(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) }).map(drop)
}

pub(crate) fn all_processes() -> io::Result<Vec<i32>> {
    // Process ids stay under 100,000.
    let mut ids = vec![0; 100_000];
    // SAFETY: the buffer is writable for the size given.
    let count =
        checked(unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&ids[..]) as c_int) })?;
    ids.truncate(count as usize);
    Ok(ids)
}

/// `SRUN`, `SSTOP` or the like. `None` if the process has ended, or is another user's.
pub(crate) fn status_of(process: Pid) -> Option<u32> {
    let mut info = std::mem::MaybeUninit::<libc::proc_bsdinfo>::uninit();
    let size = size_of_val(&info) as c_int;
    // SAFETY: the buffer is writable for the size given, and is read only if the kernel has filled all of it.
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

/// Whether the sandbox of `process`, if it has one, lets it read `path`. `None` if it has ended.
pub(crate) fn may_read(process: i32, path: &CStr) -> Option<bool> {
    const BY_PATH: c_int = 1;
    // SAFETY: this filter takes one C string, and the constant never changes.
    let denied = unsafe {
        sandbox_check(process, c"file-read-data".as_ptr(), BY_PATH | SANDBOX_CHECK_NO_REPORT, path.as_ptr())
    };
    (denied >= 0).then_some(denied == 0)
}

/// Has each of `signals` write its number to `pipe`, which stays open for ever.
pub(crate) fn note_signals(signals: impl Iterator<Item = i32>, pipe: OwnedFd) {
    SIGNAL_PIPE.store(pipe.into_raw_fd(), Ordering::SeqCst);
    for signal in signals {
        // SAFETY: the handler does only what a handler may.
        unsafe { libc::signal(signal, note_signal as extern "C" fn(c_int) as libc::sighandler_t) };
    }
}

extern "C" fn note_signal(signal: c_int) {
    // SAFETY: `write` may be called in a handler, and reads one byte. `errno` is this thread's, and is put back.
    unsafe {
        let (error, number) = (*libc::__error(), signal as u8);
        libc::write(SIGNAL_PIPE.load(Ordering::SeqCst), (&raw const number).cast(), 1);
        *libc::__error() = error;
    }
}

pub(super) use libc::execve as execute;

/// Starts `image` as a child.
pub(crate) fn spawn(image: &super::Image) -> io::Result<Pid> {
    let (execute, (mut reader, writer)) = (image.executor(), io::pipe()?);
    // SAFETY: the child makes system calls only.
    let pid = checked(unsafe { libc::fork() })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        rustix::io::write(&writer, &execute().raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes()).ok();
        // SAFETY: this ends the child without running anything of its parent's.
        unsafe { libc::_exit(127) }
    };
    drop(writer);
    let mut failure = [0; 4];
    match io::Read::read_exact(&mut reader, &mut failure) {
        Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(failure))),
        // The pipe has closed, as the command was executed.
        Err(_) => Ok(pid),
    }
}
