//! The current directory, and paths without symlinks.

use crate::resolve::resolve;
use crate::{AbsPath, Context, IoError};

/// Returns the current directory. The kernel reports it with its symlinks resolved.
pub fn current_dir() -> Result<AbsPath, IoError> {
    std::env::current_dir().map(AbsPath::from_root).context("find the current directory")
}

/// Resolves the symlinks in `path`, whether or not the path exists.
pub fn real_path(path: &AbsPath) -> Result<AbsPath, IoError> {
    Ok(resolve(path).context(format_args!("look up {path}"))?.target)
}
