//! An absolute path that crosses a socket byte for byte, UTF-8 or not.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An absolute path with no `.`, doubled slash or final slash. That one spelling lets paths be compared as
/// bytes, and a copy is a count: a launch does both thousands of times. A folder sorts before all that it holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsPath(Arc<OsStr>);

impl AbsPath {
    /// `path`, if it is absolute.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        path.is_absolute().then(|| Self::from_root(path))
    }

    /// `path`, counted from `/` if it is relative.
    pub fn from_root(path: impl AsRef<Path>) -> Self {
        Self::extend(b"", path.as_ref())
    }

    /// `path`, counted from this folder if it is relative.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self::extend(if path.is_absolute() { b"" } else { self.stem() }, path)
    }

    fn extend(stem: &[u8], path: &Path) -> Self {
        let path = path.as_os_str().as_bytes();
        let mut bytes = Vec::with_capacity(stem.len() + path.len() + 1);
        bytes.extend_from_slice(stem);
        for name in path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.'])) {
            bytes.push(b'/');
            bytes.extend_from_slice(name);
        }
        Self(OsStr::from_bytes(if bytes.is_empty() { b"/" } else { &bytes }).into())
    }

    /// The bytes that the paths beneath this one start with, before a slash.
    fn stem(&self) -> &[u8] {
        self.0.as_bytes().strip_suffix(b"/").unwrap_or(self.0.as_bytes())
    }

    /// The folder above, or `None` for `/`.
    pub fn parent(&self) -> Option<Self> {
        self.ancestor_keys().nth(1).map(|parent| Self(parent.into()))
    }

    /// This path, then each folder above it.
    pub fn self_and_ancestors(&self) -> impl Iterator<Item = Self> {
        self.ancestor_keys().map(|path| Self(path.into()))
    }

    /// The same without copying, for looking up in a map of paths.
    pub fn ancestor_keys(&self) -> impl Iterator<Item = &OsStr> {
        let stem = self.stem();
        let ends = (0..=stem.len()).rev().filter(|end| stem.get(*end).is_none_or(|byte| *byte == b'/'));
        ends.map(|end| OsStr::from_bytes(&self.0.as_bytes()[..end.max(1)]))
    }

    /// Whether its last name is `name`.
    pub fn is_named(&self, name: &str) -> bool {
        self.stem().strip_suffix(name.as_bytes()).is_some_and(|rest| rest.ends_with(b"/"))
    }

    /// Whether this path is `folder`, or lies beneath it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.stem().strip_prefix(folder.stem()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// Whether this path lies strictly beneath `folder`.
    pub fn is_beneath(&self, folder: &Self) -> bool {
        self.0.len() != folder.0.len() && self.is_within(folder)
    }

    /// This path as seen from `folder`; a path outside `folder` is counted from `/`.
    pub fn relative_to(&self, folder: &Self) -> &Path {
        let start = if self.is_within(folder) { folder.stem().len() } else { 0 };
        Path::new(OsStr::from_bytes(self.stem().get(start + 1..).unwrap_or_default()))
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
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(out)
    }
}

impl fmt::Debug for AbsPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(3000) })]

        #[test]
        fn agrees_with_the_standard_librarys_paths(left in "[/a.-]{0,7}", right in "[/a.-]{0,4}") {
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
