//! What the daemon needs in order to sign a session's commits and tags.

use std::ffi::OsString;

use airlock_base::{AbsPath, Secret};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The name under which `airlock` takes the place of `gpg` and `ssh-keygen` for a session's git.
pub const SIGNING_PROGRAM: &str = "airlock-sign";

/// The facts from the launch. The daemon reads git's configuration only when a session asks for a signature.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SigningSpec {
    /// The policy's `signing`. With `None`, signing is on if git's configuration signs commits or tags.
    pub is_on: Option<bool>,
    /// The user's home folder.
    pub home: AbsPath,
    /// The launcher's variables that git and the signing programs need.
    pub env: Vec<(OsString, Secret)>,
    /// The repository around the workspace.
    pub repository: Option<SigningRepository>,
}

/// A repository, and those of its settings that a session can change without a review, as they were at launch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SigningRepository {
    /// The git directory that holds the configuration.
    pub git_dir: AbsPath,
    /// The committer's email address, if the repository sets one.
    pub email: Option<String>,
    /// The URLs of the remotes, on which an `includeIf` can depend.
    pub remotes: RemotesDigest,
}

/// Identifies a set of URLs, which may contain passwords.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemotesDigest([u8; 32]);

impl RemotesDigest {
    /// The order of `urls` does not matter.
    pub fn new<'a>(urls: impl Iterator<Item = &'a str>) -> Self {
        let mut urls: Vec<&str> = urls.collect();
        urls.sort_unstable();
        Self(Sha256::digest(urls.join("\0")).into())
    }
}
