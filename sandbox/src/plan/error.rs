//! The reasons for which no plan can enforce a policy.

use std::io;

use airlock_base::AbsPath;

use crate::secrets::ScanError;

/// Why no plan can enforce a policy.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// The path of a rule could not be resolved.
    #[error("cannot look up {path}: {cause}; repair that path, or remove the rule that names it")]
    Lookup {
        /// The path.
        path: AbsPath,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A folder could not be searched for secrets.
    #[error("cannot search {folder} for secrets: {cause}; repair or move that folder")]
    Scan {
        /// The folder.
        folder: AbsPath,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The paths that match a rule's wildcards could not be found.
    #[error(
        "{location}: cannot search for {pattern}: {cause}; name fewer files, or the folder that they are in"
    )]
    Search {
        /// Where the rule is written.
        location: String,
        /// The rule's path, with its wildcards.
        pattern: String,
        /// Why the search failed.
        cause: io::Error,
    },
    /// A grant follows a symlink that a sandbox could point anywhere.
    #[error(
        "{location}: the rule leads through {link}, a symlink that a sandbox can replace; \
         if you mean {target}, name that instead"
    )]
    ReplaceableSymlink {
        /// Where the rule is written.
        location: String,
        /// The symlink.
        link: AbsPath,
        /// The path that the rule currently resolves to.
        target: AbsPath,
    },
    /// A protected file in a writable folder has another hard link, which may be unprotected.
    #[error(
        "{path} is protected, but has a second name (a hard link) by which a sandbox could reach it; \
         remove that one, or replace this file with a copy of itself"
    )]
    HardLink {
        /// The protected file.
        path: AbsPath,
    },
    /// A rule restricts a path in `/dev` or `/proc` that does not come from the host.
    #[error("{location}: {path} cannot be restricted, as each sandbox has its own; remove the rule")]
    BuiltInPath {
        /// Where the rule is written.
        location: String,
        /// The path of the rule.
        path: AbsPath,
    },
    /// The command's working directory would not be visible in the sandbox.
    #[error(
        "the current directory {cwd} is hidden from the sandbox ({}); \
         start from another folder, or pass --allow-write with this one",
        location.as_deref().unwrap_or("no rule makes it readable")
    )]
    HiddenDirectory {
        /// The working directory.
        cwd: AbsPath,
        /// Where the rule that hides the directory is written, or `None` if no rule covers the directory.
        location: Option<String>,
    },
}

impl From<ScanError> for PlanError {
    fn from(ScanError { folder, cause }: ScanError) -> Self {
        Self::Scan { folder, cause }
    }
}
