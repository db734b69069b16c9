//! The state of redacting one stream.

use super::Patterns;
use super::unwrapped::Unwrapped;

/// Almost any character can start some form, and any line end could be a wrapped one. If finished lines were
/// held back for that, a tool that prints one and waits would hang. So up to this many characters at the
/// end of a line go out, and if a form does go on in the next line, it is redacted from there.
const LET_THROUGH: usize = 3;

/// Holds back only a tail that could still become a secret, so that a prompt appears at once. However
/// the input is split, the output is the same.
#[derive(Default)]
pub struct Redaction {
    held: Vec<u8>,
    /// How much of `held` has gone out, or has a marker standing for it.
    done: usize,
    text: Unwrapped,
}

impl Redaction {
    /// Takes more input, and appends to `output` all that is now certain.
    pub fn push(&mut self, patterns: &Patterns, input: &[u8], output: &mut Vec<u8>) {
        self.held.extend_from_slice(input);
        self.text.fill(&self.held, patterns.longest_break);
        self.release(patterns, Some(patterns.open_tail(&self.text.padded)), output);
    }

    /// Ends the stream, and appends the rest to `output`.
    pub fn finish(&mut self, patterns: &Patterns, output: &mut Vec<u8>) {
        self.text.fill(&self.held, patterns.longest_break);
        self.release(patterns, None, output);
    }

    /// No form that starts before `tail` is incomplete.
    fn release(&mut self, patterns: &Patterns, tail: Option<usize>, output: &mut Vec<u8>) {
        let Self { held, done, text } = self;
        let redacted_from = |start: usize| text.original(text.line_at(start + LET_THROUGH).0.max(start));
        for (found, marker) in patterns.find(&text.padded) {
            let end = text.original(found.end - 1) + 1;
            if tail.is_none_or(|tail| found.start < tail) && end > *done {
                output.extend_from_slice(&held[*done..redacted_from(found.start).clamp(*done, end)]);
                output.extend_from_slice(marker.as_bytes());
                *done = end;
            }
        }
        let (kept, certain) =
            tail.map_or((held.len(), held.len()), |tail| (text.original(tail), redacted_from(tail)));
        output.extend_from_slice(&held[*done..certain.max(*done)]);
        *done = certain.max(*done) - kept;
        held.drain(..kept);
    }
}
