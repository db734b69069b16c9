//! Where a session's workspace is on the host, which can rename it or a folder above it while the session runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_sandbox::OpenFolder;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::unblock;

/// A new name that cannot be checked in this time is not used.
const CHECK_TIME: Duration = Duration::from_secs(2);

pub struct Workspace {
    /// Where it was at launch.
    pub launch_path: AbsPath,
    state: Mutex<State>,
}

struct State {
    /// Open while the session runs.
    folder: Option<Arc<OpenFolder>>,
    path: AbsPath,
    /// What the kernel called the folder when `path` was last brought up to date.
    checked_name: Option<AbsPath>,
}

impl Workspace {
    pub fn new(path: AbsPath) -> Self {
        Self {
            launch_path: path.clone(),
            state: Mutex::new(State { folder: None, path, checked_name: None }),
        }
    }

    /// It blocks.
    pub fn open(&self) -> io::Result<()> {
        let folder = OpenFolder::open(&self.launch_path)?;
        let mut state = self.state.lock();
        (state.checked_name, state.folder) = (folder.name(), Some(Arc::new(folder)));
        Ok(())
    }

    /// Stops following the folder. Dropping the result can block.
    pub fn close(&self) -> Option<Arc<OpenFolder>> {
        self.state.lock().folder.take()
    }

    /// Where it was last found.
    pub fn path(&self) -> AbsPath {
        self.state.lock().path.clone()
    }

    /// Finds it again. Its file system is asked only if the folder has a new name.
    pub async fn locate(&self) -> AbsPath {
        let renamed = {
            let state = self.state.lock();
            let named = state.folder.clone().and_then(|folder| Some((folder.name()?, folder)));
            named.filter(|(name, _)| state.checked_name.as_ref() != Some(name))
        };
        if let Some((name, folder)) = renamed {
            let candidate = name.clone();
            let is_there = timeout(CHECK_TIME, unblock(move || folder.is_at(&candidate))).await;
            let mut state = self.state.lock();
            if is_there == Ok(true) {
                state.path = name.clone();
            }
            state.checked_name = Some(name);
        }
        self.path()
    }

    /// Its path, if that is no longer the one that the session's policy names.
    pub async fn moved_to(&self) -> Option<AbsPath> {
        Some(self.locate().await).filter(|path| *path != self.launch_path)
    }
}
