//! Normalizes the path of a request, so that the path that is checked is the path that the server sees.
//!
//! Servers disagree about what separates segments, so a path is split in two ways. The strict split follows the URL
//! standard. The lax split imitates a server that decodes repeatedly, treats `\` as `/`, and drops `;parameters`.
//! A path is rejected if only some servers would see a `..` in it.

use percent_encoding::percent_decode;

/// No legitimate path has more layers of percent-encoding than this.
const MAX_ENCODING_LAYERS: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct NormalizedPath {
    /// The path to forward: without dot segments and empty segments, and otherwise spelled as the client sent it.
    pub path: String,
    /// The decoded segments of the strict split.
    pub strict_segments: Vec<Vec<u8>>,
    /// The decoded segments of the lax split.
    pub lax_segments: Vec<Vec<u8>>,
}

/// Returns `None` if `path` is not absolute, or if servers could disagree about where it leads.
pub fn normalize(path: &str) -> Option<NormalizedPath> {
    let mut raw_segments = Vec::new();
    let mut ends_in_slash = false;
    for segment in path.strip_prefix('/')?.split('/') {
        let decoded = decode(segment.as_bytes());
        ends_in_slash = matches!(&decoded[..], b"" | b"." | b"..");
        if decoded == b".." {
            raw_segments.pop();
        } else if !ends_in_slash {
            raw_segments.push(segment);
        }
    }
    let strict_segments: Vec<Vec<u8>> =
        raw_segments.iter().map(|segment| decode(segment.as_bytes())).collect();
    let mut lax_segments = Vec::new();
    for segment in &raw_segments {
        lax_segments.extend(split_lax(segment)?);
    }
    let mut path = format!("/{}", raw_segments.join("/"));
    if ends_in_slash && !raw_segments.is_empty() {
        path.push('/');
    }
    Some(NormalizedPath { path, strict_segments, lax_segments })
}

/// Splits one raw segment as a lax server would. Returns `None` if the segment is ambiguous.
fn split_lax(raw_segment: &str) -> Option<Vec<Vec<u8>>> {
    let mut decoded = raw_segment.as_bytes().to_vec();
    for _ in 0..MAX_ENCODING_LAYERS {
        decoded = decode(&decoded);
    }
    let is_fully_decoded = decode(&decoded) == decoded;
    if !is_fully_decoded || decoded.iter().any(u8::is_ascii_control) {
        return None;
    }
    let mut segments = Vec::new();
    for part in decoded.split(|byte| matches!(byte, b'/' | b'\\')) {
        let without_parameters = part.split(|byte| *byte == b';').next().unwrap_or_default();
        match without_parameters.trim_ascii() {
            b"." | b".." => return None,
            b"" => {}
            // A server that decodes before it parses would end the path at this character.
            name if name.iter().any(|byte| matches!(byte, b'?' | b'#')) => return None,
            name => segments.push(name.to_vec()),
        }
    }
    Some(segments)
}

fn decode(text: &[u8]) -> Vec<u8> {
    percent_decode(text).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn dot_and_empty_segments_are_removed_and_the_spelling_is_kept() {
        for (path, expected) in [
            ("/", "/"),
            ("/a//b/./c/", "/a/b/c/"),
            ("/a/%2E%2e/b", "/b"),
            ("/../../a/b/..", "/a/"),
            ("/@scope%2fname/%41", "/@scope%2fname/%41"),
        ] {
            assert_eq!(normalize(path).unwrap().path, expected);
        }
        for path in [
            "*",
            "/a/..%2fb",
            "/a/..;x/b",
            "/a/%252e%252e/b",
            "/a\\..\\b",
            "/a%00",
            "/a%3f/b",
            "/%2525252541",
        ] {
            assert_eq!(normalize(path), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(4000)
        })]

        #[test]
        fn a_normalized_path_has_no_dot_segment_left_for_a_server_to_resolve(
            path in "/(/|/|a|b|\\.|\\.\\.|%2e|%2F|%25|2e|%5c|;){0,10}",
        ) {
            if let Some(normal) = normalize(&path) {
                let decoded = String::from_utf8_lossy(&decode(&decode(normal.path.as_bytes()))).into_owned();
                for segment in decoded.split(['/', '\\']) {
                    prop_assert!(!matches!(segment.split(';').next(), Some("." | "..")));
                }
                let by_standard = url::Url::parse(&format!("https://a.test{}", normal.path)).unwrap();
                prop_assert_eq!(by_standard.path(), &normal.path);
                prop_assert_eq!(normalize(&normal.path), Some(normal));
            }
        }
    }
}
