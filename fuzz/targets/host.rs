//! Fuzzes the parsing of hosts, targets and host patterns. A parsed value must survive printing and parsing again, a
//! host must print as visible ASCII, and a wildcard must match only whole labels.

#![no_main]

use airlock_proxy::{Host, HostPattern, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(host) = text.parse::<Host>() {
        let canonical = host.to_string();
        assert!(canonical.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(canonical.parse().as_ref(), Ok(&host));

        let labels: Vec<&str> = canonical.split('.').collect();
        let is_subdomain = labels.len() > 1 && labels.ends_with(&["a"]);
        assert_eq!(HostPattern::Subdomains("a".to_owned()).covers(&host), is_subdomain);
    }
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse(), Ok(target));
    }
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }
});
