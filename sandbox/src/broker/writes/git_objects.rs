//! Keeps git from storing the copy that a sandbox sees instead of a secret.

use airlock_base::AbsPath;

use super::handler::{Attempt, Stop};
use crate::write_protocol::FromBroker;

/// The lengths of the name of a loose object in its folder, for SHA-1 and for SHA-256.
const OBJECT_NAME_LENGTHS: [usize; 2] = [38, 62];

impl Attempt<'_> {
    /// Fails if a new git object at `path` would store the copy of a hidden file.
    pub fn check_git_object(&self, path: &AbsPath) -> Result<(), Stop> {
        if path.file_name().is_some_and(|name| OBJECT_NAME_LENGTHS.contains(&name.len()))
            && path.iter().nth_back(2).is_some_and(|folder| folder == "objects")
        {
            self.handler.daemon.request(&FromBroker::CheckGitObject(path.clone()), &[])?;
        }
        Ok(())
    }
}
