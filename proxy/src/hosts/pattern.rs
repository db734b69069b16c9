//! A pattern in a policy's list of hosts.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::is_public;
use super::host::{Host, HostError};

/// A set of hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPattern {
    /// `*`: every name, and every public address.
    Any,
    /// One name or one address.
    Exact(Host),
    /// `*.name`: every subdomain of the name, at any depth, but not the name itself.
    Subdomains(String),
    /// Every address in a range.
    Range(IpNet),
}

impl HostPattern {
    /// Whether `host` is in the set.
    pub fn covers(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, Host::Name(_)) => true,
            (Self::Any, Host::Address(address)) => is_public(*address),
            (Self::Exact(exact), _) => exact == host,
            (Self::Subdomains(parent), Host::Name(name)) => {
                name.strip_suffix(parent.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            (Self::Subdomains(_), Host::Address(_)) | (Self::Range(_), Host::Name(_)) => false,
        }
    }

    /// Whether the pattern lists `address` explicitly, which exempts the address from the private-address guard.
    pub(crate) fn lists_address(&self, address: IpAddr) -> bool {
        *self != Self::Any && self.covers(&Host::Address(address))
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let parent = text.strip_prefix("*.");
        if parent.unwrap_or(text).contains('*') {
            return Err(HostError::Wildcard);
        }
        if let Some(parent) = parent {
            return match parent.parse()? {
                Host::Name(name) => Ok(Self::Subdomains(name)),
                Host::Address(_) => Err(HostError::Wildcard),
            };
        }
        let is_range = text.split_once('/').is_some_and(|(address, _)| address.parse::<IpAddr>().is_ok());
        if is_range {
            text.parse().map(Self::Range).map_err(|_| HostError::Range)
        } else {
            text.parse().map(Self::Exact)
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => out.write_str("*"),
            Self::Exact(host) => host.fmt(out),
            Self::Subdomains(parent) => write!(out, "*.{parent}"),
            Self::Range(range) => range.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn covers(pattern: &str, host: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().covers(&host.parse().unwrap())
    }

    #[test]
    fn a_wildcard_covers_subdomains_at_any_depth_but_no_similar_name() {
        for host in ["a.example.com", "A.B.Example.COM."] {
            assert!(covers("*.example.com", host), "{host}");
        }
        for host in ["example.com", "evilexample.com", "example.com.evil.test"] {
            assert!(!covers("*.example.com", host), "{host}");
        }
    }

    #[test]
    fn a_star_covers_public_addresses_and_a_range_covers_its_addresses() {
        assert!(covers("*", "93.184.216.34") && !covers("*", "10.0.0.1"));
        assert!(covers("10.0.0.0/8", "012.1") && !covers("10.0.0.0/8", "11.0.0.1"));
    }

    #[test]
    fn misplaced_wildcards_and_bad_ranges_are_errors() {
        for text in ["*example.com", "a.*.com", "*.*", "*.10.0.0.1", "**"] {
            assert_eq!(text.parse::<HostPattern>(), Err(HostError::Wildcard), "{text}");
        }
        assert_eq!("10.0.0.0/33".parse::<HostPattern>(), Err(HostError::Range));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn a_wildcard_agrees_with_comparing_labels(
            parent in prop::collection::vec("[ab]{1,2}", 1..3),
            host in prop::collection::vec("[ab]{1,2}", 1..5),
        ) {
            let expected = host.len() > parent.len() && host.ends_with(&parent);
            prop_assert_eq!(covers(&format!("*.{}", parent.join(".")), &host.join(".")), expected);
        }
    }
}
