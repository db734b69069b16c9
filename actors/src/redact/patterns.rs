//! The byte strings to look for, compiled once for each set of secrets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, PatternID};
use airlock_base::Secret;
use arc_swap::ArcSwapOption;

use super::gram_filter::{GramFilter, PADDING};
use super::{Redaction, forms};

/// How many line-end bytes in a row any form can be broken by.
const LONGEST_BREAK: usize = 8;
/// How much of a form the automaton looks for.
const START: usize = 32;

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
    /// It knows only the start of each form, because it takes many times their size.
    automaton: NFA,
    /// For each of its patterns, the forms that start so.
    groups: Vec<Range<usize>>,
    longest_form: usize,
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
        let forms: Vec<(Secret, usize)> =
            sorted.into_iter().map(|(form, marker)| (Secret::new(&form), marker)).collect();
        let (mut starts, mut groups) = (Vec::new(), Vec::<Range<usize>>::new());
        for (index, form) in forms.iter().map(|(form, _)| form.expose()).enumerate() {
            let start = &form[..form.len().min(START)];
            match groups.last_mut().filter(|_| starts.last() == Some(&start)) {
                Some(group) => group.end += 1,
                None => {
                    starts.push(start);
                    groups.push(index..index + 1);
                }
            }
        }
        let automaton = NFA::builder().prefilter(false).build(&starts).map_err(io::Error::other)?;
        Ok(Self {
            filter: GramFilter::new(starts.iter().copied()),
            longest_form: forms.iter().map(|(form, _)| form.expose().len()).max().unwrap_or(0),
            forms,
            groups,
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

    /// Where forms are in the text, with their markers: by start, the longest first.
    pub(super) fn find(&self, padded: &[u8]) -> Vec<(Range<usize>, &str)> {
        let (text, mut at, mut found) = (&padded[..padded.len() - PADDING], 0, Vec::new());
        while let Some(sample) = self.filter.next(padded, at) {
            let mut state = self.start;
            at = sample + 1 - self.filter.stride;
            // The automaton reads no byte twice, however near the text comes to a match.
            while let Some(byte) = text.get(at).filter(|_| at <= sample || state != self.start) {
                (state, at) = (self.automaton.next_state(Anchored::No, state, *byte), at + 1);
                if self.automaton.is_match(state) {
                    found.extend((0..self.automaton.match_len(state)).filter_map(|index| {
                        self.complete(text, at, self.automaton.match_pattern(state, index))
                    }));
                }
            }
        }
        found.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
        found
    }

    /// The longest form that is there in full, of those whose start is `pattern` and ends at `end`.
    fn complete(&self, text: &[u8], end: usize, pattern: PatternID) -> Option<(Range<usize>, &str)> {
        let start = end - self.automaton.pattern_len(pattern);
        let mut group = self.forms[self.groups[pattern.as_usize()].clone()].iter();
        let (form, marker) = group.rfind(|(form, _)| text[start..].starts_with(form.expose()))?;
        Some((start..start + form.expose().len(), &self.markers[*marker].1))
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
        (text.len().saturating_sub(self.longest_form)..text.len()).find(begins_a_form).unwrap_or(text.len())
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

    /// Whether `text` holds a secret in any form.
    pub(crate) fn finds(&self, text: &OsStr) -> bool {
        self.current().is_some_and(|patterns| patterns.scrub(text.as_bytes()) != text.to_string_lossy())
    }

    /// A host's name redacted. It has lost its case.
    pub(crate) fn scrub_host(&self, host: &str) -> String {
        let patterns = self.current();
        let markers = patterns.iter().flat_map(|patterns| &patterns.markers);
        markers.fold(self.scrub(host), |host, (value, marker)| {
            host.replace(&*String::from_utf8_lossy(value.expose()), marker)
        })
    }
}
