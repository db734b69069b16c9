//! A request's path in the one form that is judged and sent on.
//!
//! Servers disagree about what separates segments, so there are two readings: the standard's, and that of a server
//! that decodes all it can. A path whose `..` only some of them would see is refused.

use percent_encoding::percent_decode;

/// More layers of percent-encoding than this are nobody's honest path.
const MOST_DECODINGS: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Normalised {
    /// Without dot segments and empty ones, and otherwise spelled as it came.
    pub path: String,
    /// Its decoded segments, in the strict and in the lax reading.
    pub readings: [Vec<Vec<u8>>; 2],
}

pub fn normalise(path: &str) -> Option<Normalised> {
    let (mut kept, mut ends_in_slash) = (Vec::new(), false);
    for segment in path.strip_prefix('/')?.split('/') {
        let decoded = decode(segment.as_bytes());
        ends_in_slash = matches!(&decoded[..], b"" | b"." | b"..");
        if decoded == b".." {
            kept.pop();
        } else if !ends_in_slash {
            kept.push((segment, decoded));
        }
    }
    let (spelled, strict): (Vec<&str>, Vec<Vec<u8>>) = kept.into_iter().unzip();
    let mut lax = Vec::new();
    for segment in &strict {
        let decoded = (1..MOST_DECODINGS).fold(segment.clone(), |text, _| decode(&text));
        if decode(&decoded) != decoded || decoded.iter().any(u8::is_ascii_control) {
            return None;
        }
        for part in decoded.split(|byte| b"/\\".contains(byte)) {
            match part.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii() {
                b"." | b".." => return None,
                b"" => {}
                // A server that decodes before it parses would end the path here.
                name if name.iter().any(|byte| b"?#".contains(byte)) => return None,
                name => lax.push(name.to_vec()),
            }
        }
    }
    let end = if ends_in_slash && !spelled.is_empty() { "/" } else { "" };
    Some(Normalised { path: format!("/{}{end}", spelled.join("/")), readings: [strict, lax] })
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
    fn dots_and_empty_segments_go_and_the_spelling_stays() {
        for (path, expected) in [
            ("/", "/"),
            ("/a//b/./c/", "/a/b/c/"),
            ("/a/%2E%2e/b", "/b"),
            ("/../../a/b/..", "/a/"),
            ("/@scope%2fname/%41", "/@scope%2fname/%41"),
        ] {
            assert_eq!(normalise(path).unwrap().path, expected);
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
            assert_eq!(normalise(path), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(4000) })]

        #[test]
        fn nothing_is_left_for_a_server_to_resolve(path in "/(/|/|a|b|\\.|\\.\\.|%2e|%2F|%25|2e|%5c|;){0,10}") {
            if let Some(normal) = normalise(&path) {
                let decoded = String::from_utf8_lossy(&decode(&decode(normal.path.as_bytes()))).into_owned();
                prop_assert!(decoded.split(['/', '\\']).all(|part| !matches!(part.split(';').next(), Some("." | ".."))));
                let by_standard = url::Url::parse(&format!("https://a.test{}", normal.path)).unwrap();
                prop_assert_eq!(by_standard.path(), &normal.path);
                prop_assert_eq!(normalise(&normal.path), Some(normal));
            }
        }
    }
}
