//! The actor that owns a sandbox's temporary folder on the host.

use std::sync::Arc;

use airlock_base::{AbsPath, Context};

use crate::async_io::{BlockingDrop, unblock};
use crate::services::scratch_space::{ScratchSpace, TemporaryFolder};
use crate::supervision::{self, Node, Reason, Role, Worker};

struct Scratch(BlockingDrop<TemporaryFolder>);

/// Creates the folder and its actor, and returns the folder's path.
pub async fn start(owner: &Arc<Node>, space: ScratchSpace) -> Result<AbsPath, Reason> {
    let folder = unblock(move || space.create_folder()).await.context("make the sandbox's folder")?;
    let path = folder.path().clone();
    supervision::start(owner, "", |_| Ok(Scratch(folder))).await.map_err(Reason::refused)?;
    Ok(path)
}

impl Worker for Scratch {
    type Message = ();
    const ROLE: Role = Role::Scratch;

    async fn finish(self, _: &Node, _: &Reason) {
        self.0.finish(|_| ()).await;
    }
}
