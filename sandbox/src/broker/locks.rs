//! Forwards each `mkdir` and `rmdir` of an agent's lock folder to the daemon, which takes the lock on the host.
//!
//! The sandbox's security does not depend on this. Every other call, and every call whose arguments cannot be read,
//! is served like any other change of a file.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use airlock_base::framing;
use wildmatch::WildMatch;

use super::caller::CallingProcess;
use crate::launch::{LockAction, LockRequest, LockResponse};
use crate::sys::linux::SeccompListener;
use crate::sys::linux::seccomp_compiler::{Arg, CallPattern};

/// An intercepted call that creates or removes a folder.
pub(super) struct FolderCall {
    id: u64,
    caller: CallingProcess,
    action: LockAction,
    /// The descriptor from which a relative path is resolved, or `AT_FDCWD`.
    dir_fd: i32,
    /// The address of the path in the caller's memory.
    path_pointer: u64,
}

impl FolderCall {
    /// Returns `None` for any other kind of call.
    pub fn parse(call: &libc::seccomp_notif) -> Option<Self> {
        let args = call.data.args;
        let (action, dir_fd, path_pointer) = match libc::c_long::from(call.data.nr) {
            libc::SYS_mkdirat => (LockAction::Take, args[0] as i32, args[1]),
            libc::SYS_unlinkat if args[2] as i32 == libc::AT_REMOVEDIR => {
                (LockAction::Release, args[0] as i32, args[1])
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => (LockAction::Take, libc::AT_FDCWD, args[0]),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => (LockAction::Release, libc::AT_FDCWD, args[0]),
            _ => return None,
        };
        Some(Self {
            id: call.id,
            caller: CallingProcess { thread_id: call.pid },
            action,
            dir_fd,
            path_pointer,
        })
    }
}

/// Handles the calls for an agent's locks.
pub struct LockHandler {
    patterns: Vec<WildMatch>,
    daemon: Mutex<OwnedFd>,
}

impl LockHandler {
    /// Returns the handler, and the daemon's end of the handler's connection. Returns `None` if there are no
    /// `patterns`.
    pub fn new(patterns: &[String]) -> io::Result<Option<(Self, OwnedFd)>> {
        if patterns.is_empty() {
            return Ok(None);
        }
        let (handler_end, daemon_end) = UnixStream::pair()?;
        let patterns = patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern)).collect();
        Ok(Some((Self { patterns, daemon: Mutex::new(handler_end.into()) }, daemon_end.into())))
    }

    /// The calls that the filter must intercept.
    pub(super) fn intercepted_calls() -> Vec<CallPattern> {
        vec![
            (libc::SYS_mkdirat, Vec::new()),
            (libc::SYS_unlinkat, vec![Arg::has_flag(2, libc::AT_REMOVEDIR)]),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_mkdir, Vec::new()),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_rmdir, Vec::new()),
        ]
    }

    /// The path argument of `call`, if its last component is the name of a lock.
    fn lock_path(&self, call: &FolderCall) -> Option<PathBuf> {
        let path = PathBuf::from(OsStr::from_bytes(&call.caller.read_c_string(call.path_pointer).ok()?));
        let name = path.file_name()?.to_string_lossy();
        let is_lock = self.patterns.iter().any(|pattern| pattern.matches(&name));
        is_lock.then_some(path)
    }

    /// Returns the call's return value or `errno`, or `None` if the call is not for a shared lock.
    pub(super) fn handle(&self, call: &FolderCall, listener: &SeccompListener) -> Option<Result<i64, i32>> {
        let path = self.lock_path(call)?;
        let parent = call.caller.dir_fd_path(call.dir_fd).join(path.parent()?).metadata().ok()?;
        listener.check_pending(call.id).ok()?;
        let request = LockRequest {
            action: call.action,
            folder: (parent.dev(), parent.ino()),
            name: path.file_name()?.into(),
        };
        let daemon = self.daemon.lock().unwrap_or_else(PoisonError::into_inner);
        match framing::send(&*daemon, &request, &[]).and_then(|()| framing::receive(&*daemon)) {
            Ok((LockResponse::NotShared, _)) => None,
            Ok((LockResponse::Done, _)) => Some(Ok(0)),
            Ok((LockResponse::Failed(errno), _)) => Some(Err(errno)),
            Err(_) => Some(Err(libc::EIO)),
        }
    }
}
