//! Skips text in which no pattern can start, by reading only some of its bytes.
//!
//! The text is sampled every `stride` bytes. Wherever a pattern starts, one sample begins within the pattern's first
//! `stride` bytes, and so equals one of the n-grams that were recorded for the pattern. The automaton's own prefilters
//! do not work with this many patterns.

use std::collections::HashSet;

/// The base-2 logarithm of the number of bits in the table. A table of this size fits in the L1 cache.
const TABLE_BITS: u32 = 17;
const WORDS: usize = 1 << (TABLE_BITS - 6);
const MAX_STRIDE: usize = 24;
/// How many bytes must follow the text, so that a sample can be read as one word anywhere in it.
pub const PADDING: usize = 8;

pub struct Prefilter {
    /// The distance between two samples.
    pub stride: usize,
    /// The length of a sample.
    pub gram_length: usize,
    /// Selects the bytes of a sample from a little-endian word.
    mask: u64,
    /// A bit for the hash of each n-gram, which rejects most samples without a lookup in `grams`.
    table: Box<[u64; WORDS]>,
    grams: HashSet<u64>,
}

impl Prefilter {
    /// No pattern may be empty.
    pub fn new<'a>(patterns: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let shortest = patterns.clone().map(<[u8]>::len).min().unwrap_or(usize::MAX);
        // Longer samples match by chance less often, and shorter samples allow a longer stride. So a sample is about
        // half as long as the shortest pattern, and at most one word.
        let gram_length = shortest.div_ceil(2).max(2).min(shortest).min(size_of::<u64>());
        let stride = (shortest - gram_length + 1).min(MAX_STRIDE);
        let mut filter = Self {
            stride,
            gram_length,
            mask: u64::MAX >> (64 - 8 * gram_length),
            table: Box::new([0; WORDS]),
            grams: HashSet::new(),
        };
        for window in patterns.flat_map(|pattern| pattern.windows(gram_length).take(stride)) {
            let mut word = [0; 8];
            word[..gram_length].copy_from_slice(window);
            let sample = u64::from_le_bytes(word);
            let bit = bit_index(sample);
            filter.table[bit / 64] |= 1 << (bit % 64);
            filter.grams.insert(sample);
        }
        filter
    }

    /// Whether the sample at the start of `padded` occurs near the start of any pattern.
    #[inline]
    pub fn may_match(&self, padded: &[u8]) -> bool {
        padded.first_chunk().is_some_and(|word| {
            let sample = u64::from_le_bytes(*word) & self.mask;
            let bit = bit_index(sample);
            let is_in_table = self.table[bit / 64] & (1 << (bit % 64)) != 0;
            is_in_table && self.grams.contains(&sample)
        })
    }

    /// The position of the first sample that may be part of a pattern which starts at `from` or later.
    pub fn next_candidate(&self, padded: &[u8], from: usize) -> Option<usize> {
        let (mut position, end) = (from + self.stride - 1, padded.len().saturating_sub(PADDING));
        while position < end {
            if self.may_match(&padded[position..]) {
                return Some(position);
            }
            position += self.stride;
        }
        None
    }
}

/// Hashes a sample to the index of its bit in the table.
#[inline]
fn bit_index(sample: u64) -> usize {
    (sample.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize
}
