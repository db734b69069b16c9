//! The control socket for the programs that have an async runtime: the MCP server, the portal and the uplink.
//!
//! None of them starts a daemon, so one that the user has stopped stays stopped.

use airlock_actors::{Channel, unblock};
use airlock_base::{Context, StateDir};
use rustix::process::Pid;

use crate::Error;
use crate::client::Client;
use crate::protocol::{Petition, Reply, Request};
use crate::stopped::{CHECK_PAUSE, StopCheck};

/// Makes a request that a conversation follows.
pub async fn open(state: &StateDir, request: &Request) -> Result<Channel, Error> {
    send(state, request).await.map(|(daemon, _)| daemon)
}

/// Makes a request that has one reply.
pub async fn ask(state: &StateDir, request: &Request) -> Result<Reply, Error> {
    let (mut daemon, pid) = send(state, request).await?;
    // An idle MCP server has this request open all the time, and no user waits for its reply.
    let is_awaited = !matches!(request, Request::Petition(_, Petition::AwaitOtherTools(_)));
    let mut stop = StopCheck::new(pid);
    loop {
        tokio::select! {
            reply = daemon.receiver.receive() => return Ok(reply.map_err(Error::LostDaemon)?.0),
            () = tokio::time::sleep(CHECK_PAUSE), if is_awaited => stop.check()?,
        }
    }
}

async fn send(state: &StateDir, request: &Request) -> Result<(Channel, Pid), Error> {
    let state = state.clone();
    let Client { socket, pid } = unblock(move || Client::connect(&state)).await?.ok_or(Error::NoWing)?;
    let mut daemon = Channel::adopt(socket).context("connect to the daemon")?;
    daemon.sender.send(request, &[]).await.context("send the request to the daemon")?;
    Ok((daemon, pid))
}
