//! An absolute path that crosses a socket byte for byte, UTF-8 or not.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An absolute path. Paths sort by component, so a folder comes right before what it holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsPath(PathBuf);

impl AbsPath {
    /// `path`, if it is absolute.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        path.is_absolute().then(|| Self::at(path))
    }

    /// `path`, counted from `/` if it is relative.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self(Path::new("/").join(path).components().collect())
    }

    /// `path`, counted from this folder if it is relative.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        Self(self.0.join(path).components().collect())
    }

    /// The folder above, or `None` for `/`.
    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.to_owned()))
    }

    /// This path, then each folder above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        self.0.ancestors().map(|path| Self(path.to_owned()))
    }

    /// Whether this path lies strictly beneath `folder`.
    pub fn is_beneath(&self, folder: &Path) -> bool {
        self.0 != folder && self.0.starts_with(folder)
    }

    /// This path as seen from `folder`; a path outside `folder` is counted from `/`.
    pub fn relative_to(&self, folder: &Path) -> &Path {
        self.0.strip_prefix(folder).or_else(|_| self.0.strip_prefix("/")).unwrap_or(&self.0)
    }
}

impl Deref for AbsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Borrow<Path> for AbsPath {
    fn borrow(&self) -> &Path {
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
        serializer.serialize_bytes(self.0.as_os_str().as_bytes())
    }
}

impl<'de> Deserialize<'de> for AbsPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?.into_vec();
        Self::new(OsString::from_vec(bytes)).ok_or_else(|| de::Error::custom("path is not absolute"))
    }
}
