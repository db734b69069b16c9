//! The settings of an upstream proxy, such as a company's: its address, its login and the hosts that bypass it.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::hosts::{HTTP_PORT, HTTPS_PORT, Host, HostPattern, Target};

const SOCKS_PORT: u16 = 1080;

/// A string is not the URL of a proxy. The error does not quote the string, which may contain a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "this is not a proxy's address; write it like http://proxy.example:3128, with https or socks5 if needed, \
     and percent-encode a password"
)]
pub struct InvalidProxyUrl;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

/// A proxy through which this machine reaches the internet. `Display` and `Debug` omit the credentials.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamProxy {
    protocol: Protocol,
    pub(crate) address: Target,
    /// The user name and the password.
    pub(super) login: Option<(String, String)>,
    /// The hosts that are dialled directly, each on one port or (`None`) on every port.
    bypassed: Vec<(HostPattern, Option<u16>)>,
}

impl UpstreamProxy {
    /// Parses a URL in the format of `HTTPS_PROXY`. The default scheme is `http`.
    pub fn parse(text: &str) -> Result<Self, InvalidProxyUrl> {
        let default_scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{default_scheme}{}", text.trim())).map_err(|_| InvalidProxyUrl)?;
        if url.path().len() > 1 || url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidProxyUrl);
        }
        let (protocol, default_port) = match url.scheme() {
            "http" => (Protocol::Http, HTTP_PORT),
            "https" => (Protocol::Https, HTTPS_PORT),
            "socks5" | "socks5h" => (Protocol::Socks5, SOCKS_PORT),
            _ => return Err(InvalidProxyUrl),
        };
        let host = url.host_str().ok_or(InvalidProxyUrl)?;
        let port = url.port().unwrap_or(default_port);
        let address = format!("{host}:{port}").parse().map_err(|_| InvalidProxyUrl)?;

        let user = percent_decode(url.username())?;
        let password = percent_decode(url.password().unwrap_or_default())?;
        let login = if user.is_empty() && password.is_empty() { None } else { Some((user, password)) };
        Ok(Self { protocol, address, login, bypassed: Vec::new() })
    }

    /// Adds the hosts that bypass the proxy, from a list in the format of `NO_PROXY`. A name includes its subdomains.
    /// As in curl, an entry that is neither a host nor a range is ignored.
    pub fn bypassing(mut self, list: &str) -> Self {
        for entry in list.split([',', ' ']) {
            let entry = entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.')).unwrap_or(entry);
            let (pattern, port) = if let Ok(pattern) = entry.parse() {
                (pattern, None)
            } else if let Ok(Target { host, port }) = entry.parse() {
                (HostPattern::Exact(host), Some(port))
            } else {
                continue;
            };
            if let HostPattern::Exact(Host::Name(name)) = &pattern {
                self.bypassed.push((HostPattern::Subdomains(name.clone()), port));
            }
            self.bypassed.push((pattern, port));
        }
        self
    }

    /// Whether the proxy's URL had a user name or a password.
    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    /// Whether connections to `target` go through the proxy. Loopback targets never do, because the proxy would connect
    /// to its own machine.
    pub fn applies_to(&self, target: &Target) -> bool {
        let is_loopback = match target.host {
            Host::Address(address) => address.is_loopback(),
            Host::Name(_) => target.host.is_localhost(),
        };
        !is_loopback && !self.is_bypassed(target)
    }

    fn is_bypassed(&self, target: &Target) -> bool {
        self.bypassed.iter().any(|(pattern, port)| {
            // In `NO_PROXY`, `*` includes private addresses.
            let covers_host = *pattern == HostPattern::Any || pattern.covers(&target.host);
            covers_host && port.is_none_or(|port| port == target.port)
        })
    }

    pub(crate) fn needs_tls(&self) -> bool {
        self.protocol == Protocol::Https
    }

    pub(crate) fn is_socks(&self) -> bool {
        self.protocol == Protocol::Socks5
    }

    /// The credentials as `user:password`.
    pub(crate) fn userinfo(&self) -> Option<String> {
        self.login.as_ref().map(|(user, password)| format!("{user}:{password}"))
    }

    /// The value of the `Proxy-Authorization` header.
    pub(crate) fn authorization(&self) -> Option<String> {
        self.userinfo().map(|userinfo| format!("Basic {}", BASE64_STANDARD.encode(userinfo)))
    }
}

fn percent_decode(text: &str) -> Result<String, InvalidProxyUrl> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| InvalidProxyUrl)
}

impl fmt::Display for UpstreamProxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Socks5 => "socks5",
        };
        write!(out, "{scheme}://{}", self.address)
    }
}

impl fmt::Debug for UpstreamProxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_url_forms_are_parsed_and_displayed_without_credentials() {
        for (text, displayed, userinfo) in [
            ("Proxy.Corp:3128", "http://proxy.corp:3128", None),
            ("http://me:p%40ss@10.0.0.1/", "http://10.0.0.1:80", Some("me:p@ss")),
            ("https://token@[::1]", "https://[::1]:443", Some("token:")),
            ("socks5h://proxy", "socks5://proxy:1080", None),
        ] {
            let proxy = UpstreamProxy::parse(text).unwrap();
            assert_eq!((format!("{proxy:?}").as_str(), proxy.userinfo().as_deref()), (displayed, userinfo));
        }
        for text in ["", "ftp://proxy", "http://proxy/proxy.pac", "http://me:12#34@proxy", "proxy:0"] {
            assert!(UpstreamProxy::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_proxy_covers_subdomains_ranges_and_ports() {
        let proxy = UpstreamProxy::parse("proxy:1").unwrap();
        let listed =
            proxy.clone().bypassing("<local>, .Corp.test,*.lab.test,,10.0.0.0/8 db.test:5432,fd00::1");
        let is_proxied = |target: &str| listed.applies_to(&target.parse().unwrap());
        for target in [
            "corp.test:1",
            "a.b.corp.test:1",
            "a.lab.test:1",
            "10.1.1.1:1",
            "db.test:5432",
            "[fd00::1]:1",
            "localhost:1",
            "127.0.0.2:1",
        ] {
            assert!(!is_proxied(target), "{target}");
        }
        assert!(["evilcorp.test:1", "db.test:443", "11.0.0.1:1"].into_iter().all(is_proxied));
        assert!(!proxy.bypassing("*").applies_to(&"10.0.0.1:1".parse().unwrap()));
    }
}
