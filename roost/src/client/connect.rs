//! `airlock mcp connect`: MCP on standard input and output, for wings that it reaches directly.

use std::time::Instant;

use airlock_base::{Context, StateDir};
use airlock_control::purpose::Purpose;
use airlock_daemon::mcp::serve_stdio;
use airlock_remote::static_key::StaticKey;
use parking_lot::Mutex;
use serde_json::Value;

use super::login::Login;
use super::pins::Pins;
use crate::Error;
use crate::dial::Dialler;
use crate::direct::Peer;
use crate::fetch::PATIENCE;
use crate::secure::Secure;
use crate::tools::{Tools, Wings};
use crate::wire::{Directory, Listing, no_such_wing};

const MOST_IDLE: usize = 16;

struct Direct {
    state: StateDir,
    key: StaticKey,
    /// Each call under way has a connection to itself, so cancelling it is closing that.
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    wing: String,
    channel: Secure,
    /// Halfway through its lease. From then on it starts no call, so that the last has time to finish.
    retires: Instant,
}

pub async fn serve(state: StateDir) -> Result<(), Error> {
    Login::read(&state)?;
    let server = Tools(Direct { key: StaticKey::of_client(&state)?, state, idle: Mutex::default() });
    Ok(serve_stdio(server, drop).await?)
}

impl Direct {
    /// Runs `work` where waiting for a file or a lock delays no other call.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || work(&state)).await.context("use the state directory")?
    }

    async fn dialler(&self) -> Result<Dialler, Error> {
        self.with_files(|state| Login::read(state)?.dialler()).await
    }

    async fn reuse(&self, wing: &str) -> Option<Connection> {
        let mut found = {
            let mut idle = self.idle.lock();
            idle.retain(|connection| Instant::now() < connection.retires);
            idle.extract_if(.., |connection| connection.wing == wing).next()?
        };
        found.channel.is_open().await.then_some(found)
    }

    async fn connect(&self, wing: &str) -> Result<Connection, Error> {
        let (roost, since) = (self.dialler().await?, Instant::now());
        let Directory { wings, stun, .. } = roost.get("/api/wings").await?;
        let Listing { key, .. } = wings
            .into_iter()
            .find(|found| found.name == wing)
            .ok_or_else(|| Error::Refused(no_such_wing(wing)))?;
        let peer = Peer::new(&stun).await.map_err(Error::Refused)?;
        let relay = roost.line(&format!("/api/wings/{wing}/channel?purpose=signal")).await?;
        let signalling = async {
            let (url, name) = (roost.url.clone(), wing.to_owned());
            let trust = |key: String| async move {
                let checked = self.with_files(move |state| Pins::check(state, &url, &name, &key)).await;
                checked.map_err(|error| error.to_string())
            };
            let mut channel = Secure::greet(relay, &self.key, (&key, Purpose::Signal), trust).await?;
            let (answer, lease) = channel.signal(&peer.description).await?;
            channel.line = peer.connect(&answer, true)?;
            Ok(Connection {
                wing: wing.to_owned(),
                channel,
                retires: since.checked_add(lease / 2).unwrap_or(since),
            })
        };
        let silent = |_| Err(format!("{wing} does not answer through the roost; try again"));
        tokio::time::timeout(PATIENCE, signalling).await.unwrap_or_else(silent).map_err(Error::Refused)
    }
}

impl Wings for Direct {
    async fn list(&self) -> Result<Vec<Listing>, String> {
        let listing = async { self.dialler().await?.get::<Directory>("/api/wings").await };
        listing.await.map(|directory| directory.wings).map_err(|error| error.to_string())
    }

    async fn call(&self, wing: &str, tool: &str, arguments: Value) -> Result<Value, String> {
        let mut connection = match self.reuse(wing).await {
            Some(connection) => connection,
            None => self.connect(wing).await.map_err(|error| error.to_string())?,
        };
        let answer = connection.channel.call(tool, arguments).await?;
        let mut idle = self.idle.lock();
        idle.insert(0, connection);
        idle.truncate(MOST_IDLE);
        answer
    }
}
