//! Finds out whether a repository had given contents at a given path before a session.
//!
//! The refs are recorded before the session can change them. The session can still forge every object, so each one is
//! checked against its id.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::git::{GitProcess, VerifiedObjects, git};
use bstr::{BString, ByteSlice};
use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TreeRefIter, compute_hash};

use crate::content::{Content, MAX_SIZE};

/// How many commits are searched, starting with those that the refs point to.
const MAX_COMMITS: usize = 2000;

/// The refs of a repository at one moment.
#[derive(Default)]
pub struct Refs {
    /// The names and the objects of the refs. `HEAD` and the branches come first.
    refs: Vec<(BString, ObjectId)>,
}

impl Refs {
    pub fn read(git_dir: &AbsPath) -> io::Result<Self> {
        let output = GitProcess::output(git(git_dir)?.args(["show-ref", "--head", "--dereference"]))?;
        let refs = ByteSlice::lines(&output[..]).filter_map(|line| line.split_once_str(" "));
        Ok(Self {
            refs: refs.filter_map(|(id, name)| Some((name.into(), ObjectId::from_hex(id).ok()?))).collect(),
        })
    }

    pub fn has_branch(&self, branch: &[u8]) -> bool {
        self.refs.iter().any(|(name, _)| name.strip_prefix(b"refs/heads/") == Some(branch))
    }

    /// Whether one of these refs, or an earlier commit, has `content` at `path`.
    pub fn had(&self, git_dir: &AbsPath, path: &Path, content: &Content) -> io::Result<bool> {
        let Some(hash) = self.refs.first().map(|(_, id)| id.kind()) else { return Ok(false) };
        let wanted =
            (content.git_mode(), compute_hash(hash, Kind::Blob, &content.bytes).map_err(io::Error::other)?);
        let mut objects = Objects::open(git_dir)?;
        if objects.verified.read(wanted.1, Kind::Blob)?.is_none() {
            return Ok(false);
        }
        let mut pending: VecDeque<ObjectId> = self.refs.iter().map(|(_, id)| *id).collect();
        let mut seen = BTreeSet::new();
        while let Some(id) = pending.pop_front().filter(|_| seen.len() < MAX_COMMITS) {
            if !seen.insert(id) {
                continue;
            }
            let Some(commit) = objects.verified.read(id, Kind::Commit)? else { continue };
            let mut commit = CommitRefIter::from_bytes(&commit, hash);
            pending.extend(commit.parent_ids());
            if let Ok(tree) = commit.tree_id()
                && objects.look_up(tree, path)? == Some(wanted)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The mode and the id of an entry in a tree.
type TreeEntry = (u16, ObjectId);

/// Reads objects through `git cat-file`, for the lookups of one path.
struct Objects {
    verified: VerifiedObjects,
    /// The result of looking up the path's component at some position in some tree.
    entries: BTreeMap<(usize, ObjectId), Option<TreeEntry>>,
}

impl Objects {
    fn open(git_dir: &AbsPath) -> io::Result<Self> {
        Ok(Self { verified: VerifiedObjects::open(git_dir, MAX_SIZE)?, entries: BTreeMap::new() })
    }

    fn look_up(&mut self, root: ObjectId, path: &Path) -> io::Result<Option<TreeEntry>> {
        let mut current = (0, root);
        for (position, name) in path.iter().enumerate() {
            let tree_id = current.1;
            if !self.entries.contains_key(&(position, tree_id)) {
                let tree = self.verified.read(tree_id, Kind::Tree)?.unwrap_or_default();
                let mut entries = TreeRefIter::from_bytes(&tree, tree_id.kind()).map_while(Result::ok);
                let found = entries.find(|entry| entry.filename == name.as_bytes());
                self.entries.insert(
                    (position, tree_id),
                    found.map(|entry| (entry.mode.value(), entry.oid.to_owned())),
                );
            }
            let Some(Some(entry)) = self.entries.get(&(position, tree_id)) else { return Ok(None) };
            current = *entry;
        }
        Ok(Some(current))
    }
}
