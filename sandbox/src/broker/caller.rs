//! Reads the memory, the descriptors and the state of a thread whose system call has been intercepted.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// A string is read in pieces that end at multiples of this size, so that no piece crosses into an unmapped page.
const STRING_PIECE: usize = 512;
/// If `kernel.yama.ptrace_scope` is at least this value, a process cannot read the memory of its children.
const YAMA_ADMIN_ONLY: u8 = 2;

/// What the caller gets.
pub enum Response {
    /// The kernel runs the call.
    Continue,
    /// The call's value, or its `errno`.
    Return(Result<i64, i32>),
}

/// The thread that made an intercepted call.
///
/// If the thread dies, its id can be reused. The broker can inspect only the sandbox's own processes, so it then reads
/// the arguments of the call from another process that has the same rights.
#[derive(Clone, Copy)]
pub struct CallingProcess {
    pub thread_id: u32,
}

impl CallingProcess {
    /// Whether this machine lets a process read the memory of its children.
    pub fn can_be_inspected() -> bool {
        let setting = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
        let ptrace_scope = setting.and_then(|text| text.trim().parse::<u8>().ok());
        let this_process = Self { thread_id: std::process::id() };
        ptrace_scope.is_none_or(|scope| scope < YAMA_ADMIN_ONLY)
            && this_process.read::<1>(c"".as_ptr() as u64).is_ok()
    }

    /// Duplicates the caller's descriptor `fd` into this process.
    pub fn duplicate_fd(self, fd: i32) -> Result<OwnedFd, Errno> {
        pidfd_getfd(pidfd_open(self.process()?, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())
    }

    /// Whether `folder`, in the broker's own `/proc`, belongs to the caller's process or to a thread that it traces.
    /// The kernel lets a process open its own memory whatever its rights are, so the broker's process never counts.
    pub fn is_or_traces(self, folder: impl AsFd) -> Result<bool, Errno> {
        let (process, target) = (self.process()?, Status::read(folder, "status")?);
        let tracer = Self { thread_id: target.number(b"TracerPid", 10)? as u32 };
        Ok(target.process()? != getpid() && (target.process()? == process || tracer.process() == Ok(process)))
    }

    fn process(self) -> Result<Pid, Errno> {
        self.status()?.process()
    }

    /// Copies `N` bytes at `pointer` in the caller's memory.
    pub fn read<const N: usize>(self, pointer: u64) -> Result<[u8; N], Errno> {
        let mut bytes = [0; N];
        self.read_into(pointer, &mut bytes).map(|()| bytes)
    }

    /// Fills `buffer` from `pointer` in the caller's memory.
    pub fn read_into(self, pointer: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let remote = RemoteIoVec { base: pointer as usize, len: buffer.len() };
        let thread = nix::unistd::Pid::from_raw(self.thread_id as i32);
        match process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &[remote]) {
            Ok(size) if size == remote.len => Ok(()),
            // A process that runs an unreadable program cannot be inspected.
            Err(nix::Error::EPERM) => Err(Errno::ACCESS),
            _ => Err(Errno::FAULT),
        }
    }

    /// Copies the socket address of `size` bytes at `pointer` in the caller's memory.
    pub fn read_socket_address(self, pointer: u64, size: u32) -> Result<Vec<u8>, Errno> {
        if size as usize > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        let mut address = vec![0; size as usize];
        self.read_into(pointer, &mut address).map(|()| address)
    }

    /// Copies the NUL-terminated string at `pointer` in the caller's memory.
    pub fn read_c_string(self, pointer: u64) -> Result<Vec<u8>, Errno> {
        let mut string = Vec::new();
        let mut buffer = [0; STRING_PIECE];
        while string.len() < libc::PATH_MAX as usize {
            let next = pointer.wrapping_add(string.len() as u64);
            let size =
                (STRING_PIECE - next as usize % STRING_PIECE).min(libc::PATH_MAX as usize - string.len());
            let piece = &mut buffer[..size];
            self.read_into(next, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(size)]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The `/proc` path of the caller's descriptor `dir_fd`, or of the caller's working directory for `AT_FDCWD`.
    pub fn dir_fd_path(self, dir_fd: i32) -> PathBuf {
        match dir_fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread_id).into(),
            _ => format!("/proc/{}/fd/{dir_fd}", self.thread_id).into(),
        }
    }

    /// Opens, with `O_PATH`, the file of the caller's descriptor `fd`, or its working directory for `AT_FDCWD`.
    pub fn open_fd(self, fd: i32) -> Result<OwnedFd, Errno> {
        self.open_fd_with(fd, OFlags::empty())
    }

    /// Like [`Self::open_fd`], but fails unless the file is a folder.
    pub fn open_folder_fd(self, fd: i32) -> Result<OwnedFd, Errno> {
        self.open_fd_with(fd, OFlags::DIRECTORY)
    }

    fn open_fd_with(self, fd: i32, flags: OFlags) -> Result<OwnedFd, Errno> {
        let opened =
            rustix::fs::open(self.dir_fd_path(fd), flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        opened.map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
    }

    /// Opens `path` with `O_PATH`, relative to the caller's working directory.
    pub fn open_path(self, path: &[u8]) -> io::Result<OwnedFd> {
        let cwd = self.open_fd(libc::AT_FDCWD)?;
        Ok(rustix::fs::openat(cwd, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    pub fn umask(self) -> Result<Mode, Errno> {
        Ok(Mode::from_raw_mode(self.status()?.number(b"Umask", 8)? as u32))
    }

    /// Whether the caller will certainly handle a signal as soon as its call returns.
    pub fn has_pending_signal(self) -> Result<bool, Errno> {
        let status = self.status()?;
        let mut pending = status.number(b"SigPnd", 16)?;
        // Another thread could take a signal that was sent to the whole process.
        if status.number(b"Threads", 10)? == 1 {
            pending |= status.number(b"ShdPnd", 16)?;
        }
        Ok(pending & !status.number(b"SigBlk", 16)? != 0)
    }

    fn status(self) -> Result<Status, Errno> {
        Status::read(CWD, &format!("/proc/{}/status", self.thread_id))
    }
}

/// The start of a thread's `status` file.
struct Status(Vec<u8>);

impl Status {
    fn read(folder: impl AsFd, path: &str) -> Result<Self, Errno> {
        let file = rustix::fs::openat(folder, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut text = Vec::with_capacity(4096);
        rustix::io::read(file, rustix::buffer::spare_capacity(&mut text))?;
        Ok(Self(text))
    }

    fn process(&self) -> Result<Pid, Errno> {
        Pid::from_raw(self.number(b"Tgid", 10)? as i32).ok_or(Errno::SRCH)
    }

    fn number(&self, key: &[u8], radix: u32) -> Result<u64, Errno> {
        let mut lines = self.0.split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(b":"));
        let text = value.and_then(|value| str::from_utf8(value.trim_ascii()).ok());
        text.and_then(|text| u64::from_str_radix(text, radix).ok()).ok_or(Errno::SRCH)
    }
}
