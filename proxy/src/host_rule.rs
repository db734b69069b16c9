//! One entry of a policy's list of hosts.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address_class::is_public;
use crate::{Host, HostError};

/// A set of hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPattern {
    /// `*`: every name, and every public address.
    Any,
    /// One name or one address.
    Exact(Host),
    /// `*.name`: every name beneath this one, at any depth, but not the name itself.
    Beneath(String),
    /// Every address in a range.
    Range(IpNet),
}

impl HostPattern {
    /// Whether a client may ask for `host`.
    pub fn covers(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, Host::Name(_)) => true,
            (Self::Any, Host::Address(address)) => is_public(*address),
            (Self::Exact(exact), _) => exact == host,
            (Self::Beneath(parent), Host::Name(name)) => {
                name.strip_suffix(parent.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            (Self::Beneath(_), Host::Address(_)) | (Self::Range(_), Host::Name(_)) => false,
        }
    }

    /// Whether this names `address` itself, which lifts the private-address guard for it.
    pub(crate) fn lists(&self, address: IpAddr) -> bool {
        *self != Self::Any && self.covers(&Host::Address(address))
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let parent = text.strip_prefix("*.");
        if text == "*" {
            Ok(Self::Any)
        } else if parent.unwrap_or(text).contains('*') {
            Err(HostError::Wildcard)
        } else if let Some(parent) = parent {
            match parent.parse()? {
                Host::Name(name) => Ok(Self::Beneath(name)),
                Host::Address(_) => Err(HostError::Wildcard),
            }
        } else if text.split_once('/').is_some_and(|(start, _)| start.parse::<IpAddr>().is_ok()) {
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
            Self::Beneath(parent) => write!(out, "*.{parent}"),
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
    fn a_wildcard_covers_every_depth_and_nothing_that_only_looks_alike() {
        for host in ["a.example.com", "A.B.Example.COM."] {
            assert!(covers("*.example.com", host), "{host}");
        }
        for host in ["example.com", "evilexample.com", "example.com.evil.test"] {
            assert!(!covers("*.example.com", host), "{host}");
        }
    }

    #[test]
    fn a_star_covers_public_addresses_and_a_range_its_own() {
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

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
