//! A host and a port.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::host::{Host, HostError};

pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;

/// The host and port that a client asks to connect to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

impl Target {
    /// Parses the authority of a URL, in which the port is optional.
    pub(crate) fn from_authority(authority: &str, default_port: u16) -> Result<Self, HostError> {
        let after_ipv6_address = authority.rsplit_once(']').map_or(authority, |(_, rest)| rest);
        if after_ipv6_address.contains(':') {
            authority.parse()
        } else {
            format!("{authority}:{default_port}").parse()
        }
    }

    /// Formats the target as the authority of a URL, which omits the default port.
    pub(crate) fn authority(&self, default_port: u16) -> String {
        let text = self.to_string();
        text.strip_suffix(&format!(":{default_port}")).unwrap_or(&text).to_owned()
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

    /// Parses `host:port`. An IPv6 address must be in brackets.
    fn from_str(text: &str) -> Result<Self, HostError> {
        let (host, port) = text.rsplit_once(':').ok_or(HostError::NoPort)?;
        let Ok(port @ 1..) = port.parse::<u16>() else {
            return Err(HostError::NoPort);
        };
        if host.contains(':') && !host.starts_with('[') {
            return Err(HostError::Invalid);
        }
        Ok(Self { host: host.parse()?, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_needs_a_valid_port_and_brackets_around_ipv6() {
        for text in ["a.test", "a.test:0", "a.test:65536"] {
            assert_eq!(text.parse::<Target>(), Err(HostError::NoPort), "{text}");
        }
        assert_eq!("::1:80".parse::<Target>(), Err(HostError::Invalid));
    }
}
