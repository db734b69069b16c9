//! Decides from its name and its content whether one file is a secret.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};

use airlock_base::{AbsPath, is_absent};
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use super::redact::{HIDDEN_NOTICE, dotenv_names, redact_settings};
use crate::scan::open_regular_no_symlinks;
use crate::secret_names::{NameKind, kind_by_name};

/// A larger settings file is hidden as a whole.
const MAX_SETTINGS_SIZE: u64 = 512 << 10;
/// Only this much of a file is searched for a private key.
const MAX_KEY_OFFSET: u64 = 64 << 10;
/// These follow the kind of key in a PEM or PGP header, in a file of its own or in a JSON string.
const KEY_HEADER_ENDS: [&str; 2] = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
const OTHER_KEY_MARKS: [&str; 2] = ["PuTTY-User-Key-File-", "AGE-SECRET-KEY-1"];

/// Why a path is hidden.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SecretKind {
    /// A `.env` file.
    DotEnv,
    /// A file that contains a private key.
    PrivateKey,
    /// A file whose name says that it holds credentials.
    Credentials,
    /// A settings file that contains a secret.
    Settings,
    /// An entry of a tool's folder that only its owner may read.
    PrivateMode,
    /// A folder that cannot be searched for secrets.
    Unsearchable,
    /// A folder whose search has not finished.
    Pending,
}

impl SecretKind {
    /// Completes the sentence "It is hidden because".
    pub const fn reason(self) -> &'static str {
        match self {
            Self::DotEnv => "it is a .env file",
            Self::PrivateKey => "it contains a private key",
            Self::Credentials => "files with this name hold credentials",
            Self::Settings => "it contains a secret among its settings",
            Self::PrivateMode => "it is in a dot-folder, and its mode lets only its owner read it",
            Self::Unsearchable => {
                "it cannot be searched for secrets: it is unreadable, or on a network or FUSE file system"
            }
            Self::Pending => "it has not been searched for secrets yet",
        }
    }
}

/// A path that is hidden because of its kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretFile {
    /// Why the path is hidden.
    pub kind: SecretKind,
    /// The file without its secrets, if anything of it is shown.
    pub copy: Option<ByteBuf>,
}

/// Secrets by path.
pub type SecretFiles = BTreeMap<AbsPath, SecretFile>;

impl SecretFile {
    pub(crate) fn without_copy(kind: SecretKind) -> Self {
        Self { kind, copy: None }
    }

    /// Judges the file at `path` by its own name.
    pub(crate) fn at(path: &AbsPath) -> Option<Self> {
        Self::read(path, path.file_name()?, kind_by_name(path)?)
    }

    /// Reads the file at `path`, which programs know as `name`. Returns `None` if it is gone or holds no secret.
    pub(crate) fn read(path: &AbsPath, name: &OsStr, name_kind: NameKind) -> Option<Self> {
        let (kind, limit) = match name_kind {
            NameKind::Credentials => return Some(Self::without_copy(SecretKind::Credentials)),
            NameKind::DotEnv => (SecretKind::DotEnv, MAX_SETTINGS_SIZE),
            NameKind::Settings => (SecretKind::Settings, MAX_SETTINGS_SIZE),
            NameKind::PossibleKey => (SecretKind::PrivateKey, MAX_KEY_OFFSET),
        };
        let text = match read_start(path, limit) {
            Ok(text) => text,
            Err(error) if is_absent(&error) => return None,
            Err(_) => return Some(Self::without_copy(kind)),
        };
        // The redactor would miss the secrets of a file in UTF-16, which has a zero in every other byte.
        let is_complete_text = (text.len() as u64) < limit && !text.contains(&0);
        let copy = match kind {
            SecretKind::DotEnv if is_complete_text => dotenv_names(&text),
            SecretKind::DotEnv => HIDDEN_NOTICE.into(),
            SecretKind::Settings if is_complete_text => redact_settings(name, &text)?,
            SecretKind::Settings => return Some(Self::without_copy(kind)),
            _ => return contains_private_key(&text).then(|| Self::without_copy(kind)),
        };
        Some(Self { kind, copy: Some(copy.into()) })
    }

    /// What the sandbox reads where the file's name cannot be hidden. A file that cannot be opened would make `tar` and
    /// `cp -r` fail.
    pub fn copy_or_notice(&self) -> ByteBuf {
        self.copy.clone().unwrap_or_else(|| ByteBuf::from(HIDDEN_NOTICE))
    }
}

fn read_start(path: &AbsPath, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    let file = match open_regular_no_symlinks(path) {
        // This is not a regular file, so it has no content.
        Err(error) if error.kind() == ErrorKind::Other => return Err(ErrorKind::NotFound.into()),
        result => result?,
    };
    let mut text = Zeroizing::new(Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1));
    file.take(limit).read_to_end(&mut text)?;
    Ok(text)
}

/// A header counts only before a line end, so a script that looks for the header is not taken for a key.
fn contains_private_key(text: &[u8]) -> bool {
    let has_header = |header_end: &&str| {
        memmem::find_iter(text, header_end)
            .any(|start| matches!(text[start + header_end.len()..], [b'\n' | b'\r', ..] | [b'\\', b'n', ..]))
    };
    KEY_HEADER_ENDS.iter().any(has_header)
        || OTHER_KEY_MARKS.iter().any(|mark| memmem::find(text, mark.as_bytes()).is_some())
}
