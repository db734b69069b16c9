//! Text without its line ends, and the way back to places in the original.

use super::gram_filter::PADDING;

#[derive(Default)]
pub struct Unwrapped {
    /// The text, then [`PADDING`].
    pub padded: Vec<u8>,
    /// For each line after the first: where it starts here, and where in the original.
    lines: Vec<(usize, usize)>,
}

impl Unwrapped {
    /// A run of more than `longest_break` line-end bytes is kept as one, which no pattern holds. So nothing
    /// is held back across any number of empty lines.
    pub fn fill(&mut self, original: &[u8], longest_break: usize) {
        self.padded.clear();
        self.lines.clear();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', original) {
            if end < start {
                continue;
            }
            self.padded.extend_from_slice(&original[start..end]);
            let run = original[end..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
            if run > longest_break {
                self.padded.push(b'\n');
            }
            start = end + run;
            self.lines.push((self.padded.len(), start));
        }
        self.padded.extend_from_slice(&original[start..]);
        self.padded.extend([0; PADDING]);
    }

    /// The start of the last line that starts at `place` or before, here and in the original.
    pub fn line_at(&self, place: usize) -> (usize, usize) {
        self.lines[..self.lines.partition_point(|(start, _)| *start <= place)]
            .last()
            .copied()
            .unwrap_or_default()
    }

    /// Where the byte at `place` is in the original.
    pub fn original(&self, place: usize) -> usize {
        let (here, there) = self.line_at(place);
        there + (place - here)
    }
}
