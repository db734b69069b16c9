//! Why a stand-in cannot be created.

use std::io;

use airlock_base::AbsPath;

use super::files;

/// Why the agent's state could not be copied into a stand-in.
#[derive(Debug, thiserror::Error)]
pub enum SeedError {
    #[error(
        "the disk that holds Airlock's state directory is full, so the agent's state cannot be \
         copied ({0}); make room there"
    )]
    DiskFull(io::Error),
    #[error("cannot copy the agent's state: {0}; try again")]
    Temporary(io::Error),
    #[error("cannot copy the agent's state: {0}: {1}; repair or remove that file")]
    File(AbsPath, io::Error),
    #[error("cannot make a copy of the agent's state in {0}: {1}; check that you can write there")]
    Folder(AbsPath, io::Error),
    #[error(
        "the login in {0} has a kind of credential that the proxy cannot add to requests; to let the \
         session read it, set network: {{agent_login: file}}"
    )]
    UnroutableLogin(AbsPath),
}

impl SeedError {
    /// Converts an error that occurred while copying the file `path`.
    pub fn at(path: &AbsPath) -> impl FnOnce(io::Error) -> Self {
        let path = path.clone();
        move |error| Self::unless_temporary(error, |error| Self::File(path, error))
    }

    /// Converts an error that occurred while writing in the folder `path`.
    pub fn in_folder(path: AbsPath) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::unless_temporary(error, |error| Self::Folder(path, error))
    }

    fn unless_temporary(error: io::Error, permanent: impl FnOnce(io::Error) -> Self) -> Self {
        match error {
            _ if files::is_full(&error) => Self::DiskFull(error),
            _ if files::is_temporary(&error) => Self::Temporary(error),
            _ => permanent(error),
        }
    }
}
