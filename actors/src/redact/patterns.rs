//! The byte strings to look for, compiled once for each set of secrets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use airlock_sandbox::Secret;
use arc_swap::ArcSwapOption;

use super::gram_filter::{GramFilter, PADDING};
use super::{Redaction, forms};

/// A shorter value would match ordinary output too often to be redacted sensibly.
pub const SHORTEST_SECRET: usize = 8;
/// How many line-end bytes in a row any form can be broken by.
const LONGEST_BREAK: usize = 8;

/// The length of `value` that counts towards [`SHORTEST_SECRET`].
pub fn length_to_match(value: &[u8]) -> usize {
    value.iter().filter(|byte| !b"\r\n".contains(byte)).count()
}

/// Secrets, ready for searching. It has no `Debug`, because the automaton's prints them.
pub struct Patterns {
    /// Each form and the number of its marker, sorted by form.
    forms: Vec<(Secret, usize)>,
    /// Each value in lower case, and its marker.
    markers: Vec<(Secret, String)>,
    automaton: NFA,
    start: StateID,
    filter: GramFilter,
    pub(super) longest_break: usize,
}

impl Patterns {
    /// Compiles the secrets, each given with its name. Of two with one value, the first names it.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Self> {
        let (mut sorted, mut markers, mut longest_break) = (BTreeMap::new(), Vec::new(), LONGEST_BREAK);
        for (name, value) in secrets.into_iter().filter(|(_, value)| length_to_match(value) > 0) {
            for form in forms::of(value).into_iter().filter(|form| !form.is_empty()) {
                sorted.entry(form).or_insert(markers.len());
            }
            markers.push((Secret::new(&value.to_ascii_lowercase()), format!("[REDACTED:{name}]")));
            // Its own empty lines, each of which a terminal may give two more bytes.
            let breaks = value.split(|byte| !b"\r\n".contains(byte)).map(<[u8]>::len);
            longest_break = longest_break.max(3 * breaks.max().unwrap_or(0));
        }
        let automaton = NFA::builder().prefilter(false).build(sorted.keys()).map_err(io::Error::other)?;
        Ok(Self {
            filter: GramFilter::new(sorted.keys().map(Vec::as_slice)),
            forms: sorted.iter().map(|(form, marker)| (Secret::new(form), *marker)).collect(),
            markers,
            start: automaton.start_state(Anchored::No).map_err(io::Error::other)?,
            automaton,
            longest_break,
        })
    }

    /// `text` redacted, for a log or a message.
    pub fn scrub(&self, text: &[u8]) -> String {
        let (mut redaction, mut output) = (Redaction::default(), Vec::new());
        redaction.push(self, text, &mut output);
        redaction.finish(self, &mut output);
        String::from_utf8_lossy(&output).into_owned()
    }

    /// For each place where a form ends, the longest such, with its marker: by start, the longest first.
    pub(super) fn find(&self, padded: &[u8]) -> Vec<(Range<usize>, &str)> {
        let (text, mut at, mut found) = (&padded[..padded.len() - PADDING], 0, Vec::new());
        while let Some(sample) = self.filter.next(padded, at) {
            let mut state = self.start;
            at = sample + 1 - self.filter.stride;
            // No byte is read twice, however near the text comes to a match.
            while let Some(byte) = text.get(at).filter(|_| at <= sample || state != self.start) {
                (state, at) = (self.automaton.next_state(Anchored::No, state, *byte), at + 1);
                found.extend(
                    self.longest_ending(state).map(|(form, marker)| {
                        (at - form.expose().len()..at, self.markers[*marker].1.as_str())
                    }),
                );
            }
        }
        found.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
        found
    }

    fn longest_ending(&self, state: StateID) -> Option<&(Secret, usize)> {
        let count =
            if self.automaton.is_match(state) { self.automaton.match_len(state) } else { return None };
        let ending =
            (0..count).map(|index| &self.forms[self.automaton.match_pattern(state, index).as_usize()]);
        ending.max_by_key(|(form, _)| form.expose().len())
    }

    /// Where the longest tail of the text starts that more bytes could turn into a form.
    pub(super) fn open_tail(&self, padded: &[u8]) -> usize {
        let text = &padded[..padded.len() - PADDING];
        let begins_a_form = |start: &usize| {
            let tail = &text[*start..];
            (tail.len() < self.filter.gram || self.filter.knows(&padded[*start..])) && {
                let next = self.forms.partition_point(|(form, _)| form.expose() <= tail);
                self.forms.get(next).is_some_and(|(form, _)| form.expose().starts_with(tail))
            }
        };
        (text.len().saturating_sub(self.automaton.max_pattern_len())..text.len())
            .find(begins_a_form)
            .unwrap_or(text.len())
    }
}

/// A session's patterns, which change when a secret does. It has none until it has a secret.
#[derive(Clone, Default)]
pub struct LivePatterns(Arc<ArcSwapOption<Patterns>>);

impl LivePatterns {
    pub(crate) fn current(&self) -> Option<Arc<Patterns>> {
        self.0.load_full()
    }

    pub(crate) fn replace(&self, patterns: Option<Patterns>) {
        self.0.store(patterns.map(Arc::new));
    }

    /// `text` redacted, for a log or a message.
    pub(crate) fn scrub(&self, text: impl AsRef<OsStr>) -> String {
        let text = text.as_ref();
        self.current()
            .map_or_else(|| text.to_string_lossy().into_owned(), |patterns| patterns.scrub(text.as_bytes()))
    }

    /// The same for a host's name, which has lost its case.
    pub(crate) fn scrub_host(&self, host: &str) -> String {
        let patterns = self.current();
        let markers = patterns.iter().flat_map(|patterns| &patterns.markers);
        markers.fold(self.scrub(host), |host, (value, marker)| {
            host.replace(&*String::from_utf8_lossy(value.expose()), marker)
        })
    }
}
