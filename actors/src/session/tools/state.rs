//! The actor that owns the folder in which a session's tools keep their state.

use std::fs;
use std::path::Path;

use airlock_base::AbsPath;

use crate::async_io::BlockingDrop;
use crate::services::scratch_space::TemporaryFolder;
use crate::supervision::{Node, Reason, Role, Worker};

/// The folder in the state directory that has a subfolder for each session.
pub const TOOL_STATE_FOLDER: &str = "tool-state";

pub struct ToolState(BlockingDrop<TemporaryFolder>);

impl ToolState {
    /// The folder is created when a tool first needs it.
    pub fn new(folder: AbsPath) -> Self {
        Self(TemporaryFolder::new(folder))
    }
}

impl Worker for ToolState {
    type Message = ();
    const ROLE: Role = Role::ToolState;

    async fn finish(self, _: &Node, _: &Reason) {
        self.0.finish(|_| ()).await;
    }
}

/// Removes the tool state that a killed daemon has left. This call blocks.
pub fn remove_leftover_tool_state(state_dir: &Path) {
    let Ok(entries) = fs::read_dir(state_dir.join(TOOL_STATE_FOLDER)) else { return };
    for entry in entries.flatten() {
        airlock_base::folder::remove(&entry.path());
    }
}
