//! A path that the rules pass stays beneath `/a` and out of `/a/b`, however often a server decodes it.

#![no_main]

use airlock_proxy::{RequestRule, RequestRules};
use percent_encoding::percent_decode;

libfuzzer_sys::fuzz_target!(|path: &str| {
    let rule = |path| vec![RequestRule::new("GET", path).unwrap()];
    let rules = RequestRules { allow: Some(rule("/a/**")), deny: rule("/a/b/**") };
    let Ok(sent) = rules.check_request("GET", path) else { return };
    assert_eq!(rules.check_request("GET", &sent).as_ref(), Ok(&sent));
    let mut seen = sent.into_bytes();
    for _ in 0..6 {
        let url = url::Url::parse(&format!("https://a.test{}", String::from_utf8_lossy(&seen))).unwrap();
        let segments: Vec<&str> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let is = |place: usize, name: &[u8]| {
            segments.get(place).is_some_and(|text| percent_decode(text.as_bytes()).eq(name.iter().copied()))
        };
        assert!(is(0, b"a") && !is(1, b"b"), "{url}");
        seen = percent_decode(&seen).collect();
    }
});
