//! The path watcher on macOS, which watches nothing. A Seatbelt profile matches paths by name, so no backend needs
//! watches.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_sandbox::FolderWatcher;
use tokio::sync::oneshot;

use crate::services::path_watcher::PathChanges;
use crate::supervision::{ActorError, Address, Role, Worker};

#[allow(dead_code, reason = "it has the same fields as on Linux")]
pub struct Subscribe {
    pub changes: Arc<PathChanges>,
    pub file_names: Option<Arc<BTreeSet<OsString>>>,
    pub reply: oneshot::Sender<Subscription>,
}

pub struct Subscription;

impl FolderWatcher for Subscription {
    fn add(&mut self, _: &AbsPath, _: &AbsPath, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn add_file(&mut self, _: &AbsPath, _: &AbsPath) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn remove(&mut self, _: &AbsPath) {}

    fn add_for_rename(&mut self, _: &AbsPath) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub struct PathWatcher;

impl PathWatcher {
    pub fn new() -> Result<Self, ActorError> {
        Ok(Self)
    }
}

impl Worker for PathWatcher {
    type Message = Subscribe;
    const ROLE: Role = Role::PathWatcher;

    async fn handle(&mut self, _: &Address<Subscribe>, request: Subscribe) -> Result<(), ActorError> {
        request.reply.send(Subscription).ok();
        Ok(())
    }
}
