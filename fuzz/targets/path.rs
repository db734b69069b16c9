//! Fuzzes the request rules, which here allow `/a/**` and deny `/a/b/**`. An accepted path must stay under `/a` and
//! outside `/a/b`, even if the server percent-decodes the path several times.

#![no_main]

use airlock_proxy::{RequestRule, RequestRules};
use percent_encoding::percent_decode;

const DECODING_ROUNDS: usize = 6;

libfuzzer_sys::fuzz_target!(|path: &str| {
    let rules = RequestRules {
        allow: Some(vec![RequestRule::new("GET", "/a/**").unwrap()]),
        deny: vec![RequestRule::new("GET", "/a/b/**").unwrap()],
    };
    let Ok(forwarded_path) = rules.check_request("GET", path) else { return };
    assert_eq!(rules.check_request("GET", &forwarded_path).as_ref(), Ok(&forwarded_path));

    let mut server_path = forwarded_path.into_bytes();
    for _ in 0..DECODING_ROUNDS {
        let url_text = format!("https://a.test{}", String::from_utf8_lossy(&server_path));
        let url = url::Url::parse(&url_text).unwrap();
        let segments: Vec<&str> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        assert!(segment_decodes_to(&segments, 0, b"a"), "{url} is outside /a");
        assert!(!segment_decodes_to(&segments, 1, b"b"), "{url} is under /a/b");
        server_path = percent_decode(&server_path).collect();
    }
});

fn segment_decodes_to(segments: &[&str], index: usize, expected: &[u8]) -> bool {
    let Some(segment) = segments.get(index) else { return false };
    percent_decode(segment.as_bytes()).eq(expected.iter().copied())
}
