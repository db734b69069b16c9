//! Path rules as the policy states them, before the file system is consulted.

use std::cmp::Reverse;
use std::fmt;

use airlock_base::AbsPath;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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

    /// As a policy writes it, without the colon.
    pub fn word(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::ReadWrite => "rw",
            Self::Reveal | Self::ReadOnly => "ro",
            Self::DenyRename => "deny-rename",
            Self::DenyWrite => "deny-write",
            Self::Deny => "deny",
        }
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
    /// How many `base` steps lead to the file from the layer's own. A base is weaker than what builds on it.
    pub depth: u8,
    /// For people: a file and line, a flag, or `built-in`.
    pub place: String,
}

impl Source {
    /// The place of a rule that no file or flag holds.
    pub const BUILT_IN: &str = "built-in";

    /// A rule of `layer` itself, not of one of its bases.
    pub fn new(layer: Layer, place: impl Into<String>) -> Self {
        Self { layer, depth: 0, place: place.into() }
    }

    /// A rule of Airlock's own in `layer`.
    pub fn built_in(layer: Layer) -> Self {
        Self::new(layer, Source::BUILT_IN)
    }

    /// Of two rules for one path, the one for which this is greater wins.
    pub(crate) fn strength(&self) -> (Layer, Reverse<u8>) {
        (self.layer, Reverse(self.depth))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(out)
    }
}

/// One rule about one path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathRule {
    /// The path as written, made absolute. Symlinks in it are followed when the plan is made.
    pub path: AbsPath,
    /// What the rule does.
    pub access: Access,
    /// Where it came from.
    pub source: Source,
}

/// Most of a request is built-in rules, so a rule goes without the names of its fields, and such a one without its source.
impl Serialize for PathRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Source { layer, depth, place } = &self.source;
        let is_built_in = (*layer, *depth, place.as_str()) == (Layer::BuiltIn, 0, Source::BUILT_IN);
        (&self.path, self.access, (!is_built_in).then_some(&self.source)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PathRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (path, access, source): (_, _, Option<Source>) = Deserialize::deserialize(deserializer)?;
        Ok(Self { path, access, source: source.unwrap_or_else(|| Source::built_in(Layer::BuiltIn)) })
    }
}

impl PathRule {
    /// A rule of the built-in default.
    pub fn built_in(access: Access, path: AbsPath) -> Self {
        Self { path, access, source: Source::built_in(Layer::BuiltIn) }
    }

    /// A rule that no policy can change.
    pub fn fixed(access: Access, path: AbsPath) -> Self {
        Self { path, access, source: Source::built_in(Layer::Fixed) }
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
    /// Files that the sandbox gets with this content: in its own `/dev`, or in place of a read-only one. Grants nothing.
    pub provided: Vec<(AbsPath, serde_bytes::ByteBuf)>,
    /// Folders that another sandbox can write. No grant follows a symlink found in one.
    pub untrusted: Vec<AbsPath>,
    /// Folders that the last session may have written, and then protected by a policy that nobody approved.
    pub doubted: Vec<AbsPath>,
    /// Private folders that are kept on the host instead of in memory: the folder, and where it is kept.
    pub stand_ins: Vec<(AbsPath, AbsPath)>,
    /// Symlinks that take the place of hidden names: the name, and the link's text.
    pub links: Vec<(AbsPath, AbsPath)>,
    /// The top of a working tree, and its `info/exclude`, to which the sandbox's copy adds the hidden files.
    pub git_exclude: Option<(AbsPath, AbsPath)>,
}

impl FsPolicy {
    /// A policy of these rules alone.
    pub fn new(rules: Vec<PathRule>, home: AbsPath) -> Self {
        Self {
            rules,
            home,
            dotenv: None,
            toolchains: Vec::new(),
            amended: Vec::new(),
            provided: Vec::new(),
            untrusted: Vec::new(),
            doubted: Vec::new(),
            stand_ins: Vec::new(),
            links: Vec::new(),
            git_exclude: None,
        }
    }
}
