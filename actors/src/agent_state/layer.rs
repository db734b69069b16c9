//! A workspace's private layer: what its sessions have written outside the workspace and the host never reads.
//!
//! `layers/DIGEST/files` in the state directory holds each file at its absolute path, so that a folder there can be
//! copied, mounted or used as the upper layer of an overlay. `layers/DIGEST/layer.json` names the workspace.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::files;

const VERSION: u32 = 1;

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Description {
    v: u32,
    workspace: String,
}

pub struct Layer {
    root: AbsPath,
    workspace: AbsPath,
}

impl Layer {
    pub fn of(state_dir: &AbsPath, workspace: &AbsPath) -> Self {
        let digest = hex::encode(Sha256::digest(workspace.as_os_str().as_bytes()));
        Self { root: state_dir.join("layers").join(digest), workspace: workspace.clone() }
    }

    /// Where the layer keeps what sessions have at `path`.
    pub fn place_of(&self, path: &AbsPath) -> AbsPath {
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

    /// Makes the layer, and its folder for `folder`.
    pub fn create(&self, folder: &AbsPath) -> io::Result<()> {
        airlock_base::folder::create_private(&self.place_of(folder))?;
        if self.description().exists() {
            return Ok(());
        }
        let description = Description { v: VERSION, workspace: self.workspace.to_string() };
        files::write_own(&self.description(), &serde_json::to_vec(&description)?)
    }

    pub fn description(&self) -> AbsPath {
        self.root.join("layer.json")
    }
}
