//! Reads the objects of a repository in which a session can forge any object. Each is checked against its id.

use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, compute_hash};

use super::command::{GitProcess, git};
use crate::AbsPath;

/// A running `git cat-file`.
pub struct VerifiedObjects {
    process: GitProcess,
    max_size: u64,
}

impl VerifiedObjects {
    /// Reading an object of more than `max_size` bytes is an error.
    pub fn open(git_dir: &AbsPath, max_size: u64) -> io::Result<Self> {
        Ok(Self { process: GitProcess::start(git(git_dir)?.args(["cat-file", "--batch"]))?, max_size })
    }

    /// Returns `None` if the object is missing, has another kind, or does not have its id.
    pub fn read(&mut self, id: ObjectId, kind: Kind) -> io::Result<Option<Vec<u8>>> {
        self.process.input.write_all(format!("{id}\n").as_bytes())?;
        // Git writes nothing more until the next request, so the buffer cannot take too much.
        let mut output = BufReader::new(&mut self.process.output);
        let mut header = String::new();
        output.read_line(&mut header)?;
        if header.ends_with(" missing\n") {
            return Ok(None);
        }
        let size = header.trim_end().rsplit(' ').next().and_then(|size| size.parse::<u64>().ok());
        let size = size
            .filter(|size| *size <= self.max_size)
            .ok_or_else(|| io::Error::other("git could not read an object"))?;
        let mut object = vec![0; size as usize + 1];
        output.read_exact(&mut object)?;
        object.pop();
        Ok(compute_hash(id.kind(), kind, &object).is_ok_and(|actual| actual == id).then_some(object))
    }

    /// Whether the parents that the commits themselves name lead from `tip` to `ancestor`. Grafts, replace refs and
    /// commit graphs have no effect. Returns `None` if the repository lacks the commit `tip`.
    pub fn descends_from(&mut self, tip: ObjectId, ancestor: ObjectId) -> io::Result<Option<bool>> {
        let (mut pending, mut seen) = (VecDeque::from([tip]), HashSet::from([tip]));
        while let Some(id) = pending.pop_front() {
            if id == ancestor {
                return Ok(Some(true));
            }
            match self.read(id, Kind::Commit)? {
                Some(commit) => {
                    let parents = CommitRefIter::from_bytes(&commit, id.kind()).parent_ids();
                    pending.extend(parents.filter(|parent| seen.insert(*parent)));
                }
                None if id == tip => return Ok(None),
                // A shallow clone lacks the older commits.
                None => {}
            }
        }
        Ok(Some(false))
    }
}
