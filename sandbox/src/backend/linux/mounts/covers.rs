//! Makes the read-only mounts that cover a host's file with a copy in a running sandbox.

use std::io;

use rustix::thread::UnshareFlags;

use super::mask::create_entry;
use super::scratch::ScratchFs;
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};

/// Returns a detached mount for each of `copies` that is present. The caller must have joined the sandbox's user
/// namespace, and not yet its mount namespace.
pub fn mount_copies<'a>(
    single_thread: &SingleThread,
    copies: impl Iterator<Item = Option<&'a [u8]>>,
) -> io::Result<Vec<Option<DetachedMount>>> {
    let mut scratch = None;
    let mut mount_copy = |copy| {
        let scratch = match &mut scratch {
            Some(scratch) => scratch,
            None => {
                single_thread.unshare(UnshareFlags::NEWNS)?;
                scratch.insert(ScratchFs::mount()?)
            }
        };
        let file = scratch.create_folder()?.join("copy");
        create_entry(&file, Some(copy))?;
        DetachedMount::bind(&file, mount::READ_ONLY)
    };
    copies.map(|copy| copy.map(&mut mount_copy).transpose()).collect()
}
