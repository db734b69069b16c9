//! Lets root create an overlay that has only the rights of `nobody`.

use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::NOBODY;

/// Runs `create` on a thread that is `nobody`, with no groups and no capability other than that of mounting.
pub fn as_nobody<T: Send>(create: impl FnOnce() -> T + Send) -> io::Result<T> {
    let run = || {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        thread::set_keep_capabilities(true)?;
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
        let (effective, inheritable) = (CapabilitySet::SYS_ADMIN, CapabilitySet::empty());
        thread::set_capabilities(None, CapabilitySets { effective, permitted: effective, inheritable })?;
        Ok(create())
    };
    std::thread::scope(|scope| {
        let joined = std::thread::Builder::new().spawn_scoped(scope, run)?.join();
        joined.unwrap_or_else(|_| Err(io::Error::other("the thread that creates the overlay panicked")))
    })
}
