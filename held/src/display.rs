//! Describes a held change for the person who reviews it.

use airlock_base::escape_invalid_utf8;
use airlock_journal::changes::FilePatch;
use sha2::{Digest, Sha256};

use crate::content::{Content, ContentKind};
use crate::review::Change;

impl Change {
    /// A sentence about what the hunks do not show: the file's type and mode, or why it cannot be read.
    pub fn describe_file(&self) -> Option<String> {
        match (&self.problem, self.host.as_ref().map(describe_kind), self.version.as_ref().map(describe_kind))
        {
            (Some(problem), ..) => Some(format!("It cannot be shown: {problem}")),
            (_, Some(old), Some(new)) if old != new => Some(format!("It was {old}, and becomes {new}.")),
            (_, None, Some(new)) => Some(format!("It is {new}.")),
            _ => None,
        }
    }

    /// The hunks of a unified diff. Even a binary file is shown, and control characters are not escaped yet.
    pub fn hunks(&self) -> String {
        let [old, new] = [&self.host, &self.version]
            .map(|content| content.as_ref().map_or(&[][..], |content| &content.bytes));
        escape_invalid_utf8(&FilePatch::hunks(old, new).text)
    }

    /// Identifies both versions, so that a decision can be tied to what the reviewer has seen.
    pub fn fingerprint(&self) -> String {
        let versions = [&self.host, &self.version]
            .map(|content| content.as_ref().map(|content| (describe_kind(content), content.digest())));
        hex::encode(Sha256::digest(format!("{:?} {versions:?}", self.path)))
    }
}

fn describe_kind(content: &Content) -> String {
    match content.kind {
        ContentKind::File(mode) => format!("a file with mode {mode:03o}"),
        ContentKind::Symlink => "a symlink".to_owned(),
    }
}
