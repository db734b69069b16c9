//! The approvals: one file for each folder that holds a policy, in `trust/` of the state directory.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::state_dir::write_private;
use airlock_base::{AbsPath, Context, StateDir};
use serde::{Deserialize, Serialize};

use super::terms::Terms;
use crate::Error;
use crate::setting::Setting;

const VERSION: u32 = 1;

/// A stored format. Paths are in hex, as they need not be text.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    v: u32,
    /// For people who read the file.
    name: String,
    folder: String,
    /// The same in every worktree of the folder's repository.
    repository: Option<String>,
    pub sha256: String,
    /// What a later version of the policy cannot drop unasked.
    pub restrictions: BTreeSet<String>,
    /// The paths outside the workspace that it grants.
    pub reaches: BTreeSet<String>,
}

impl Approval {
    pub fn new(folder: &AbsPath, repository: Option<AbsPath>, sha256: &str, terms: &Terms) -> Self {
        Self {
            v: VERSION,
            name: folder.to_string(),
            folder: encode(folder),
            repository: repository.as_ref().map(encode),
            sha256: sha256.to_owned(),
            restrictions: terms.restrictions.clone(),
            reaches: terms.reaches.iter().map(encode).collect(),
        }
    }

    pub fn folder(&self) -> Result<AbsPath, Error> {
        let bytes = hex::decode(&self.folder)
            .map_err(io::Error::other)
            .context(format_args!("read the approval for {}", self.name))?;
        Ok(AbsPath::from_root(OsStr::from_bytes(&bytes)))
    }
}

fn encode(path: &AbsPath) -> String {
    hex::encode(path.as_os_str().as_bytes())
}

pub struct Store<'a> {
    state: &'a StateDir,
    folder: AbsPath,
}

impl<'a> Store<'a> {
    pub fn of(setting: &'a Setting) -> Self {
        Self { state: &setting.state, folder: setting.state.path.join("trust") }
    }

    fn file(&self, folder: &AbsPath) -> AbsPath {
        self.folder.join(airlock_base::state_dir::digest_name(folder) + ".json")
    }

    pub fn read(&self, folder: &AbsPath) -> Result<Option<Approval>, Error> {
        self.load(&self.file(folder))
    }

    fn load(&self, file: &AbsPath) -> Result<Option<Approval>, Error> {
        let bytes = match fs::read(file) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read.context(format_args!("read the approval {file}"))?,
        };
        // An approval that another user could have written is none.
        self.state.check()?;
        let approval =
            serde_json::from_slice(&bytes).ok().filter(|approval: &Approval| approval.v == VERSION);
        approval.map(Some).ok_or_else(|| Error::DamagedApproval(file.clone()))
    }

    /// The approvals for the same folder in the other worktrees of its repository.
    pub fn of_same_repository(&self, wanted: &Approval) -> Result<Vec<Approval>, Error> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(Vec::new());
            }
            _ if wanted.repository.is_none() => return Ok(Vec::new()),
            listed => listed
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .context(format_args!("list {}", self.folder))?,
        };
        let files = entries
            .iter()
            .map(|entry| self.folder.join(entry.file_name()))
            .filter(|file| file.extension() == Some("json".as_ref()));
        let mut approvals: Vec<Approval> =
            files.filter_map(|file| self.load(&file).transpose()).collect::<Result<_, _>>()?;
        approvals.retain(|other| other.repository == wanted.repository && other.folder != wanted.folder);
        Ok(approvals)
    }

    pub fn write(&self, approval: &Approval) -> Result<(), Error> {
        Ok(write_private(
            &self.file(&approval.folder()?),
            &serde_json::to_vec_pretty(approval).context("encode the approval")?,
        )?)
    }

    /// Says whether there was one.
    pub fn remove(&self, folder: &AbsPath) -> Result<bool, Error> {
        match fs::remove_file(self.file(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => {
                Ok(removed.map(|()| true).context(format_args!("remove the approval for {folder}"))?)
            }
        }
    }
}
