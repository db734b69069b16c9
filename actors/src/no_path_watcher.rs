//! Stands for the path watcher on macOS, where a profile goes by names and no backend asks for one.

use std::io;
use std::sync::Arc;

use airlock_sandbox::Guard;
use tokio::sync::oneshot;

use crate::supervision::{Address, Fault, Role, Worker};

pub type Alarm = oneshot::Receiver<()>;

#[allow(dead_code, reason = "it is shaped like the real one")]
pub enum WatcherMessage {
    Arm(u64, Arc<Guard>, oneshot::Sender<io::Result<Alarm>>),
    Forget(u64),
}

pub struct PathWatcher;

impl PathWatcher {
    pub fn new() -> Result<Self, Fault> {
        Ok(Self)
    }
}

impl Worker for PathWatcher {
    type Message = WatcherMessage;
    const ROLE: Role = Role::PathWatcher;

    async fn handle(&mut self, _: &Address<WatcherMessage>, message: WatcherMessage) -> Result<(), Fault> {
        if let WatcherMessage::Arm(.., reply) = message {
            reply.send(Err(io::ErrorKind::Unsupported.into())).ok();
        }
        Ok(())
    }
}
