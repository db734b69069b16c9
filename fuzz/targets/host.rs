//! However a host is spelled, its canonical form is stable and printable, and a wildcard goes by whole labels.

#![no_main]

use airlock_proxy::{Host, HostPattern, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(host) = text.parse::<Host>() {
        let shown = host.to_string();
        assert!(shown.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(shown.parse().as_ref(), Ok(&host));
        let labels: Vec<&str> = shown.split('.').collect();
        assert_eq!(
            HostPattern::Subdomains("a".to_owned()).covers(&host),
            labels.len() > 1 && labels.ends_with(&["a"])
        );
    }
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse(), Ok(target));
    }
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }
});
