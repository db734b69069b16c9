//! Why a file is held. This is part of the stored format of held changes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What makes a file held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldReason {
    /// A repository's configuration.
    GitConfig,
    /// The file that git renames to a held file once it is complete.
    GitLock,
    /// A git hook.
    GitHook,
    /// A `.git` or `commondir` file.
    GitPointer,
    /// The remaining steps of a rebase, or the options of a rebase or a cherry-pick.
    GitSequencer,
    /// A remote that is defined in a file of its own.
    GitRemote,
    /// A symlink in a git directory.
    GitSymlink,
    /// A repository's `info/exclude`. Every change reaches the host, but each side also has lines that Airlock adds.
    GitExclude,
    /// A file of a manager of git hooks.
    HookManager,
    /// A file that a shell's extension runs on entering the folder.
    Shell,
    /// An editor's tasks or settings.
    Editor,
    /// An agent's settings, hooks, skills or servers.
    Agent,
    /// One of Airlock's policies.
    Policy,
    /// The workspace's approved policy. Its approval records its restrictions, so no other version can drop them.
    ApprovedPolicy,
    /// A file that these held settings name, or are a symlink to.
    NamedBy(String),
    /// The `hold:` rule at this location covers the file.
    Rule(String),
}

impl HoldReason {
    /// Whether git reads the file only as part of the git directory or the working tree that it is in.
    pub fn is_part_of_repository(&self) -> bool {
        use HoldReason::*;
        matches!(self, GitConfig | GitLock | GitHook | GitPointer | GitSequencer | GitRemote | GitExclude)
    }
}

impl fmt::Display for HoldReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::GitConfig | Self::GitLock => "git's configuration can run programs and redirect pushes",
            Self::GitHook => "git runs hooks",
            Self::GitPointer => "it chooses the configuration and the hooks that git uses",
            Self::GitSequencer => "git can run programs from it when a rebase or a cherry-pick continues",
            Self::GitRemote => "it defines a git remote",
            Self::GitSymlink => "git would read and write through this symlink",
            Self::GitExclude => "it lists the files that git ignores",
            Self::HookManager => "a manager of git hooks runs it",
            Self::Shell => "a shell can run it on entering the folder",
            Self::Editor => "an editor can run commands from it",
            Self::Agent => "an agent can run commands from it",
            Self::Policy | Self::ApprovedPolicy => "it decides what later sessions may do",
            Self::NamedBy(settings) => return write!(out, "{settings} refers to it"),
            Self::Rule(location) => return write!(out, "a hold: rule covers it ({location})"),
        })
    }
}
