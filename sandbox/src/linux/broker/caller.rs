//! The thread whose system call waits for the broker.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Its id may pass to another once it dies, so what was read counts only if the call still waits afterwards.
pub struct Caller(pub u32);

impl Caller {
    /// A copy of one of its descriptors.
    pub fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        let process = self.status("Tgid:")?.parse().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        Ok(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, number, PidfdGetfdFlags::empty())?)
    }

    pub fn memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.0))
    }

    /// The socket address at `place`.
    pub fn address(&self, place: u64, size: u32) -> io::Result<Vec<u8>> {
        if size as usize > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        let mut address = vec![0; size as usize];
        self.memory()?.read_exact_at(&mut address, place).map_err(|_| Errno::FAULT)?;
        Ok(address)
    }

    /// The path or other text at `place`.
    pub fn text(&self, place: u64) -> io::Result<Vec<u8>> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        // The read ends early where the memory does.
        let size = self.memory()?.read_at(&mut bytes, place)?;
        Ok(CStr::from_bytes_until_nul(&bytes[..size]).map_err(|_| Errno::NAMETOOLONG)?.to_bytes().to_vec())
    }

    /// A path that leads to the folder with this descriptor, or to its directory for `AT_FDCWD`.
    pub fn folder(&self, number: i32) -> PathBuf {
        let entry = if number == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{number}") };
        format!("/proc/{}/{entry}", self.0).into()
    }

    /// What `path` leads to from its directory.
    pub fn locate(&self, path: &[u8]) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let directory = rustix::fs::open(self.folder(libc::AT_FDCWD), flags, Mode::empty())?;
        Ok(rustix::fs::openat(directory, path, flags, Mode::empty())?)
    }

    fn status(&self, name: &str) -> io::Result<String> {
        let text = fs::read(format!("/proc/{}/status", self.0))?;
        let value = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()));
        Ok(String::from_utf8_lossy(value.ok_or(Errno::SRCH)?.trim_ascii()).into_owned())
    }
}
