//! What the broker does for the files that are hidden by their kind while a sandbox runs.

use airlock_base::AbsPath;
use airlock_journal::file::Place;

use super::handler::{Attempt, Stop};
use crate::secret_names::{NameKind, kind_by_name};
use crate::write_protocol::FromBroker;

/// The lengths of the name of a loose object in its folder, for SHA-1 and for SHA-256.
const OBJECT_NAME_LENGTHS: [usize; 2] = [38, 62];

impl Attempt<'_> {
    /// Call this before the sandbox gives the `file` the name `path`, or writes to it there.
    ///
    /// A key that the sandbox writes itself must not be hidden from it, so the daemon is told of such a file.
    pub fn prepare_for_name(&self, file: Place<'_>, path: &AbsPath) -> Result<(), Stop> {
        if kind_by_name(path).is_some_and(|kind| kind != NameKind::DotEnv)
            && !path.iter().any(|name| name == "node_modules")
            && let Some(status) = file.status()?
        {
            self.handler.daemon.request(&FromBroker::Wrote(status.id), &[])?;
        }
        Ok(())
    }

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
