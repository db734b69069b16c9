//! A company's proxy: its address, the hosts that go around it, and the way to a tunnel through it.

use std::{fmt, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::tcp::Socks5Stream;
use url::Url;

use super::Wire;
use crate::{Host, HostPattern, Target};

const LONGEST_ANSWER: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

/// A proxy that this machine reaches the internet through. It is shown without its credentials.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamProxy {
    protocol: Protocol,
    pub(crate) address: Target,
    /// The user and the password.
    login: Option<(String, String)>,
    /// Hosts that are dialled without it, on one port or on any.
    bypassed: Vec<(HostPattern, Option<u16>)>,
}

impl UpstreamProxy {
    /// Reads an address as `HTTPS_PROXY` holds one. The text may hold a password, so the error does not quote it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let invalid = "this is not a proxy's address; write it like http://proxy.example:3128, with https or socks5 if need be, and percent-encode a password";
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}", text.trim())).ok();
        let url = url
            .filter(|url| url.path().len() <= 1 && url.query().or(url.fragment()).is_none())
            .ok_or(invalid)?;
        let (protocol, usual_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return Err(invalid),
        };
        let address = format!("{}:{}", url.host_str().ok_or(invalid)?, url.port().unwrap_or(usual_port));
        let decoded = |part| percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| invalid);
        let login = (decoded(url.username())?, decoded(url.password().unwrap_or_default())?);
        Ok(Self {
            protocol,
            address: address.parse().map_err(|_| invalid)?,
            login: Some(login).filter(|(user, password)| !user.is_empty() || !password.is_empty()),
            bypassed: Vec::new(),
        })
    }

    /// Takes a list as `NO_PROXY` holds one. As for curl, an entry that is no host or range matches nothing.
    pub fn bypassing(mut self, list: &str) -> Self {
        for entry in list.split([',', ' ']) {
            let entry = entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.')).unwrap_or(entry);
            let (pattern, port) = match (entry.parse(), entry.parse()) {
                (Ok(pattern), _) => (pattern, None),
                (_, Ok(Target { host, port })) => (HostPattern::Exact(host), Some(port)),
                _ => continue,
            };
            if let HostPattern::Exact(Host::Name(name)) = &pattern {
                self.bypassed.push((HostPattern::Beneath(name.clone()), port));
            }
            self.bypassed.push((pattern, port));
        }
        self
    }

    /// Whether its address came with credentials.
    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    /// Whether connections to `target` go through it. Its own loopback is not this machine's.
    pub fn carries(&self, target: &Target) -> bool {
        let is_bypassed = |(pattern, port): &(HostPattern, Option<u16>)| {
            (*pattern == HostPattern::Any || pattern.covers(&target.host))
                && port.is_none_or(|port| port == target.port)
        };
        let is_loopback = matches!(target.host, Host::Address(address) if address.is_loopback());
        !is_loopback && !target.host.is_localhost() && !self.bypassed.iter().any(is_bypassed)
    }

    pub(crate) fn needs_tls(&self) -> bool {
        self.protocol == Protocol::Https
    }

    /// Whether plain requests are handed to it as they are. Many refuse a tunnel to port 80.
    pub(crate) fn takes_requests(&self) -> bool {
        self.protocol != Protocol::Socks5
    }

    /// `user:password`, which HTTP sends in base64.
    pub(crate) fn credential(&self) -> Option<String> {
        self.login.as_ref().map(|(user, password)| format!("{user}:{password}"))
    }

    pub(crate) fn authorization(&self) -> Option<String> {
        self.credential().map(|credential| format!("Basic {}", BASE64_STANDARD.encode(credential)))
    }

    /// Has the proxy at the other end of `wire` connect it to `target`.
    pub(crate) async fn tunnel(&self, wire: &mut Wire, target: &Target) -> io::Result<()> {
        if self.protocol == Protocol::Socks5 {
            let target = (target.host.to_string(), target.port);
            let opened = match &self.login {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(wire, target, user, password).await
                }
                None => Socks5Stream::connect_with_socket(wire, target).await,
            };
            return opened.map(drop).map_err(|error| self.failed(error));
        }
        let login =
            self.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        wire.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes())
            .await?;
        wire.flush().await?;
        // Byte by byte, as what follows the answer is the server's.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < LONGEST_ANSWER {
            head.push(wire.read_u8().await.map_err(|error| self.failed(error))?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut answer = httparse::Response::new(&mut headers);
        match (answer.parse(&head), answer.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
            (Ok(httparse::Status::Complete(_)), Some(status)) => Err(self.refused(status)),
            _ => Err(self.failed("its answer is not HTTP")),
        }
    }

    pub(crate) fn refused(&self, status: u16) -> io::Error {
        let advice = if status == 407 { "; check the user and the password in its address" } else { "" };
        self.failed(format_args!("it answered {status}{advice}"))
    }

    pub(crate) fn failed(&self, cause: impl fmt::Display) -> io::Error {
        io::Error::other(format!("the upstream proxy {self} failed: {cause}"))
    }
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
    fn an_address_is_read_as_people_write_it_and_shown_without_its_login() {
        for (text, shown, credential) in [
            ("Proxy.Corp:3128", "http://proxy.corp:3128", None),
            ("http://me:p%40ss@10.0.0.1/", "http://10.0.0.1:80", Some("me:p@ss")),
            ("https://token@[::1]", "https://[::1]:443", Some("token:")),
            ("socks5h://proxy", "socks5://proxy:1080", None),
        ] {
            let proxy = UpstreamProxy::parse(text).unwrap();
            assert_eq!((format!("{proxy:?}").as_str(), proxy.credential().as_deref()), (shown, credential));
        }
        for text in ["", "ftp://proxy", "http://proxy/proxy.pac", "http://me:12#34@proxy", "proxy:0"] {
            assert!(UpstreamProxy::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_proxy_covers_names_beneath_ranges_and_ports() {
        let proxy = UpstreamProxy::parse("proxy:1").unwrap();
        let listed =
            proxy.clone().bypassing("<local>, .Corp.test,*.lab.test,,10.0.0.0/8 db.test:5432,fd00::1");
        let carries = |target: &str| listed.carries(&target.parse().unwrap());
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
            assert!(!carries(target), "{target}");
        }
        assert!(["evilcorp.test:1", "db.test:443", "11.0.0.1:1"].into_iter().all(carries));
        assert!(!proxy.bypassing("*").carries(&"10.0.0.1:1".parse().unwrap()));
    }
}
