//! The helper: a small single-threaded process that forks each sandbox's first process.
//!
//! The daemon cannot fork one itself: it has threads, and its memory holds every session's secrets. The helper never
//! sees a policy or a secret, and its children share its clean pages.

use std::io;

use airlock_base::framing;

use crate::launch::ToHelper;
use crate::platform::helper::Helper;

/// Serves the daemon on the socket that is standard input, until the daemon closes it.
pub fn serve() -> io::Result<()> {
    let helper = Helper::new()?;
    loop {
        let (request, fds) = match framing::receive::<ToHelper>(io::stdin()) {
            Err(error) if framing::is_closed(&error) => return Ok(()),
            other => other?,
        };
        let mut fds = fds.into_iter();
        let socket = fds.next().ok_or_else(|| io::Error::other("a request came without its socket"))?;
        let answered = match request {
            ToHelper::Sandbox(backend) => helper.start_sandbox(backend, socket, || ()),
            ToHelper::Repair(paths) => helper.start_repair(&socket, &paths, &fds.collect::<Vec<_>>()),
        };
        match answered {
            // The session that asked has ended meanwhile.
            Err(error) if framing::is_closed(&error) => {}
            other => other?,
        }
    }
}
