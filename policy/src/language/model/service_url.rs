//! The URL of a registry or of a git repository, as the key of a route.

use std::fmt;
use std::str::FromStr;

use airlock_proxy::{Host, RequestRule, Target};
use serde::{Deserialize, Serialize};
use url::Url;

const MAX_PATH_LENGTH: usize = 512;

/// How a service is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Scheme {
    /// HTTP over TLS.
    Https,
    /// HTTP without TLS.
    Http,
    /// Git over SSH.
    Ssh,
}

impl Scheme {
    fn default_port(self) -> u16 {
        match self {
            Self::Https => 443,
            Self::Http => 80,
            Self::Ssh => 22,
        }
    }
}

/// A URL without a login, a query or a fragment. Its text needs no escapes in YAML or in a shell's quotes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceUrl {
    /// The scheme.
    pub scheme: Scheme,
    /// The host and the port.
    pub target: Target,
    /// The path, percent-encoded and without a final slash. It is empty for the whole host.
    pub path: String,
}

/// Why a URL cannot be the key of a route. No message quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum ServiceUrlError {
    /// The text is not a URL with a known scheme and a valid host.
    #[error("this is not an https://, http:// or ssh:// URL; write it like https://registry.example/npm")]
    Invalid,
    /// The URL has more than a host, a port and a path.
    #[error("a route's URL cannot have a user, a password, a query or a fragment; remove that part")]
    ExtraPart,
    /// The path has characters that a server or a shell could give a meaning.
    #[error("a route's path can have only letters, digits and -._~@+=:, and no wildcard; shorten the URL")]
    Path,
}

impl ServiceUrl {
    /// Keeps only the scheme, the host, the port and the path of `url`.
    pub fn from_url(url: &Url) -> Result<Self, ServiceUrlError> {
        let scheme = match url.scheme() {
            "https" => Scheme::Https,
            "http" => Scheme::Http,
            "ssh" => Scheme::Ssh,
            _ => return Err(ServiceUrlError::Invalid),
        };
        let host: Host = url.host_str().and_then(|host| host.parse().ok()).ok_or(ServiceUrlError::Invalid)?;
        let port @ 1.. = url.port().unwrap_or(scheme.default_port()) else {
            return Err(ServiceUrlError::Invalid);
        };
        let segments = url.path().split('/').filter(|segment| !segment.is_empty());
        let path: String = segments.flat_map(|segment| ["/", segment]).collect();
        let is_plain = |byte: u8| {
            byte.is_ascii_alphanumeric()
                || b"/-._~@+=:,".contains(&byte)
                || (byte == b'%' && scheme != Scheme::Ssh)
        };
        let is_valid = path.len() <= MAX_PATH_LENGTH
            && path.bytes().all(is_plain)
            && !path.starts_with("/-")
            && !path.to_ascii_lowercase().contains("%2a")
            && RequestRule::new("GET", &format!("{path}/")).is_ok();
        if is_valid {
            Ok(Self { scheme, target: Target { host, port }, path })
        } else {
            Err(ServiceUrlError::Path)
        }
    }

    /// Like [`Self::from_url`], for a URL in another program's settings. Returns `None` if no route can have it.
    pub fn from_setting(text: &str) -> Option<Self> {
        Self::from_url(&Url::parse(text).ok()?).ok()
    }

    /// Whether `other` has the same scheme, host and port.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.target == other.target
    }

    /// Whether `other` is this URL, or is beneath it.
    pub fn contains(&self, other: &Self) -> bool {
        self.has_origin_of(other) && format!("{}/", other.path).starts_with(&format!("{}/", self.path))
    }

    /// Whether nobody on the network can read a credential that is sent to this URL.
    pub fn is_confidential(&self) -> bool {
        self.scheme != Scheme::Http || self.target.host.is_localhost()
    }

    /// The host, with the port unless that is the scheme's default.
    pub fn authority(&self) -> String {
        let text = self.target.to_string();
        text.strip_suffix(&format!(":{}", self.scheme.default_port())).unwrap_or(&text).to_owned()
    }
}

impl FromStr for ServiceUrl {
    type Err = ServiceUrlError;

    fn from_str(text: &str) -> Result<Self, ServiceUrlError> {
        let url = Url::parse(text).map_err(|_| ServiceUrlError::Invalid)?;
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
            return Err(ServiceUrlError::ExtraPart);
        }
        Self::from_url(&url)
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}{}", self.scheme, self.authority(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn a_valid_url_is_plain_text_that_reads_back_the_same(
            text in r"(https|http|ssh)://(A\.test|\[::1\])(:22|:443)?(/|/|a|b|\.|%2f|%2A|\*|'|\\| |@|-|\$){0,8}",
        ) {
            if let Ok(url) = text.parse::<ServiceUrl>() {
                let printed = url.to_string();
                prop_assert!(!printed.contains(['*', '\'', '"', '\\', ' ', '$']));
                prop_assert_eq!(printed.parse::<ServiceUrl>().unwrap(), url);
            }
        }
    }
}
