//! Tracks the path of a session's workspace, which the host can rename (or a folder above it) while the session runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_sandbox::OpenFolder;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::async_io::unblock;

/// A new path that cannot be confirmed in this time is not used.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Workspace {
    /// The workspace's path at launch.
    pub launch_path: AbsPath,
    state: Mutex<State>,
}

struct State {
    /// Open while the session runs.
    folder: Option<Arc<OpenFolder>>,
    path: AbsPath,
    /// The kernel's name for the folder when `path` was last updated.
    checked_name: Option<AbsPath>,
}

impl Workspace {
    pub fn new(path: AbsPath) -> Self {
        Self {
            launch_path: path.clone(),
            state: Mutex::new(State { folder: None, path, checked_name: None }),
        }
    }

    /// Opens the folder, so that a rename can be followed. This call blocks.
    pub fn open(&self) -> io::Result<()> {
        let folder = OpenFolder::open(&self.launch_path)?;
        let mut state = self.state.lock();
        state.checked_name = folder.current_path();
        state.folder = Some(Arc::new(folder));
        Ok(())
    }

    /// Stops following the folder. Dropping the result can block.
    pub fn close(&self) -> Option<Arc<OpenFolder>> {
        self.state.lock().folder.take()
    }

    /// The workspace's last known path.
    pub fn path(&self) -> AbsPath {
        self.state.lock().path.clone()
    }

    /// The kernel's name for the folder. It is not confirmed, so this does not access the file system.
    pub fn current_name(&self) -> AbsPath {
        self.unchecked_name().map_or_else(|| self.path(), |(name, _)| name)
    }

    /// Updates and returns the workspace's path. The file system is accessed only if the folder was renamed.
    pub async fn locate(&self) -> AbsPath {
        if let Some((name, folder)) = self.unchecked_name() {
            let candidate = name.clone();
            let is_confirmed = timeout(CHECK_TIMEOUT, unblock(move || folder.is_at(&candidate))).await;
            let mut state = self.state.lock();
            if is_confirmed == Ok(true) {
                state.path = name.clone();
            }
            state.checked_name = Some(name);
        }
        self.path()
    }

    /// The kernel's name for the open folder, and the folder, if that name has changed since the last check.
    fn unchecked_name(&self) -> Option<(AbsPath, Arc<OpenFolder>)> {
        let state = self.state.lock();
        let folder = state.folder.clone()?;
        let name = folder.current_path()?;
        if state.checked_name.as_ref() == Some(&name) { None } else { Some((name, folder)) }
    }

    /// The workspace's path, if it differs from the path in the session's policy.
    pub async fn moved_to(&self) -> Option<AbsPath> {
        let path = self.locate().await;
        if path == self.launch_path { None } else { Some(path) }
    }
}
