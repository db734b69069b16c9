//! The actor that owns the stand-in for an agent's state folder.
//!
//! An agent saves its files by renaming them within that folder, so the folder must be writable; yet what
//! lies there decides what the agent runs next time, sandbox or not. So the sandbox gets another folder
//! in its place. The host's subfolders are mounted into it, and the files at its top are copies, from
//! which only what is harmless is carried back.

mod changes;
mod copied_file;
mod document;
mod host_file;
mod memory;
mod settings;
mod spec;
mod stand_in;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_sandbox::AbsPath;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

pub use self::changes::{Change, KeyPath};
pub use self::document::Format;
pub use self::spec::{Names, SettingsSpec, StateSpec};
use self::stand_in::StandIn;
use crate::outcome::Notes;
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};

/// A renewed login makes the old one worthless, so other sessions must get it soon.
const SYNC_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct AgentState {
    stand_in: Arc<Mutex<StandIn>>,
    notes: Notes,
}

impl AgentState {
    /// Makes the stand-in at `place`, and fills it.
    pub async fn seed(spec: StateSpec, place: AbsPath, notes: Notes) -> io::Result<Self> {
        let stand_in = spawn_blocking(move || StandIn::seed(spec, place)).await??;
        Ok(Self { stand_in: Arc::new(Mutex::new(stand_in)), notes })
    }
}

async fn with<T: Send + 'static>(
    stand_in: &Arc<Mutex<StandIn>>,
    work: fn(&mut StandIn) -> T,
) -> io::Result<T> {
    let stand_in = stand_in.clone();
    Ok(spawn_blocking(move || work(&mut stand_in.lock())).await?)
}

impl Worker for AgentState {
    type Message = ();
    const ROLE: Role = Role::AgentState;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let stand_in = self.stand_in.clone();
        me.node().spawn(async move {
            loop {
                tokio::time::sleep(SYNC_PAUSE).await;
                with(&stand_in, StandIn::sync).await?;
            }
        });
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        match with(&self.stand_in, StandIn::close).await {
            Ok(notes) => notes.into_iter().for_each(|note| self.notes.add(note)),
            Err(error) => self.notes.add(format!("the agent's state was not saved: {error}")),
        }
    }
}
