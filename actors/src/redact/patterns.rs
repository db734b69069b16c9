//! The byte strings to look for, compiled once for a session.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use aho_corasick::{AhoCorasick, BuildError};
use airlock_sandbox::Secret;

use super::Redaction;

/// A shorter value would match ordinary output too often to be redacted sensibly.
pub const SHORTEST_SECRET: usize = 8;

/// A session's secrets, ready for searching. It has no `Debug`, because the automaton's prints them.
pub struct Patterns {
    /// Each value and its marker, sorted by value.
    entries: Vec<(Secret, String)>,
    automaton: AhoCorasick,
}

impl Patterns {
    /// Compiles the secrets, given by name.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a String, &'a Secret)>) -> Result<Self, BuildError> {
        let filled = secrets.into_iter().filter(|(_, value)| !value.expose().is_empty());
        let mut entries: Vec<_> =
            filled.map(|(name, value)| (value.clone(), format!("[REDACTED:{name}]"))).collect();
        entries.sort_by(|left, right| left.0.expose().cmp(right.0.expose()));
        let automaton = AhoCorasick::new(entries.iter().map(|(value, _)| value.expose()))?;
        Ok(Self { entries, automaton })
    }

    /// `text` redacted, for a log or a message.
    pub fn scrub(&self, text: impl AsRef<OsStr>) -> String {
        let (mut redaction, mut output) = (Redaction::default(), Vec::new());
        redaction.push(self, text.as_ref().as_bytes(), &mut output);
        redaction.finish(self, &mut output);
        String::from_utf8_lossy(&output).into_owned()
    }

    /// Every occurrence with its marker, overlapping ones too: by start, the longest first.
    pub(super) fn find(&self, bytes: &[u8]) -> Vec<(Range<usize>, &str)> {
        let mut found: Vec<_> = self.automaton.find_overlapping_iter(bytes).collect();
        found.sort_by_key(|found| (found.start(), std::cmp::Reverse(found.end()), found.pattern()));
        found
            .iter()
            .map(|found| (found.range(), self.entries[found.pattern().as_usize()].1.as_str()))
            .collect()
    }

    /// Where the longest tail of `bytes` starts that more bytes could turn into a secret.
    pub(super) fn open_tail(&self, bytes: &[u8]) -> usize {
        let begins_a_secret = |tail: &[u8]| {
            let next = self.entries.partition_point(|(value, _)| value.expose() <= tail);
            self.entries.get(next).is_some_and(|(value, _)| value.expose().starts_with(tail))
        };
        let earliest = bytes.len().saturating_sub(self.automaton.max_pattern_len());
        (earliest..bytes.len()).find(|start| begins_a_secret(&bytes[*start..])).unwrap_or(bytes.len())
    }
}
