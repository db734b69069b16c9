//! Hands the daemon each `mkdir` and `rmdir` whose name is that of an agent's lock, so that the lock is taken on the host.
//!
//! No rule of the sandbox depends on this. Any other call, and any that cannot be read, goes on in the kernel.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use airlock_base::framing;
use wildmatch::WildMatch;

use super::caller::Caller;
use crate::launch::{LockAction, LockAnswer, LockCall};
use crate::linux::seccomp_table::{Case, has};
use crate::sys::Listener;

/// From this value of `kernel.yama.ptrace_scope` on, a process cannot read its children's memory.
const YAMA_ADMIN_ONLY: u8 = 2;

pub struct Locks {
    names: Vec<WildMatch>,
    daemon: Mutex<OwnedFd>,
}

/// A call that makes or removes a folder.
pub struct FolderCall {
    id: u64,
    caller: Caller,
    action: LockAction,
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    start: i32,
    /// Where the path is in the caller's memory.
    path: u64,
}

impl FolderCall {
    pub fn of(call: &libc::seccomp_notif) -> Option<Self> {
        let [first, second, ..] = call.data.args;
        let (action, start, path) = match libc::c_long::from(call.data.nr) {
            libc::SYS_mkdirat => (LockAction::Take, first as i32, second),
            libc::SYS_unlinkat => (LockAction::Release, first as i32, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => (LockAction::Take, libc::AT_FDCWD, first),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => (LockAction::Release, libc::AT_FDCWD, first),
            _ => return None,
        };
        Some(Self { id: call.id, caller: Caller(call.pid), action, start, path })
    }
}

impl Locks {
    /// Returns with it the daemon's end of its line. `None` if there are no patterns, or if no path could be read.
    pub fn new(patterns: &[String]) -> io::Result<Option<(Self, OwnedFd)>> {
        if patterns.is_empty() || !can_read_callers() {
            return Ok(None);
        }
        let (ours, theirs) = UnixStream::pair()?;
        let names = patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern)).collect();
        Ok(Some((Self { names, daemon: Mutex::new(ours.into()) }, theirs.into())))
    }

    /// The calls that the filter must pass on.
    pub fn calls() -> Vec<Case> {
        vec![
            (libc::SYS_mkdirat, Vec::new()),
            (libc::SYS_unlinkat, vec![has(2, libc::AT_REMOVEDIR)]),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_mkdir, Vec::new()),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_rmdir, Vec::new()),
        ]
    }

    pub(super) fn path_if_lock(&self, call: &FolderCall) -> Option<PathBuf> {
        let path = PathBuf::from(OsStr::from_bytes(&call.caller.text(call.path).ok()?));
        let name = path.file_name()?.to_string_lossy();
        self.names.iter().any(|pattern| pattern.matches(&name)).then(|| path.clone())
    }

    /// The call's result, or `None` if the kernel is to make it.
    pub(super) fn perform(
        &self,
        call: &FolderCall,
        path: &Path,
        calls: &Listener,
    ) -> Option<Result<i64, i32>> {
        let folder = call.caller.folder(call.start).join(path.parent()?).metadata().ok()?;
        calls.check(call.id).ok()?;
        let request = LockCall {
            action: call.action,
            folder: (folder.dev(), folder.ino()),
            name: path.file_name()?.into(),
        };
        let daemon = self.daemon.lock().unwrap_or_else(PoisonError::into_inner);
        match framing::send(&*daemon, &request, &[]).and_then(|()| framing::receive(&*daemon)) {
            Ok((LockAnswer::NotShared, _)) => None,
            Ok((LockAnswer::Done, _)) => Some(Ok(0)),
            Ok((LockAnswer::Failed(error), _)) => Some(Err(error)),
            Err(_) => Some(Err(libc::EIO)),
        }
    }
}

fn can_read_callers() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let scope = scope.and_then(|text| text.trim().parse::<u8>().ok());
    Path::new("/proc/self/mem").exists() && scope.is_none_or(|scope| scope < YAMA_ADMIN_ONLY)
}
