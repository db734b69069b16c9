//! The requests that the runtime wrapper sends to the engine's first process. A container can send them too.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_base::framing::{self, FrameReader};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::error::SetupError;

/// Exists only if containers can mount the workspace.
pub const SOCKET: &str = "/dev/airlock/workspace.sock";
const MAX_REQUEST_SIZE: usize = 64 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The response to each is a `Result<(), SetupError>`.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Create an overlay for a container. The detached mount comes with the response.
    Create {
        container: String,
        /// The paths that the container will keep in use. Each starts with `/` at the top of the workspace.
        folders: Vec<AbsPath>,
    },
    /// Show the session's latest changes in every overlay.
    Refresh,
    /// The overlay of the container with this id has been unmounted.
    Release(String),
}

impl Request {
    /// Fails if a path leads out of the workspace.
    fn check(&self) -> io::Result<()> {
        match self {
            Self::Create { folders, .. }
                if folders.iter().flat_map(|path| path.iter()).any(|name| name == "..") =>
            {
                Err(io::ErrorKind::InvalidInput.into())
            }
            _ => Ok(()),
        }
    }

    /// Returns the descriptor that comes with the response, if there is one.
    pub fn send(&self) -> io::Result<Option<OwnedFd>> {
        let socket = UnixStream::connect(SOCKET)?;
        framing::send(&socket, self, &[])?;
        let (result, mut fds) = framing::receive::<Result<(), SetupError>>(&socket)?;
        result.map(|()| fds.pop()).map_err(io::Error::other)
    }
}

pub(super) struct PendingRequest {
    pub request: Request,
    client: UnixStream,
}

impl PendingRequest {
    /// `None` if no client has sent a valid request in time.
    pub fn accept_within(listener: &UnixListener, timeout: Duration) -> io::Result<Option<Self>> {
        let (mut fds, timespec) = ([PollFd::new(listener, PollFlags::IN)], Timespec::try_from(timeout));
        let timespec = timespec.map_err(io::Error::other)?;
        if timeout.is_zero() || rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timespec)))? == 0 {
            return Ok(None);
        }
        // A failure concerns only this client, which sees its connection close.
        Ok(Self::receive(listener.accept()?.0).ok())
    }

    fn receive(client: UnixStream) -> io::Result<Self> {
        client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        let mut reader = FrameReader::untrusted(MAX_REQUEST_SIZE);
        loop {
            if let Some((request, _)) = reader.advance::<Request>(client.as_fd())? {
                request.check()?;
                return Ok(Self { request, client });
            }
        }
    }

    pub fn respond(&self, result: Result<Option<BorrowedFd<'_>>, &SetupError>) {
        // This fails only if the client is gone.
        framing::send(&self.client, &result.map(drop), &Vec::from_iter(result.ok().flatten())).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_a_folder_outside_the_workspace_is_rejected() {
        let is_received = |folder: &str| {
            let (client, server) = UnixStream::pair().unwrap();
            let request =
                Request::Create { container: "a".into(), folders: vec![AbsPath::from_root(folder)] };
            framing::send(&client, &request, &[]).unwrap();
            PendingRequest::receive(server).is_ok()
        };
        assert_eq!(["/a/..b", "/a/../../b", "/.."].map(is_received), [true, false, false]);
    }
}
