//! The control socket for the programs that have an async runtime: the MCP server, the portal and the uplink.
//!
//! None of them starts a daemon, so one that the user has stopped stays stopped.

use airlock_actors::Channel;

use super::client::Client;
use super::protocol::{Reply, Request};
use crate::state_dir::StateDir;
use crate::{Context, Error};

/// Makes a request that a conversation follows.
pub async fn open(state: &StateDir, request: &Request) -> Result<Channel, Error> {
    let state = state.clone();
    let connected = tokio::task::spawn_blocking(move || Client::connect(&state)).await;
    let Client { socket } = connected.context("connect to the daemon")??.ok_or(Error::NoWing)?;
    let mut daemon = Channel::adopt(socket).context("connect to the daemon")?;
    daemon.sender.send(request, &[]).await.context("send the request to the daemon")?;
    Ok(daemon)
}

/// Makes a request that has one reply.
pub async fn ask(state: &StateDir, request: &Request) -> Result<Reply, Error> {
    Ok(open(state, request).await?.receiver.receive().await.map_err(Error::LostDaemon)?.0)
}
