use airlock_policy::spec::MIN_SECRET_LEN;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

fn patterns<T: AsRef<[u8]>>(values: &[T]) -> Patterns {
    Patterns::new(["0", "1", "2", "3"].into_iter().zip(values.iter().map(AsRef::as_ref))).unwrap()
}

fn redact(patterns: &Patterns, text: &[u8], splits: &[Index]) -> Vec<u8> {
    let mut ends: Vec<usize> =
        splits.iter().map(|split| split.index(text.len() + 1)).chain([text.len()]).collect();
    ends.sort();
    let (mut redaction, mut output, mut start) = (Redaction::default(), Vec::new(), 0);
    for end in ends {
        redaction.push(patterns, &text[start..end], &mut output);
        start = end;
    }
    redaction.finish(patterns, &mut output);
    output
}

#[test]
fn adjacent_overlapping_and_nested_secrets_are_fully_redacted() {
    let patterns = patterns(&["abcdefgh", "efghijkl", "xxabcdefghxx"]);
    for (text, expected) in [
        ("<abcdefghabcdefgh", "<[REDACTED:0][REDACTED:0]"),
        ("<abcdefghijkl>", "<[REDACTED:0][REDACTED:1]>"),
        ("<xxabcdefghxx>", "<[REDACTED:2]>"),
        ("<xxabcdefghx", "<xx[REDACTED:0]x"),
    ] {
        assert_eq!(patterns.redact(text.as_bytes()), expected);
    }
}

#[test]
fn only_a_possible_prefix_of_a_secret_is_held_back_and_a_short_prefix_does_not_delay_a_line() {
    let (patterns, mut redaction) = (patterns(&["abcdefgh"]), Redaction::default());
    for (input, released) in [
        ("Password: ", "Password: "),
        ("xabc", "x"),
        ("!", "abc!"),
        ("abcdefgh\n", "[REDACTED:0]\n"),
        ("ready a\n", "ready a\n"),
        ("bcdefgh", "[REDACTED:0]"),
        (" abcd\n", " "),
        ("\n\n\n\n\n\n\n\n", "abcd\n\n\n\n\n\n\n\n\n"),
    ] {
        let mut output = Vec::new();
        redaction.push(&patterns, input.as_bytes(), &mut output);
        assert_eq!(String::from_utf8(output).unwrap(), released);
    }
}

#[test]
fn long_secrets_with_a_common_prefix_are_distinguished_and_a_trimmed_secret_is_found() {
    let start = "x".repeat(40);
    let patterns = patterns(&["a", "ab", "b \t"].map(|end| format!("{start}{end}")));
    let text = format!("x{start}ab {start}ac {start}c {start}b!");
    assert_eq!(
        patterns.redact(text.as_bytes()),
        format!("x[REDACTED:1] [REDACTED:0]c {start}c [REDACTED:2]!")
    );
}

#[test]
fn a_secret_of_several_lines_is_found_with_either_line_end() {
    for secret in ["first\n\n\n\n\n\nsecond", "first\r\n\r\n\r\n\r\n\r\n\r\nsecond"] {
        for line_end in ["\n", "\r\n", "\\n", "\\r\\n", "%0A", "%0d%0a"] {
            let text = format!("<first{}second>", line_end.repeat(6));
            assert_eq!(patterns(&[secret]).redact(text.as_bytes()), "<[REDACTED:0]>", "{text:?}");
        }
    }
}

/// Encodes `secret`, with the bytes in `around` on either side. `kind` selects one of twelve independent encoders.
fn encode(kind: usize, secret: &[u8], around: &(Vec<u8>, Vec<u8>)) -> Vec<u8> {
    const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let whole = [&around.0, secret, &around.1].concat();
    let json = || serde_json::to_string(&String::from_utf8_lossy(secret)).unwrap();
    let text = match kind {
        0 => return whole,
        1 => whole.iter().map(|byte| format!("{byte:02x}")).collect(),
        2 => whole.iter().map(|byte| format!("{byte:02X}")).collect(),
        3..=6 => [STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD][kind - 3].encode(whole),
        7 => percent_encode(&whole, NON_ALPHANUMERIC).to_string(),
        8 => percent_encode(&whole, UNRESERVED).to_string(),
        9 => url::form_urlencoded::byte_serialize(&whole).collect(),
        10 => json(),
        _ => json().replace('/', "\\/").replace('é', "\\u00e9"),
    };
    text.into_bytes()
}

