//! The state of redacting one stream.

use zeroize::{Zeroize, Zeroizing};

use super::Patterns;

/// Holds back only a tail that could still become a secret, so that a prompt appears at once. However
/// the input is split, the output is the same.
#[derive(Default)]
pub struct Redaction {
    held: Zeroizing<Vec<u8>>,
    /// How much of `held` a marker already stands for.
    covered: usize,
}

impl Redaction {
    /// Takes more input, and appends to `output` all that is now certain.
    pub fn push(&mut self, patterns: &Patterns, input: &[u8], output: &mut Vec<u8>) {
        if self.held.capacity() < self.held.len() + input.len() {
            // Growing in place would leave the old bytes behind unwiped.
            self.held = Zeroizing::new([&self.held[..], input].concat());
        } else {
            self.held.extend_from_slice(input);
        }
        self.release(patterns, patterns.open_tail(&self.held), output);
    }

    /// Ends the stream, and appends the rest to `output`.
    pub fn finish(&mut self, patterns: &Patterns, output: &mut Vec<u8>) {
        self.release(patterns, self.held.len(), output);
        self.held.zeroize();
    }

    /// No secret that starts before `end` is incomplete.
    fn release(&mut self, patterns: &Patterns, end: usize, output: &mut Vec<u8>) {
        let mut done = self.covered;
        for (found, marker) in patterns.find(&self.held) {
            if found.start < end && found.end > done {
                output.extend_from_slice(&self.held[done.min(found.start)..found.start]);
                output.extend_from_slice(marker.as_bytes());
                done = found.end;
            }
        }
        output.extend_from_slice(&self.held[done.min(end)..end]);
        self.covered = done.saturating_sub(end);
        self.held.drain(..end);
    }
}

#[cfg(test)]
mod tests {
    use airlock_sandbox::Secret;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn patterns<T: AsRef<[u8]>>(values: &[T]) -> Patterns {
        let named =
            values.iter().enumerate().map(|(index, value)| (index.to_string(), Secret::new(value.as_ref())));
        Patterns::new(&named.collect::<std::collections::BTreeMap<_, _>>()).unwrap()
    }

    #[test]
    fn adjacent_overlapping_and_nested_secrets_leave_nothing() {
        let patterns = patterns(&["abcdefgh", "efghijkl", "xxabcdefghxx"]);
        for (text, expected) in [
            ("<abcdefghabcdefgh", "<[REDACTED:0][REDACTED:0]"),
            ("<abcdefghijkl>", "<[REDACTED:0][REDACTED:1]>"),
            ("<xxabcdefghxx>", "<[REDACTED:2]>"),
            ("<xxabcdefghx", "<xx[REDACTED:0]x"),
        ] {
            assert_eq!(patterns.scrub(text), expected);
        }
    }

    #[test]
    fn only_a_possible_start_of_a_secret_is_held_back() {
        let (patterns, mut redaction) = (patterns(&["abcdefgh"]), Redaction::default());
        for (input, released) in
            [("Password: ", "Password: "), ("xabc", "x"), ("!", "abc!"), ("abcdefgh", "[REDACTED:0]")]
        {
            let mut output = Vec::new();
            redaction.push(&patterns, input.as_bytes(), &mut output);
            assert_eq!(output, released.as_bytes());
        }
    }

    fn bytes(length: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(&[0u8, b'\n', 0xff]), length)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn any_split_equals_the_whole_and_keeps_exactly_the_other_bytes(
            secrets in prop::collection::vec(bytes(2..6), 0..4),
            writes in prop::collection::vec(bytes(0..7), 0..12),
        ) {
            let patterns = patterns(&secrets);
            let redact = |writes: &[Vec<u8>]| {
                let (mut redaction, mut output) = (Redaction::default(), Vec::new());
                writes.iter().for_each(|write| redaction.push(&patterns, write, &mut output));
                redaction.finish(&patterns, &mut output);
                output
            };
            let whole = writes.concat();
            let output = redact(&writes);
            prop_assert_eq!(&output, &redact(std::slice::from_ref(&whole)));

            let is_secret = |index: usize| secrets.iter().any(|secret| {
                (index.saturating_sub(secret.len() - 1)..=index).any(|start| whole[start..].starts_with(secret))
            });
            let others: Vec<u8> = (0..whole.len()).filter(|index| !is_secret(*index)).map(|index| whole[index]).collect();
            let without_markers: Vec<u8> = output.into_iter().filter(|byte| !byte.is_ascii_graphic()).collect();
            prop_assert_eq!(without_markers, others);
        }
    }
}
