//! The built-in tool through which git reaches the repositories of `ssh://` routes.

use airlock_base::AbsPath;
use airlock_proxy::GitAccess;
use serde::{Deserialize, Serialize};

use crate::language::ServiceUrl;

/// The first argument that makes Airlock's program act as the tool. The second is a [`GitSshSpec`] as JSON.
pub const GIT_SSH_ARGUMENT: &str = "__git-ssh";
/// The tool's name, which git runs instead of `ssh`.
pub const GIT_SSH_TOOL: &str = "airlock-git-ssh";

/// What the tool allows.
#[derive(Serialize, Deserialize)]
pub struct GitSshSpec {
    /// The repositories.
    pub remotes: Vec<(ServiceUrl, GitAccess)>,
    /// The workspace's repositories, whose commits show whether a push forces.
    pub git_dirs: Vec<AbsPath>,
}
