//! The asynchronous client of the control socket, for the MCP server, the portal and the uplink.
//!
//! This client never starts a daemon, so a daemon that the user has stopped stays stopped.

use airlock_actors::{Channel, unblock};
use airlock_base::{Context, StateDir};
use rustix::process::Pid;

use crate::Error;
use crate::client::Client;
use crate::protocol::{McpRequest, Reply, Request};
use crate::suspended_daemon::{CHECK_INTERVAL, SuspensionCheck};

/// Sends a request, and returns the connection for the messages that follow.
pub async fn open(state: &StateDir, request: &Request) -> Result<Channel, Error> {
    let (daemon, _) = connect_and_send(state, request).await?;
    Ok(daemon)
}

/// Sends a request that has one reply, and returns the reply.
pub async fn request(state: &StateDir, request: &Request) -> Result<Reply, Error> {
    let (mut daemon, pid) = connect_and_send(state, request).await?;
    // An idle MCP server always has this request open. No user waits for its reply, so polling would be wasted.
    let is_long_poll = matches!(request, Request::Mcp(_, McpRequest::WaitForToolsChange(_)));
    let mut suspension = SuspensionCheck::new(pid);
    loop {
        tokio::select! {
            received = daemon.receiver.receive() => {
                let (reply, _) = received.map_err(Error::LostDaemon)?;
                return Ok(reply);
            }
            () = tokio::time::sleep(CHECK_INTERVAL), if !is_long_poll => suspension.check()?,
        }
    }
}

async fn connect_and_send(state: &StateDir, request: &Request) -> Result<(Channel, Pid), Error> {
    let state = state.clone();
    let Client { socket, pid } = unblock(move || Client::connect(&state)).await?.ok_or(Error::NoDaemon)?;
    let mut daemon = Channel::adopt(socket).context("connect to the daemon")?;
    daemon.sender.send(request, &[]).await.context("send the request to the daemon")?;
    Ok((daemon, pid))
}
