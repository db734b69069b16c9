//! A workspace's private layer: the files that its sessions have written outside the workspace, which the host never
//! reads.
//!
//! `layers/DIGEST/files` in the state directory holds each file at its absolute path, so that a folder of the layer can
//! be copied, mounted or used as the upper layer of an overlay. `layers/DIGEST/layer.json` names the workspace.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::files;

const VERSION: u32 = 1;

/// The content of `layer.json`. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Description {
    v: u32,
    workspace: String,
}

pub struct PrivateLayer {
    root: AbsPath,
    workspace: AbsPath,
}

impl PrivateLayer {
    pub fn of(state_dir: &AbsPath, workspace: &AbsPath) -> Self {
        let digest = hex::encode(Sha256::digest(workspace.as_os_str().as_bytes()));
        Self { root: state_dir.join("layers").join(digest), workspace: workspace.clone() }
    }

    /// The path at which the layer stores the file that sessions see at `path`.
    pub fn path_of(&self, path: &AbsPath) -> AbsPath {
        self.root.join("files").join(path.relative_to(&AbsPath::from_root("/")))
    }

    /// Fails unless the layer is absent or of this version.
    pub fn check(&self) -> io::Result<()> {
        let Some(file) = files::read(&self.description())? else { return Ok(()) };
        match serde_json::from_slice(&file.bytes) {
            Ok(Description { v: VERSION, .. }) => Ok(()),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "it is damaged or from a newer Airlock")),
        }
    }

    /// Creates the layer, and its folder for `folder`.
    pub fn create(&self, folder: &AbsPath) -> io::Result<()> {
        airlock_base::folder::create_private(&self.path_of(folder))?;
        if self.description().exists() {
            return Ok(());
        }
        let description = Description { v: VERSION, workspace: self.workspace.to_string() };
        files::write_private(&self.description(), &serde_json::to_vec(&description)?)
    }

    pub fn description(&self) -> AbsPath {
        self.root.join("layer.json")
    }
}
