//! Hosts in the one form in which they are compared, logged and dialled.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LONGEST_NAME: usize = 253;

/// Why some text is not a host, or not a host pattern.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum HostError {
    #[error("it is a URL; write the host alone")]
    Url,
    #[error("it has a port; write the host alone, or use local_ports for a port on this machine")]
    Port,
    #[error("a wildcard must be \"*\" alone, or \"*.\" in front of a name")]
    Wildcard,
    #[error("it is not an address range; write one like 10.0.0.0/8")]
    Range,
    #[error("it needs a port from 1 to 65535")]
    NoPort,
    #[error("it is neither a host name nor an IP address")]
    Invalid,
}

/// A name in lower-case ASCII without a final dot, or an address with IPv4 never mapped into IPv6.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Host {
    /// A domain name.
    Name(String),
    /// An IP address, however it was spelled.
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if let Ok(bare) = text.parse::<Ipv6Addr>() {
            return Ok(Self::Address(bare.to_canonical()));
        }
        // The URL standard reads decimal, octal and hex IPv4 as resolvers do, and applies IDNA.
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Ok(Self::Address(address.to_canonical())),
            Ok(url::Host::Domain(name)) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
                let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
                let valid = name.len() <= LONGEST_NAME && name.split('.').all(is_label);
                valid.then(|| Self::Name(name.to_owned())).ok_or(HostError::Invalid)
            }
            Err(_) if text.contains("://") => Err(HostError::Url),
            Err(_) if text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
                Err(HostError::Port)
            }
            Err(_) => Err(HostError::Invalid),
        }
    }
}

impl Host {
    /// Whether this is the usual way to name the machine itself.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => crate::rules::LOOPBACK.contains(address),
        }
    }

    /// Whether the two are one host, with all the names of this machine as one.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self == other || (self.is_localhost() && other.is_localhost())
    }

    /// As TLS names it.
    pub(crate) fn server_name(&self) -> std::io::Result<rustls::pki_types::ServerName<'static>> {
        self.to_string().try_into().map_err(std::io::Error::other)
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

/// Where a client wants to connect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

impl Target {
    /// Reads a URL's authority, which may lack the port.
    pub(crate) fn of_authority(text: &str, usual_port: u16) -> Result<Self, HostError> {
        let has_port = text.rsplit(']').next().is_some_and(|end| end.contains(':'));
        if has_port { text.parse() } else { format!("{text}:{usual_port}").parse() }
    }

    /// As a URL writes it.
    pub(crate) fn authority(&self, usual_port: u16) -> String {
        let text = self.to_string();
        text.strip_suffix(&format!(":{usual_port}")).unwrap_or(&text).to_owned()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(out, "[{address}]:{}", self.port),
            host => write!(out, "{host}:{}", self.port),
        }
    }
}

impl FromStr for Target {
    type Err = HostError;

    /// Reads `host:port`, with an IPv6 address in brackets.
    fn from_str(text: &str) -> Result<Self, HostError> {
        let (host, port) = text.rsplit_once(':').ok_or(HostError::NoPort)?;
        let port = port.parse().ok().filter(|port| *port != 0).ok_or(HostError::NoPort)?;
        if host.contains(':') && !host.starts_with('[') {
            return Err(HostError::Invalid);
        }
        Ok(Self { host: host.parse()?, port })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_gives_one_form() {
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
    fn what_is_not_a_host_is_refused_with_the_reason() {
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
        for text in ["a.test", "a.test:0", "a.test:65536", "::1:80"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn the_canonical_form_is_stable_and_printable(text in "[a-fxA-F0-9.:%\\[\\]üß。_-]{0,16}|\\PC{0,8}") {
            if let Ok(host) = text.parse::<Host>() {
                prop_assert!(host.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
                prop_assert_eq!(host.to_string().parse(), Ok(host));
            }
        }

        #[test]
        fn numeric_spellings_are_addresses_never_names(number: u32) {
            for text in [format!("{number}"), format!("0x{number:x}"), format!("0{number:o}")] {
                prop_assert_eq!(text.parse(), Ok(Host::Address(std::net::Ipv4Addr::from(number).into())));
            }
        }
    }
}
