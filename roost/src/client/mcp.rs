//! `airlock mcp connect`: an MCP server on standard input and output that calls wings over direct connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::{Context, StateDir};
use airlock_control::remote_channel::Purpose;
use airlock_daemon::mcp::serve_stdio;
use airlock_remote::channel::{StaticKey, Transport};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;

use super::error::Error;
use super::known_wings::KnownWings;
use super::stored_login::{StoredLogin, logged_in_client};
use crate::direct::{Peer, PeerRole};
use crate::mcp::{BoxError, MultiWingServer, UnverifiedChannel, WingChannel, Wings};
use crate::transport::http::REQUEST_TIMEOUT;
use crate::wire::{NoSuchWing, WingInfo, WingList};

const MAX_IDLE_CONNECTIONS: usize = 16;

/// Serves MCP on standard input and output until the MCP client disconnects.
pub async fn serve_mcp(state: StateDir) -> Result<(), Error> {
    // Fail at the start, and not at the first call, if the user is not logged in.
    StoredLogin::read(&state)?;
    let wings = DirectWings { client_key: StaticKey::for_client(&state)?, state, idle: Mutex::default() };
    Ok(serve_stdio(MultiWingServer::new(Arc::new(wings)), drop).await?)
}

struct DirectWings {
    state: StateDir,
    client_key: StaticKey,
    /// The most recently used connection is first. A call takes its connection out of this pool, so cancelling the
    /// call closes the connection.
    idle: Mutex<Vec<PooledConnection>>,
}

struct PooledConnection {
    wing: String,
    channel: WingChannel,
    /// The middle of the lease. No call starts after this time, so that the last call has time to finish.
    reusable_until: Instant,
}

impl Wings for DirectWings {
    fn list(&self) -> BoxFuture<'_, Result<Vec<WingInfo>, BoxError>> {
        Box::pin(async move {
            let roost = self.run_blocking(logged_in_client).await?;
            Ok(roost.get::<WingList>("/api/wings").await?.wings)
        })
    }

    fn call_tool<'a>(
        &'a self,
        wing: &'a str,
        tool: &'a str,
        arguments: Value,
    ) -> BoxFuture<'a, Result<Value, BoxError>> {
        Box::pin(async move {
            let mut connection = match self.take_idle(wing).await {
                Some(connection) => connection,
                None => self.connect(wing).await?,
            };
            let tool_result = connection.channel.call_tool(tool, arguments).await?;
            self.return_to_pool(connection);
            Ok(tool_result?)
        })
    }
}

impl DirectWings {
    /// Runs `operation` on tokio's blocking pool, so that waiting for a file or a lock delays no other call.
    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&StateDir) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || operation(&state)).await.context("use the state directory")?
    }

    async fn take_idle(&self, wing: &str) -> Option<PooledConnection> {
        let mut connection = {
            let mut idle = self.idle.lock();
            idle.retain(|connection| Instant::now() < connection.reusable_until);
            let index = idle.iter().position(|connection| connection.wing == wing)?;
            idle.remove(index)
        };
        connection.channel.is_alive().await.then_some(connection)
    }

    fn return_to_pool(&self, connection: PooledConnection) {
        let mut idle = self.idle.lock();
        idle.insert(0, connection);
        idle.truncate(MAX_IDLE_CONNECTIONS);
    }

    async fn connect(&self, name: &str) -> Result<PooledConnection, Error> {
        let roost = self.run_blocking(logged_in_client).await?;
        let started = Instant::now();
        let WingList { wings, stun, .. } = roost.get("/api/wings").await?;
        let Some(wing) = wings.iter().find(|wing| wing.name == name) else {
            return Err(NoSuchWing(name.to_owned()).into());
        };
        let peer = Peer::bind(&stun).await?;
        let relay = roost.open_websocket(&format!("/api/wings/{name}/channel?purpose=signal")).await?;
        let (channel, lease) =
            tokio::time::timeout(REQUEST_TIMEOUT, self.signal(&roost.url, wing, relay, peer))
                .await
                .map_err(|_| Error::SignalTimeout(name.to_owned()))??;
        let reusable_until = started.checked_add(lease / 2).unwrap_or(started);
        Ok(PooledConnection { wing: name.to_owned(), channel, reusable_until })
    }

    /// Verifies the wing's key and exchanges the WebRTC offer and answer over `relay`. Returns the channel, moved to
    /// the direct connection, and its lease.
    async fn signal(
        &self,
        roost_url: &str,
        wing: &WingInfo,
        relay: Transport,
        peer: Peer,
    ) -> Result<(WingChannel, Duration), Error> {
        let unverified =
            UnverifiedChannel::start_handshake(relay, &self.client_key, &wing.key, Purpose::Signaling)
                .await?;
        let roost_url = roost_url.to_owned();
        let name = wing.name.clone();
        let fingerprint = unverified.wing_fingerprint.clone();
        self.run_blocking(move |state| KnownWings::verify_or_pin(state, &roost_url, &name, &fingerprint))
            .await?;

        let mut channel = unverified.finish_handshake().await?;
        let response = channel.send_offer(&peer.local_description).await?;
        channel.switch_to(peer.connect(&response.answer, PeerRole::Client)?);
        Ok((channel, response.lease))
    }
}