fn bytes(length: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), length)
}

fn secret() -> impl Strategy<Value = Vec<u8>> {
    let text = "[a-zA-Z0-9 /+=_~*%\"\\\\é\t\n-]{8,40}".prop_map(String::into_bytes);
    prop_oneof![text, bytes(8..40)]
        .prop_filter("long enough", |value| length_to_match(value) >= MIN_SECRET_LEN)
}

fn splits() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..40)
}

fn without_line_ends(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(400) })]

    #[test]
    fn no_encoded_form_survives_any_wrapping_or_split(
        secrets in prop::collection::vec(secret(), 1..4),
        samples in prop::collection::vec((any::<Index>(), 0..12usize, (bytes(0..4), bytes(0..4))), 1..5),
        (width, line_end) in (prop_oneof![1..80usize, Just(usize::MAX)], select(&["\n", "\r\n"][..])),
        splits in splits(),
    ) {
        let patterns = patterns(&secrets);
        for (secret_index, kind, around) in &samples {
            let encoded = encode(*kind, &secrets[secret_index.index(secrets.len())], around);
            let width = if *kind == 0 { usize::MAX } else { width };
            let text = encoded.chunks(width).collect::<Vec<_>>().join(line_end.as_bytes());
            let output = redact(&patterns, &text, &splits);
            prop_assert_eq!(&output, &redact(&patterns, &text, &[]));
            // Beside the marker, the output may have the encoded neighbours, a character at either edge, and the prefix
            // that was released.
            let leftover = without_line_ends(&output).len().saturating_sub("[REDACTED:0]".len());
            let neighbours = encode(*kind, b"", around).len();
            prop_assert!(output.windows(9).any(|part| part == b"[REDACTED"), "{}", text.escape_ascii());
            let (output, text) = (output.escape_ascii(), text.escape_ascii());
            prop_assert!(leftover <= neighbours + 4 + 3, "{} from {}", output, text);
        }
    }

    /// A small alphabet makes secrets overlap, nest and nearly match all the time.
    #[test]
    fn output_is_independent_of_splits_and_keeps_exactly_the_bytes_outside_secrets(
        secrets in prop::collection::vec(prop::collection::vec(select(&[0u8, 0xff][..]), 4..12), 0..4),
        text in prop::collection::vec(select(&[0u8, 0, 0, 0xff, 0xff, 0xff, b'\n'][..]), 0..120),
        splits in splits(),
    ) {
        let patterns = patterns(&secrets);
        prop_assert_eq!(redact(&patterns, &text, &splits), redact(&patterns, &text, &[]));

        let text = without_line_ends(&text);
        let is_secret = |index: usize| secrets.iter().any(|secret| {
            (index.saturating_sub(secret.len() - 1)..=index).any(|start| text[start..].starts_with(secret))
        });
        let others: Vec<u8> =
            (0..text.len()).filter(|index| !is_secret(*index)).map(|index| text[index]).collect();
        let mut without_markers = redact(&patterns, &text, &splits);
        without_markers.retain(|byte| !byte.is_ascii_graphic());
        prop_assert_eq!(without_markers, others);
    }

    #[test]
    fn output_with_no_secret_passes_byte_for_byte(
        secret in secret(),
        text in prop::collection::vec(
            prop_oneof![bytes(0..30), "[\r\n]{0,12}".prop_map(String::into_bytes)],
            0..12,
        ),
        splits in splits(),
    ) {
        let near_miss = without_line_ends(&secret)[..MIN_SECRET_LEN - 1].to_vec();
        let text = [text.concat(), near_miss].concat();
        prop_assert_eq!(redact(&patterns(&[secret]), &text, &splits), text);
    }
}
