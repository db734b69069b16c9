//! The channel on which a sandbox's first process creates sockets in the sandbox's network namespace.

use std::io;
use std::os::fd::OwnedFd;

use airlock_sandbox::launch::{SetupError, SocketRequest};
use tokio::sync::Mutex;

use crate::async_io::Channel;

/// The lock lets one tunnel at a time use the channel.
pub struct SocketChannel(Mutex<State>);

struct State {
    channel: Channel,
    is_response_pending: bool,
}

impl SocketChannel {
    pub fn adopt(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self(Mutex::new(State { channel: Channel::adopt(socket)?, is_response_pending: false })))
    }

    pub async fn request_socket(&self, is_ipv6: bool) -> io::Result<OwnedFd> {
        let State { channel, is_response_pending } = &mut *self.0.lock().await;
        // The previous request was cancelled before its response arrived.
        if *is_response_pending {
            channel.receiver.receive::<Result<(), SetupError>>().await.map(drop)?;
            *is_response_pending = false;
        }
        channel.sender.send(&SocketRequest { is_ipv6 }, &[]).await?;
        *is_response_pending = true;
        let (result, mut fds) = channel.receiver.receive::<Result<(), SetupError>>().await?;
        *is_response_pending = false;
        result.map_err(io::Error::other)?;
        fds.pop().ok_or_else(|| io::Error::other("PID 1 sent no socket"))
    }
}
