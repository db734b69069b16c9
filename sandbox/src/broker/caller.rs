//! Reads the memory and the descriptors of a thread whose system call has been intercepted.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// The thread that made an intercepted call.
///
/// If the thread dies, its id can be reused. So data that was read from the thread is valid only if the call is
/// still pending afterwards.
pub struct CallingProcess {
    pub thread_id: u32,
}

impl CallingProcess {
    /// Duplicates the caller's descriptor `fd` into this process.
    pub fn duplicate_fd(&self, fd: i32) -> io::Result<OwnedFd> {
        let pidfd = pidfd_open(self.process_id()?, PidfdFlags::empty())?;
        Ok(pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())?)
    }

    pub fn open_memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.thread_id))
    }

    /// Copies the socket address of `size` bytes at `pointer` in the caller's memory.
    pub fn read_socket_address(&self, pointer: u64, size: u32) -> io::Result<Vec<u8>> {
        if size as usize > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        let mut address = vec![0; size as usize];
        self.open_memory()?.read_exact_at(&mut address, pointer).map_err(|_| Errno::FAULT)?;
        Ok(address)
    }

    /// Copies the NUL-terminated string at `pointer` in the caller's memory.
    pub fn read_c_string(&self, pointer: u64) -> io::Result<Vec<u8>> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        // The read is short if the mapping ends before the buffer is full.
        let size = self.open_memory()?.read_at(&mut buffer, pointer)?;
        let string = CStr::from_bytes_until_nul(&buffer[..size]).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(string.to_bytes().to_vec())
    }

    /// The `/proc` path of the caller's descriptor `dir_fd`, or of the caller's working directory for `AT_FDCWD`.
    pub fn dir_fd_path(&self, dir_fd: i32) -> PathBuf {
        match dir_fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread_id).into(),
            _ => format!("/proc/{}/fd/{dir_fd}", self.thread_id).into(),
        }
    }

    /// Opens `path` with `O_PATH`, relative to the caller's working directory.
    pub fn open_path(&self, path: &[u8]) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let cwd = rustix::fs::open(self.dir_fd_path(libc::AT_FDCWD), flags, Mode::empty())?;
        Ok(rustix::fs::openat(cwd, path, flags, Mode::empty())?)
    }

    fn process_id(&self) -> io::Result<Pid> {
        let status = fs::read(format!("/proc/{}/status", self.thread_id))?;
        let field = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"Tgid:"));
        let number = field.and_then(|field| str::from_utf8(field.trim_ascii()).ok()?.parse().ok());
        Ok(number.and_then(Pid::from_raw).ok_or(Errno::SRCH)?)
    }
}
