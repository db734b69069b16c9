//! Path rules as the policy states them, before the file system is consulted.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::AbsPath;

/// What a rule does to its path. Within one layer a later variant overrides an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// An empty, writable folder of the sandbox's own takes the place of the host's.
    Private,
    /// Readable, and still writable if it was.
    Reveal,
    /// Readable and writable.
    ReadWrite,
    /// Readable, not writable.
    ReadOnly,
    /// Cannot be moved or removed. Grants nothing.
    DenyRename,
    /// Not writable. Grants nothing: what was hidden stays hidden.
    DenyWrite,
    /// Hidden.
    Deny,
}

impl Access {
    /// Whether the rule can make something of the host visible or writable.
    pub fn grants(self) -> bool {
        matches!(self, Self::Reveal | Self::ReadWrite | Self::ReadOnly)
    }
}

/// The layers of a policy, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layer {
    /// Airlock's own default.
    BuiltIn,
    /// An agent's profile.
    Profile,
    /// The user's policy file.
    User,
    /// The project's policy file, or the one given by `--policy`.
    Project,
    /// Command-line flags.
    Flag,
    /// A tool's own rules, in that tool's sandbox.
    Tool,
    /// What no policy can change. A denial here also covers every more specific grant.
    Fixed,
}

/// Where a rule came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The layer, which decides between rules for the same path.
    pub layer: Layer,
    /// For people: a file and line, a flag, or `built-in`.
    pub place: String,
}

impl Source {
    /// A rule of Airlock's own in `layer`.
    pub fn built_in(layer: Layer) -> Self {
        Self { layer, place: "built-in".to_owned() }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(out)
    }
}

/// One rule about one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathRule {
    /// The path as written, made absolute. Symlinks in it are followed when the plan is made.
    pub path: AbsPath,
    /// What the rule does.
    pub access: Access,
    /// Where it came from.
    pub source: Source,
}

impl PathRule {
    /// A rule of the built-in default.
    pub fn built_in(access: Access, path: AbsPath) -> Self {
        Self { path, access, source: Source::built_in(Layer::BuiltIn) }
    }
}

/// Everything a policy says about files, merged from all its layers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FsPolicy {
    /// The rules, in any order.
    pub rules: Vec<PathRule>,
    /// The launcher's home folder, without symlinks.
    pub home: AbsPath,
    /// Where to look for `.env` files to hide.
    pub dotenv: Option<crate::DotEnv>,
    /// Large read-only trees that are worth a mount of their own, for speed. Grants nothing.
    pub toolchains: Vec<AbsPath>,
    /// Read-only files that the sandbox sees as a copy of its own, with this text added. Grants nothing.
    pub amended: Vec<(AbsPath, String)>,
    /// Folders that another sandbox can write. No grant follows a symlink found in one.
    pub untrusted: Vec<AbsPath>,
}
