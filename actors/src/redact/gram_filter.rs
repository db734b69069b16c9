//! Skips text in which no pattern can start, by looking at only a few of its bytes.
//!
//! The text is sampled every `stride` bytes. Wherever a pattern starts, one sample falls within its first
//! `stride` bytes, and is then one of the short runs of bytes that were noted for it. The automaton's own
//! prefilters give up at this number of patterns.

use std::collections::HashSet;

/// The table has two to the power of this many bits, which fits the fastest cache.
const TABLE_BITS: u32 = 17;
const WORDS: usize = 1 << (TABLE_BITS - 6);
const LONGEST_STRIDE: usize = 24;
/// How many bytes must follow the text, so that a sample can be read as one word anywhere in it.
pub const PADDING: usize = 8;

pub struct GramFilter {
    pub stride: usize,
    /// The length of a sample.
    pub gram: usize,
    mask: u64,
    table: Box<[u64; WORDS]>,
    grams: HashSet<u64>,
}

impl GramFilter {
    /// No pattern is empty.
    pub fn new<'a>(patterns: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let shortest = patterns.clone().map(<[u8]>::len).min().unwrap_or(usize::MAX);
        let gram = (shortest.saturating_sub(3) / 2 + 2).min(shortest).min(8);
        let stride = (shortest - gram + 1).min(LONGEST_STRIDE);
        let mut filter = Self {
            stride,
            gram,
            mask: u64::MAX >> (64 - 8 * gram),
            table: Box::new([0; WORDS]),
            grams: HashSet::new(),
        };
        for run in patterns.flat_map(|pattern| pattern.windows(gram).take(stride)) {
            let mut word = [0; 8];
            word[..gram].copy_from_slice(run);
            let sample = u64::from_le_bytes(word);
            filter.table[slot(sample) >> 6] |= 1 << (slot(sample) & 63);
            filter.grams.insert(sample);
        }
        filter
    }

    /// Whether a pattern could start with the bytes at the start of `padded`, or hold them early on.
    #[inline]
    pub fn knows(&self, padded: &[u8]) -> bool {
        padded.first_chunk().is_some_and(|word| {
            let sample = u64::from_le_bytes(*word) & self.mask;
            self.table[slot(sample) >> 6] >> (slot(sample) & 63) & 1 == 1 && self.grams.contains(&sample)
        })
    }

    /// The first sample at which a pattern that starts at `from` or later may have been met.
    pub fn next(&self, padded: &[u8], from: usize) -> Option<usize> {
        let (mut at, end) = (from + self.stride - 1, padded.len().saturating_sub(PADDING));
        while at < end {
            if self.knows(&padded[at..]) {
                return Some(at);
            }
            at += self.stride;
        }
        None
    }
}

#[inline]
fn slot(sample: u64) -> usize {
    (sample.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize
}
