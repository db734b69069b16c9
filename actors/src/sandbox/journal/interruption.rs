//! Keeps a session's write brokers from making changes, for a checkpoint or for an undo.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use airlock_base::{Context, framing};
use airlock_journal::JournalError;
use airlock_journal::log::{Checkpoint, CheckpointSource, Record};
use airlock_sandbox::write_protocol::Interrupt;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

use super::handle::SessionJournal;
use crate::async_io::{Channel, Sender, unblock};
use crate::outcome::Note;

/// How long a broker may take to finish the change that it is making, which can copy a large file.
const BROKER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a prompt is held back for its checkpoint.
const PROMPT_WAIT: Duration = Duration::from_secs(2);

/// While this exists, no broker of the session makes a change. Dropping it lets them continue.
pub struct Interruption {
    sockets: Vec<Channel>,
    _brokers: OwnedMutexGuard<Vec<Weak<Mutex<Sender>>>>,
}

impl Interruption {
    /// Completes when the brokers have continued.
    pub async fn end(mut self) {
        for Channel { sender, receiver } in &mut self.sockets {
            // Either step fails once the broker has closed its socket, which is what this waits for.
            sender.send(&(), &[]).await.ok();
            timeout(BROKER_TIMEOUT, receiver.receive::<()>()).await.ok();
        }
    }
}

impl SessionJournal {
    pub async fn interrupt(&self, interrupt: Interrupt) -> io::Result<Interruption> {
        let brokers = self.brokers.clone().lock_owned().await;
        let mut sockets = Vec::new();
        for broker in brokers.iter().filter_map(Weak::upgrade) {
            let (mut socket, remote) = Channel::pair()?;
            let is_ready = async {
                broker.lock().await.send(&interrupt, &[remote.as_fd()]).await?;
                drop(remote);
                socket.receiver.receive::<bool>().await
            };
            match timeout(BROKER_TIMEOUT, is_ready).await? {
                Ok((true, _)) => sockets.push(socket),
                Ok((false, _)) => return Err(io::Error::other("its processes cannot be listed")),
                // That sandbox has just ended.
                Err(error) if framing::is_closed(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Interruption { sockets, _brokers: brokers })
    }

    pub async fn add_checkpoint(self: Arc<Self>, checkpoint: Checkpoint) -> Result<(), JournalError> {
        self.check_available()?;
        let interruption =
            self.interrupt(Interrupt::Checkpoint).await.context("interrupt the session's changes")?;
        let appended = unblock(move || self.create()?.log.append(&[Record::Checkpoint(checkpoint)])).await;
        interruption.end().await;
        Ok(appended.context("add the checkpoint to the journal")?)
    }

    /// Adds the checkpoint that precedes a prompt. If that is slow, it is completed in the background.
    pub async fn add_prompt_checkpoint(self: Arc<Self>) {
        if self.unavailable().is_some() {
            return;
        }
        let task = tokio::spawn(async move {
            let added = self.clone().add_checkpoint(Checkpoint::new(CheckpointSource::Prompt, None)).await;
            if let Some(error) = added.err().filter(|_| !self.is_closed()) {
                self.notes.add(Note::CheckpointFailed(error));
            }
        });
        timeout(PROMPT_WAIT, task).await.ok();
    }
}
