//! The byte strings to look for, compiled once for each set of secrets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, PatternID};
use airlock_base::Secret;

use super::encodings::{self, length_to_match};
use super::prefilter::{PADDING, Prefilter};

/// The longest run of line-end bytes that may interrupt a form.
const MAX_LINE_BREAK: usize = 8;
/// How many bytes at the start of a form the automaton searches for.
const PREFIX_LENGTH: usize = 32;

/// Secrets, compiled for searching. The type has no `Debug`, because the automaton's `Debug` would print them.
pub struct Patterns {
    /// Each form, with the index of its marker, sorted by form.
    forms: Vec<(Secret, usize)>,
    /// Each value in lower case, and the `[REDACTED:NAME]` marker that replaces the value.
    pub(super) markers: Vec<(Secret, String)>,
    /// Matches only the prefix of each form, because an automaton is many times the size of its patterns.
    automaton: NFA,
    /// For each pattern of the automaton, the range of the forms that have it as their prefix.
    groups: Vec<Range<usize>>,
    longest_form: usize,
    start: StateID,
    filter: Prefilter,
    pub(super) max_line_break: usize,
}

impl Patterns {
    /// Compiles the secrets, each given with its name. If two secrets have the same value, the first name is used.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Self> {
        let (mut sorted, mut markers, mut max_line_break) = (BTreeMap::new(), Vec::new(), MAX_LINE_BREAK);
        for (name, value) in secrets.into_iter().filter(|(_, value)| length_to_match(value) > 0) {
            for form in encodings::of(value).into_iter().filter(|form| !form.is_empty()) {
                sorted.entry(form).or_insert(markers.len());
            }
            markers.push((Secret::new(&value.to_ascii_lowercase()), format!("[REDACTED:{name}]")));
            // The value's own runs of line ends must match too, and a terminal may turn each of their bytes into three.
            let breaks = value.split(|byte| !b"\r\n".contains(byte)).map(<[u8]>::len);
            max_line_break = max_line_break.max(3 * breaks.max().unwrap_or(0));
        }
        let forms: Vec<(Secret, usize)> =
            sorted.into_iter().map(|(form, marker)| (Secret::new(&form), marker)).collect();
        let (mut prefixes, mut groups) = (Vec::new(), Vec::<Range<usize>>::new());
        for (index, form) in forms.iter().map(|(form, _)| form.expose()).enumerate() {
            let prefix = &form[..form.len().min(PREFIX_LENGTH)];
            match groups.last_mut().filter(|_| prefixes.last() == Some(&prefix)) {
                Some(group) => group.end += 1,
                None => {
                    prefixes.push(prefix);
                    groups.push(index..index + 1);
                }
            }
        }
        let automaton = NFA::builder().prefilter(false).build(&prefixes).map_err(io::Error::other)?;
        Ok(Self {
            filter: Prefilter::new(prefixes.iter().copied()),
            longest_form: forms.iter().map(|(form, _)| form.expose().len()).max().unwrap_or(0),
            forms,
            groups,
            markers,
            start: automaton.start_state(Anchored::No).map_err(io::Error::other)?,
            automaton,
            max_line_break,
        })
    }

    /// The range and the marker of each form in the text, sorted by start and then longest first.
    pub(super) fn find(&self, padded: &[u8]) -> Vec<(Range<usize>, &str)> {
        let (text, mut position, mut matches) = (&padded[..padded.len() - PADDING], 0, Vec::new());
        while let Some(sample) = self.filter.next_candidate(padded, position) {
            let mut state = self.start;
            position = sample + 1 - self.filter.stride;
            // The automaton reads no byte twice, however many near matches the text has.
            while let Some(byte) = text.get(position).filter(|_| position <= sample || state != self.start) {
                state = self.automaton.next_state(Anchored::No, state, *byte);
                position += 1;
                if self.automaton.is_match(state) {
                    matches.extend((0..self.automaton.match_len(state)).filter_map(|index| {
                        self.longest_full_match(text, position, self.automaton.match_pattern(state, index))
                    }));
                }
            }
        }
        matches.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        matches
    }

    /// The longest form that occurs in full, among the forms whose prefix is `pattern` and ends at `end`.
    fn longest_full_match(
        &self,
        text: &[u8],
        end: usize,
        pattern: PatternID,
    ) -> Option<(Range<usize>, &str)> {
        let start = end - self.automaton.pattern_len(pattern);
        let mut group = self.forms[self.groups[pattern.as_usize()].clone()].iter();
        let (form, marker) = group.rfind(|(form, _)| text[start..].starts_with(form.expose()))?;
        Some((start..start + form.expose().len(), &self.markers[*marker].1))
    }

    /// The start of the longest suffix of the text that more bytes could complete to a form.
    pub(super) fn partial_match_start(&self, padded: &[u8]) -> usize {
        let text = &padded[..padded.len() - PADDING];
        let begins_a_form = |start: &usize| {
            let tail = &text[*start..];
            if tail.len() >= self.filter.gram_length && !self.filter.may_match(&padded[*start..]) {
                return false;
            }
            let next = self.forms.partition_point(|(form, _)| form.expose() <= tail);
            self.forms.get(next).is_some_and(|(form, _)| form.expose().starts_with(tail))
        };
        (text.len().saturating_sub(self.longest_form)..text.len()).find(begins_a_form).unwrap_or(text.len())
    }
}
