//! Folders in the state directory that last as long as their session, such as its tools' state.

use std::fs::{self};
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::folder::remove;

use crate::blocking::BlockingDrop;
use crate::supervision::{Node, Reason, Role, Worker};

pub const TOOL_STATES: &str = "tool-state";

/// A folder that is removed when this is dropped. If the daemon ends first, the next one removes it.
pub struct Owned(pub AbsPath);

impl Drop for Owned {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

/// The actor that owns the state of a session's tools. The folder is made when a tool first needs it.
pub struct ToolState(pub BlockingDrop<Owned>);

impl Worker for ToolState {
    type Message = ();
    const ROLE: Role = Role::ToolState;

    async fn finish(self, _: &Node, _: &Reason) {
        self.0.finish(|_| ()).await;
    }
}

/// Removes what a daemon that was killed has left.
pub fn remove_leftovers(state_dir: &Path) {
    let listed = fs::read_dir(state_dir.join(TOOL_STATES)).into_iter().flatten().flatten();
    listed.for_each(|entry| remove(&entry.path()));
}
