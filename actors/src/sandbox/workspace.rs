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
        (state.checked_name, state.folder) = (folder.current_path(), Some(Arc::new(folder)));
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

    /// Updates and returns the workspace's path. The file system is accessed only if the folder was renamed.
    pub async fn locate(&self) -> AbsPath {
        let renamed = {
            let state = self.state.lock();
            let named = state.folder.clone().and_then(|folder| Some((folder.current_path()?, folder)));
            named.filter(|(name, _)| state.checked_name.as_ref() != Some(name))
        };
        if let Some((name, folder)) = renamed {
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

    /// The workspace's path, if it differs from the path in the session's policy.
    pub async fn moved_to(&self) -> Option<AbsPath> {
        Some(self.locate().await).filter(|path| *path != self.launch_path)
    }
}
