//! The result of judging a change.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::rule::PathRule;

/// The type of the entry that a change creates, modifies or removes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file, a named pipe or a socket.
    File,
    /// A folder. It is never held, because it is inert until it contains a file.
    Folder,
    /// A symlink. It is also restricted above a restricted path, which it could make lead anywhere.
    Symlink,
}

/// What happens to a change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The change is made on the host.
    Allowed,
    /// The session gets its own version of the file.
    Held(Hold),
    /// This rule forbids the change.
    Refused(PathRule),
}

/// How one file is held. This is part of the stored format of held changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// Why the file is held, which also decides whether a change can reach the host unasked.
    pub reason: HoldReason,
    /// How many levels above the file its *base folder* is: the folder in which the held name starts. For
    /// `web/.vscode/tasks.json` that is `web`, two levels up.
    pub depth: usize,
}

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
