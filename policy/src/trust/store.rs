//! The stored approvals: one JSON file in `trust/` of the state directory for each folder with an approved policy.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::state_dir::{digest_name, write_private};
use airlock_base::{AbsPath, Context, IoError, StateDir};
use serde::{Deserialize, Serialize};

use super::effects::PolicyEffects;
use crate::Error;
use crate::context::LaunchContext;
use crate::git::Repository;

const FORMAT_VERSION: u32 = 1;
const MAX_EARLIER_VERSIONS: usize = 100;

/// Identifies a policy's folder, both on this machine and within its repository.
pub struct FolderId {
    path: AbsPath,
    /// `GIT_DIR/.../PATH`, where `PATH` leads from the root of the working tree to the folder. It is the same in
    /// every worktree.
    in_repository: Option<AbsPath>,
}

impl FolderId {
    pub fn new(folder: &AbsPath, context: &LaunchContext) -> Self {
        let in_repository = Repository::find(folder, &context.home).and_then(|repository| {
            Some(repository.common_dir?.join("...").join(folder.relative_to(&repository.root)))
        });
        Self { path: folder.clone(), in_repository }
    }
}

/// One approval. This is a stored format. Paths are in hex, because they need not be UTF-8.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    #[serde(rename = "v")]
    version: u32,
    /// The folder as text, for people who read the file.
    name: String,
    folder: String,
    /// [`FolderId::in_repository`].
    repository: Option<String>,
    /// The digest of the policy and its bases.
    pub sha256: String,
    /// The restrictions that a later version of the policy cannot drop without a new approval.
    pub restrictions: BTreeSet<String>,
    /// The paths outside the workspace that the policy grants.
    #[serde(rename = "reaches")]
    outside_paths: BTreeSet<String>,
    /// What the policy grants, as the prompt describes it. Older approvals lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grants: Option<BTreeSet<String>>,
    /// The digests and the outside paths of earlier versions to which only saved grants were added. They stay
    /// approved, because other worktrees and other branches still have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<(String, BTreeSet<String>)>,
}

impl Approval {
    pub fn new(folder: &FolderId, sha256: &str, effects: &PolicyEffects) -> Self {
        Self {
            version: FORMAT_VERSION,
            name: folder.path.to_string(),
            folder: to_hex(&folder.path),
            repository: folder.in_repository.as_ref().map(to_hex),
            sha256: sha256.to_owned(),
            restrictions: effects.restrictions.clone(),
            outside_paths: effects.outside_paths.iter().map(to_hex).collect(),
            grants: Some(group_details(&effects.grants).into_iter().collect()),
            earlier: Vec::new(),
        }
    }

    /// Whether this approves the policy of `other` with the same effect. The digest is not enough: the same text can
    /// lead to other paths in another worktree, or after a session has created a symlink.
    pub fn covers(&self, other: &Self) -> bool {
        self.versions().any(|(sha256, paths)| (sha256, paths) == (&other.sha256, &other.outside_paths))
    }

    /// Whether this policy grants all that `other` grants, and restricts nothing more.
    pub fn extends(&self, other: &Self) -> bool {
        let grants = self.grants.as_ref().zip(other.grants.as_ref());
        grants.is_some_and(|(own, others)| own.is_superset(others))
            && self.restrictions.is_subset(&other.restrictions)
    }

    /// Keeps the versions that `previous` approves approved.
    pub fn keep_versions_of(&mut self, previous: &Self) {
        let others =
            previous.versions().filter(|(sha256, _)| **sha256 != self.sha256).take(MAX_EARLIER_VERSIONS);
        self.earlier = others.map(|(sha256, paths)| (sha256.clone(), paths.clone())).collect();
    }

    /// The newest first.
    fn versions(&self) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
        [(&self.sha256, &self.outside_paths)]
            .into_iter()
            .chain(self.earlier.iter().map(|(sha256, paths)| (sha256, paths)))
    }

    pub fn folder(&self) -> Result<AbsPath, IoError> {
        let bytes = hex::decode(&self.folder)
            .map_err(io::Error::other)
            .context(format_args!("read the approval for {}", self.name))?;
        Ok(AbsPath::from_root(OsStr::from_bytes(&bytes)))
    }
}

/// Joins each grant with the indented lines that describe it, so that they are compared together.
pub fn group_details(lines: &[String]) -> Vec<String> {
    lines.chunk_by(|_, next| next.starts_with(' ')).map(|group| group.join("\n")).collect()
}

fn to_hex(path: &AbsPath) -> String {
    hex::encode(path.as_os_str().as_bytes())
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub struct Store<'a> {
    state: &'a StateDir,
    trust_dir: AbsPath,
}

impl<'a> Store<'a> {
    pub fn new(context: &'a LaunchContext) -> Self {
        Self { state: &context.state, trust_dir: context.state.path.join("trust") }
    }

    fn file_for(&self, folder: &AbsPath) -> AbsPath {
        self.trust_dir.join(digest_name(folder) + ".json")
    }

    /// The approval for the policy in `folder`.
    pub fn read(&self, folder: &AbsPath) -> Result<Option<Approval>, Error> {
        self.read_file(&self.file_for(folder))
    }

    fn read_file(&self, file: &AbsPath) -> Result<Option<Approval>, Error> {
        let bytes = match fs::read(file) {
            Err(error) if is_missing(&error) => return Ok(None),
            result => result.context(format_args!("read the approval {file}"))?,
        };
        // An approval does not count if another user could have written it.
        self.state.check()?;
        match serde_json::from_slice::<Approval>(&bytes) {
            Ok(approval) if approval.version == FORMAT_VERSION => Ok(Some(approval)),
            _ => Err(Error::DamagedApproval(file.clone())),
        }
    }

    /// The approvals for the same folder in the other worktrees of its repository.
    pub fn read_other_worktrees(&self, folder: &FolderId) -> Result<Vec<Approval>, Error> {
        let Some(in_repository) = &folder.in_repository else { return Ok(Vec::new()) };
        let entries = match fs::read_dir(&self.trust_dir).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Err(error) if is_missing(&error) => return Ok(Vec::new()),
            result => result.context(format_args!("list {}", self.trust_dir))?,
        };
        let mut approvals = Vec::new();
        for entry in entries {
            let file = self.trust_dir.join(entry.file_name());
            if file.extension() == Some("json".as_ref())
                && let Some(approval) = self.read_file(&file)?
                && approval.repository == Some(to_hex(in_repository))
                && approval.folder != to_hex(&folder.path)
            {
                approvals.push(approval);
            }
        }
        Ok(approvals)
    }

    pub fn write(&self, approval: &Approval) -> Result<(), IoError> {
        let bytes = serde_json::to_vec_pretty(approval).context("encode the approval")?;
        write_private(&self.file_for(&approval.folder()?), &bytes)
    }

    /// Removes the approval for `folder`, and returns whether there was one.
    pub fn remove(&self, folder: &AbsPath) -> Result<bool, IoError> {
        match fs::remove_file(self.file_for(folder)) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).context(format_args!("remove the approval for {folder}")),
        }
    }
}
