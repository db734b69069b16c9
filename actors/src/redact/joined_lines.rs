//! Text with its line ends removed, and the mapping back to positions in the original.

use super::prefilter::PADDING;

#[derive(Default)]
pub struct JoinedLines {
    /// The text, then [`PADDING`].
    pub padded: Vec<u8>,
    /// For each line after the first: its start in `padded`, and its start in the original.
    lines: Vec<(usize, usize)>,
}

impl JoinedLines {
    /// Replaces the content with `original`. A run of more than `max_line_break` line-end bytes is kept as one newline,
    /// which no pattern contains. Output is therefore never held back across an unlimited number of empty lines.
    pub fn fill(&mut self, original: &[u8], max_line_break: usize) {
        self.padded.clear();
        self.lines.clear();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', original) {
            if end < start {
                continue;
            }
            self.padded.extend_from_slice(&original[start..end]);
            let run = original[end..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
            if run > max_line_break {
                self.padded.push(b'\n');
            }
            start = end + run;
            self.lines.push((self.padded.len(), start));
        }
        self.padded.extend_from_slice(&original[start..]);
        self.padded.extend([0; PADDING]);
    }

    /// The start of the line that contains `position`, in `padded` and in the original.
    pub fn line_at(&self, position: usize) -> (usize, usize) {
        self.lines[..self.lines.partition_point(|(start, _)| *start <= position)]
            .last()
            .copied()
            .unwrap_or_default()
    }

    /// Where the byte at `position` is in the original.
    pub fn original(&self, position: usize) -> usize {
        let (joined_start, original_start) = self.line_at(position);
        original_start + (position - joined_start)
    }
}
