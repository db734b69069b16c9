//! A host name or IP address, in the canonical form that is compared, logged and connected to.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::address::LOOPBACK;

const MAX_NAME_LENGTH: usize = 253;

/// Why a string is not a valid host, target or host pattern.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The string has a URL scheme.
    #[error("it is a URL; write only the host")]
    Url,
    /// The string has a port where only a host is expected.
    #[error("it has a port; write only the host, or use local_ports for a port on this machine")]
    Port,
    /// A pattern has a `*` in an unsupported position.
    #[error("a wildcard must be either \"*\" or \"*.\" in front of a name")]
    Wildcard,
    /// A pattern starts like a CIDR range, but is not a valid range.
    #[error("it is not an address range; write one like 10.0.0.0/8")]
    Range,
    /// A target has no port, or an invalid port.
    #[error("it needs a port from 1 to 65535")]
    NoPort,
    /// The string is malformed in any other way.
    #[error("it is neither a host name nor an IP address")]
    Invalid,
}

/// A host in canonical form.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Host {
    /// A domain name in lower-case ASCII, without a trailing dot.
    Name(String),
    /// An IP address. An IPv4-mapped IPv6 address is stored as IPv4.
    Address(IpAddr),
}

impl Host {
    pub(crate) fn localhost() -> Self {
        Self::Name("localhost".to_owned())
    }

    /// Whether this host is `localhost`, `127.0.0.1` or `::1`.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => LOOPBACK.contains(address),
        }
    }

    /// Like `==`, except that `localhost`, `127.0.0.1` and `::1` count as the same host.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self == other || (self.is_localhost() && other.is_localhost())
    }

    fn from_domain(name: &str) -> Result<Self, HostError> {
        let name = name.strip_suffix('.').unwrap_or(name);
        if name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_valid_label) {
            Ok(Self::Name(name.to_owned()))
        } else {
            Err(HostError::Invalid)
        }
    }
}

fn is_valid_label(label: &str) -> bool {
    !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

fn ends_with_port(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        // The URL parser accepts an IPv6 address only in brackets.
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        // The URL parser reads decimal, octal and hex IPv4 addresses as resolvers do, and applies IDNA.
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Ok(Self::Address(address.to_canonical())),
            Ok(url::Host::Domain(name)) => Self::from_domain(&name),
            Err(_) if text.contains("://") => Err(HostError::Url),
            Err(_) if ends_with_port(text) => Err(HostError::Port),
            Err(_) => Err(HostError::Invalid),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(out),
            Self::Address(address) => address.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_parses_to_the_canonical_form() {
        let spellings: [(&str, &[&str]); 4] = [
            ("example.com", &["EXAMPLE.com", "example.com.", "ｅxample。com"]),
            ("xn--bcher-kva.example", &["Bücher.example", "XN--BCHER-KVA.example."]),
            ("127.0.0.1", &["2130706433", "0177.0.0.1", "0x7f.1", "127.1", "127.0.0.1.", "[::ffff:7f00:1]"]),
            ("2001:db8::1", &["[2001:DB8:0::1]", "2001:db8:0:0::1"]),
        ];
        for (canonical, others) in spellings {
            for other in others {
                assert_eq!(other.parse::<Host>().unwrap().to_string(), canonical, "{other}");
            }
        }
    }

    #[test]
    fn an_invalid_host_is_rejected_with_the_reason() {
        assert_eq!("https://a.test".parse::<Host>(), Err(HostError::Url));
        assert_eq!("a.test:443".parse::<Host>(), Err(HostError::Port));
        for text in [
            "",
            ".",
            "a..b",
            "a.test..",
            "a b",
            "a\nb",
            "user@a.test",
            "a.test/x",
            "1.2.3.4.5",
            "a*b",
            "a%00b",
        ] {
            assert_eq!(text.parse::<Host>(), Err(HostError::Invalid), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn the_canonical_form_is_stable_and_printable(
            text in "[a-fxA-F0-9.:%\\[\\]üß。_-]{0,16}|\\PC{0,8}",
        ) {
            if let Ok(host) = text.parse::<Host>() {
                prop_assert!(host.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
                prop_assert_eq!(host.to_string().parse(), Ok(host));
            }
        }

        #[test]
        fn numeric_spellings_parse_as_addresses(number: u32) {
            for text in [format!("{number}"), format!("0x{number:x}"), format!("0{number:o}")] {
                prop_assert_eq!(text.parse(), Ok(Host::Address(std::net::Ipv4Addr::from(number).into())));
            }
        }
    }
}
