//! Splits a program's output between characters and escape sequences, never inside one.
//!
//! The emulator is therefore always in a state from which a newly attached terminal can continue, and a sequence that
//! never ends cannot fill the emulator's memory.

use memchr::{memchr3, memrchr};

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
/// A longer sequence is an image or a clipboard's content, which the emulator has no use for.
const MAX_SEQUENCE_LENGTH: usize = 16 << 10;

#[derive(Default)]
pub struct SequenceSplitter {
    unfinished: Vec<u8>,
    /// Whether the rest of a sequence that is too long is being discarded.
    is_skipping: bool,
}

impl SequenceSplitter {
    /// Adds output, and returns the characters and sequences that are complete.
    pub fn push(&mut self, mut output: &[u8]) -> Vec<u8> {
        if self.is_skipping {
            let end = output.iter().position(|byte| [ESC, BELL, CANCEL, SUBSTITUTE].contains(byte));
            self.is_skipping = end.is_none();
            output = &output[end.unwrap_or(output.len())..];
        }
        self.unfinished.extend_from_slice(output);
        let length = complete_length(&self.unfinished);
        let complete = self.unfinished.drain(..length).collect();
        if self.unfinished.len() > MAX_SEQUENCE_LENGTH {
            // The ESC that began the discarded sequence is kept, because it may also have ended the previous sequence.
            self.unfinished = vec![ESC, CANCEL];
            self.is_skipping = true;
        }
        complete
    }

    /// The beginning of a character or sequence that is not complete yet.
    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }
}

/// The length of `output` without an incomplete character or sequence at its end. An ESC ends any earlier sequence, so
/// only the last ESC matters.
fn complete_length(output: &[u8]) -> usize {
    match memrchr(ESC, output) {
        Some(start) if !is_finished(&output[start + 1..]) => start,
        _ => {
            let starts_a_character = |start: &usize| {
                str::from_utf8(&output[*start..])
                    .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
            };
            (output.len().saturating_sub(3)..output.len()).find(starts_a_character).unwrap_or(output.len())
        }
    }
}

/// Whether an escape sequence is complete. `sequence` is the bytes after its ESC.
fn is_finished(sequence: &[u8]) -> bool {
    let mut printable = sequence.iter().filter(|byte| (b' '..=b'~').contains(*byte));
    let ends_at = |finals: std::ops::RangeInclusive<u8>| move |byte: &u8| finals.contains(byte);
    let has_final = match printable.next() {
        Some(b'[') => printable.any(ends_at(b'@'..=b'~')),
        Some(b' '..=b'/') => printable.any(ends_at(b'0'..=b'~')),
        Some(b']') => {
            let text =
                sequence.iter().position(|byte| *byte == b']').map_or(sequence, |start| &sequence[start..]);
            memchr3(BELL, CANCEL, SUBSTITUTE, text).is_some()
        }
        None | Some(b'P' | b'X' | b'^' | b'_') => false,
        Some(_) => true,
    };
    has_final || memchr::memchr2(CANCEL, SUBSTITUTE, sequence).is_some()
}
