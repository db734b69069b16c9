//! The folder in which a session finds the images that the user has pasted.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;

use airlock_base::folder::create_private;
use airlock_base::{AbsPath, Context};
use airlock_sandbox::{Access, Backend, FsPolicy, PathRule};

use super::clipboard::Image;
use crate::async_io::unblock;
use crate::audit::SessionId;
use crate::session::tools::{TOOL_STATE_FOLDER, ToolState};
use crate::supervision::{self, Node, Reason};

/// The folder's path in a sandbox that has its own mounts.
const MOUNT_POINT: &str = "/dev/pasted";
/// Each further image replaces the oldest.
const MAX_IMAGES: usize = 32;

pub struct ImageFolder {
    host_path: AbsPath,
    /// The stored images, the oldest first.
    images: VecDeque<AbsPath>,
}

impl ImageFolder {
    /// Creates the folder, which is removed when `session` ends, and adds its mount to `fs`.
    pub(crate) async fn start(
        session: &Arc<Node>,
        id: &SessionId,
        state_dir: &AbsPath,
        fs: &mut FsPolicy,
    ) -> Result<Self, Reason> {
        // Like a tool's state, the images are hidden from other sessions, and removed even if the daemon is killed.
        let host_path = state_dir.join(TOOL_STATE_FOLDER).join(format!("{id}.pasted"));
        let (owner, folder) = (ToolState::new(host_path.clone()), host_path.clone());
        supervision::start(session, "pasted images", |_| Ok(owner)).await.map_err(Reason::refused)?;
        unblock(move || create_private(&folder)).await.context("make the folder for pasted images")?;
        fs.rules.push(PathRule::built_in(Access::Private, AbsPath::from_root(MOUNT_POINT)));
        fs.stand_ins.push((AbsPath::from_root(MOUNT_POINT), host_path.clone()));
        Ok(Self { host_path, images: VecDeque::new() })
    }

    /// Stores `image`, and returns its path inside a sandbox of `backend`.
    pub(super) async fn store(&mut self, image: Image, backend: Backend) -> io::Result<AbsPath> {
        let name = format!("{}.{}", hex::encode(airlock_base::random::<6>()?), image.format);
        let file = self.host_path.join(&name);
        self.images.push_back(file.clone());
        let oldest = if self.images.len() > MAX_IMAGES { self.images.pop_front() } else { None };
        let path =
            if backend.has_namespaces() { AbsPath::from_root(MOUNT_POINT).join(name) } else { file.clone() };
        unblock(move || {
            // The session can write the folder. It may have removed the old image, and no link of its is followed.
            oldest.iter().for_each(|oldest| _ = fs::remove_file(oldest));
            File::create_new(file)?.write_all(&image.bytes)
        })
        .await?;
        Ok(path)
    }
}
