//! A normalized absolute path. It is serialized as bytes, so it need not be UTF-8.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An absolute path with no `.` component, repeated slash or trailing slash.
///
/// Normalization lets paths be compared as bytes, and cloning only increments a reference count. A launch does both
/// thousands of times. A folder sorts before every path inside it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsPath(Arc<OsStr>);

impl AbsPath {
    /// Normalizes `path`. Returns `None` if it is relative.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        path.is_absolute().then(|| Self::from_root(path))
    }

    /// Normalizes `path`. A relative path is taken as relative to `/`.
    pub fn from_root(path: impl AsRef<Path>) -> Self {
        Self::append_normalized(b"", path.as_ref())
    }

    /// Appends `path` to this path. An absolute `path` replaces this path.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self::append_normalized(if path.is_absolute() { b"" } else { self.as_prefix() }, path)
    }

    fn append_normalized(prefix: &[u8], path: &Path) -> Self {
        let path = path.as_os_str().as_bytes();
        let mut bytes = Vec::with_capacity(prefix.len() + path.len() + 1);
        bytes.extend_from_slice(prefix);
        for name in path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.'])) {
            bytes.push(b'/');
            bytes.extend_from_slice(name);
        }
        Self(OsStr::from_bytes(if bytes.is_empty() { b"/" } else { &bytes }).into())
    }

    /// The path's bytes without a trailing slash, so empty for `/`. Every descendant starts with these bytes and a
    /// slash.
    fn as_prefix(&self) -> &[u8] {
        self.0.as_bytes().strip_suffix(b"/").unwrap_or(self.0.as_bytes())
    }

    /// Returns the parent folder, or `None` for `/`.
    pub fn parent(&self) -> Option<Self> {
        self.ancestor_keys().nth(1).map(|parent| Self(parent.into()))
    }

    /// Iterates over this path and then each of its ancestors, up to `/`.
    pub fn self_and_ancestors(&self) -> impl Iterator<Item = Self> {
        self.ancestor_keys().map(|path| Self(path.into()))
    }

    /// Like [`Self::self_and_ancestors`], but without allocating. The items can be looked up in a map keyed by
    /// `AbsPath`.
    pub fn ancestor_keys(&self) -> impl Iterator<Item = &OsStr> {
        let bytes = self.as_prefix();
        let ends = (0..=bytes.len()).rev().filter(|end| bytes.get(*end).is_none_or(|byte| *byte == b'/'));
        // The root is the only ancestor that includes the slash at which it ends.
        ends.map(|end| OsStr::from_bytes(&self.0.as_bytes()[..end.max(1)]))
    }

    /// Whether the last component is `name`.
    pub fn is_named(&self, name: &str) -> bool {
        self.as_prefix().strip_suffix(name.as_bytes()).is_some_and(|rest| rest.ends_with(b"/"))
    }

    /// Whether this path is `folder` or a descendant of `folder`.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.as_prefix().strip_prefix(folder.as_prefix()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// Whether this path is a descendant of `folder`, and not `folder` itself.
    pub fn is_beneath(&self, folder: &Self) -> bool {
        self.0.len() != folder.0.len() && self.is_within(folder)
    }

    /// Returns this path relative to `folder`. A path outside `folder` is returned relative to `/`.
    pub fn relative_to(&self, folder: &Self) -> &Path {
        let start = if self.is_within(folder) { folder.as_prefix().len() } else { 0 };
        Path::new(OsStr::from_bytes(self.as_prefix().get(start + 1..).unwrap_or_default()))
    }

    /// Returns this path without its leading slash.
    pub fn relative_to_root(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0.as_bytes()[1..]))
    }

    /// Returns where this path is in `tree`, a folder that stores files by their absolute paths.
    pub fn stored_in(&self, tree: &Self) -> Self {
        tree.join(self.relative_to_root())
    }

    /// Formats this path for a message: relative to `folder` if it is beneath `folder`, and otherwise in full.
    pub fn display_from(&self, folder: &Self) -> String {
        if self.is_beneath(folder) {
            self.relative_to(folder).display().to_string()
        } else {
            self.to_string()
        }
    }
}

impl Deref for AbsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&*self.0)
    }
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl Borrow<OsStr> for AbsPath {
    fn borrow(&self) -> &OsStr {
        &self.0
    }
}

impl fmt::Display for AbsPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

impl fmt::Debug for AbsPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Serialize for AbsPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

impl<'de> Deserialize<'de> for AbsPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?.into_vec();
        Self::new(OsString::from_vec(bytes)).ok_or_else(|| de::Error::custom("path is not absolute"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(3000)
        })]

        #[test]
        fn behaves_like_std_path(left in "[/a.-]{0,7}", right in "[/a.-]{0,4}") {
            let (path, folder) = (AbsPath::from_root(&left), AbsPath::from_root(&right));
            prop_assert_eq!(&*path, Path::new("/").join(&left));
            prop_assert_eq!(&*path.join(&right), (*path).join(&right));
            prop_assert!(path.ancestor_keys().eq(path.ancestors().map(Path::as_os_str)));
            prop_assert_eq!(path.is_within(&folder), path.starts_with(&folder));
            prop_assert_eq!(path.is_beneath(&folder), path.starts_with(&folder) && *path != *folder);
            if let Ok(rest) = path.strip_prefix(&folder) {
                prop_assert_eq!(path.relative_to(&folder), rest);
                prop_assert!(folder <= path);
            }
        }
    }
}
