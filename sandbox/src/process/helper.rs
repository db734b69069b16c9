//! The helper: a small single-threaded process that forks the first process of each sandbox.
//!
//! The daemon cannot do the forking itself, because the daemon has threads, and its memory holds the secrets of every
//! session. The helper never receives a policy or a secret, and its children share its unmodified memory pages.

use std::io;

use airlock_base::framing;

#[cfg(target_os = "linux")]
pub(super) use super::linux::Helper;
#[cfg(target_os = "macos")]
pub(super) use super::macos::Helper;
use crate::launch::ToHelper;

/// Serves the daemon's requests on the socket that is standard input, until the daemon closes that socket.
pub fn serve() -> io::Result<()> {
    let helper = Helper::new()?;
    loop {
        let (request, fds) = match framing::receive::<ToHelper>(io::stdin()) {
            Err(error) if framing::is_closed(&error) => return Ok(()),
            result => result?,
        };
        let mut fds = fds.into_iter();
        let response_socket =
            fds.next().ok_or_else(|| io::Error::other("a request has no response socket"))?;
        let result = match request {
            ToHelper::Sandbox(backend) => helper.start_sandbox(backend, response_socket, || ()),
            ToHelper::Repair(request) => {
                helper.start_repair(&response_socket, &request, &fds.collect::<Vec<_>>())
            }
            ToHelper::UpdateMasks(update) => {
                helper.start_mask_update(&response_socket, &update, &fds.collect::<Vec<_>>())
            }
            ToHelper::MountGrant(grant) => {
                helper.start_mounting_grant(&response_socket, &grant, &fds.collect::<Vec<_>>())
            }
            ToHelper::MountVersions(mounts) => {
                helper.start_mounting_versions(&response_socket, &mounts, &fds.collect::<Vec<_>>())
            }
        };
        match result {
            // The session that sent the request has already ended.
            Err(error) if framing::is_closed(&error) => {}
            result => result?,
        }
    }
}
