//! `roost.yaml`, and `WT_ROOST_ALLOWED_EMAILS`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use airlock_base::StateDir;
use airlock_daemon::access::parse_email;
use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, parse_bool, parse_duration};
use airlock_policy::state_file::{check_version, read as read_yaml};
use airlock_proxy::Target;
use airlock_remote::portal::listen::Address;
use strum::{IntoStaticStr, VariantArray};

use super::provider::{Kind, Provider};
use crate::Error;
use crate::fetch::{parse_origin, parse_url};

const FILE: &str = "roost.yaml";
pub const ALLOWED: &str = "WT_ROOST_ALLOWED_EMAILS";
const USUAL_HEARTBEAT: Duration = Duration::from_secs(15);
const GITHUB: &str = "https://github.com";

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Version,
    Url,
    Listen,
    BehindProxy,
    Oidc,
    Github,
    Heartbeat,
    Stun,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum OidcKey {
    Issuer,
    ClientId,
    ClientSecret,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum GithubKey {
    Url,
    ClientId,
    ClientSecret,
}

pub struct Config {
    /// The origin by which people reach it. A single-user roost has none.
    pub url: Option<String>,
    pub listen: Option<Address>,
    /// The last entry of `X-Forwarded-For` is the client's address.
    pub behind_proxy: bool,
    pub providers: Vec<Provider>,
    pub heartbeat: Duration,
    pub stun: Vec<String>,
    /// `None` admits whomever a provider vouches for.
    pub allowed: Option<BTreeSet<String>>,
}

impl Config {
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let allowed =
            std::env::var_os(ALLOWED).map(|list| parse_allowed(&list.to_string_lossy())).transpose();
        let mut config = Self {
            url: None,
            listen: None,
            behind_proxy: false,
            providers: Vec::new(),
            heartbeat: USUAL_HEARTBEAT,
            stun: Vec::new(),
            allowed: allowed.map_err(Error::Refused)?,
        };
        if let Some(root) = read_yaml(state, FILE)? {
            config.take(&root)?;
        }
        if config.is_single_user() && config.allowed.is_some() {
            return Err(Error::Refused(format!(
                "{ALLOWED} is set, but nobody can sign in; add `oidc` or `github` to {FILE}, or unset it"
            )));
        }
        Ok(config)
    }

    fn take(&mut self, root: &Node) -> Result<(), PolicyError> {
        for (key, value) in root.fields()? {
            match key {
                Key::Version => check_version(value)?,
                Key::Url => self.url = Some(value.parse(parse_origin)?),
                Key::Listen => self.listen = Some(value.parse(parse_listen)?),
                Key::BehindProxy => self.behind_proxy = value.parse(parse_bool)?,
                Key::Oidc => self.providers.push(parse_oidc(value)?),
                Key::Github => self.providers.push(parse_github(value)?),
                Key::Heartbeat => self.heartbeat = value.parse(parse_heartbeat)?,
                Key::Stun => self.stun = value.each(parse_stun)?,
            }
        }
        match (&self.url, self.providers.is_empty()) {
            (None, false) => {
                Err(root.error("a provider needs `url`, the address at which people reach the roost"))
            }
            (Some(_), true) => Err(root
                .error("`url` needs `oidc` or `github`; without a provider the roost is only for loopback")),
            _ => Ok(()),
        }
    }

    pub fn is_single_user(&self) -> bool {
        self.providers.is_empty()
    }

    pub fn allows(&self, email: &str) -> bool {
        // A token from the roost's other mode counts for nothing.
        self.is_single_user() == (email == super::SINGLE_USER)
            && self.allowed.as_ref().is_none_or(|allowed| allowed.contains(email))
    }
}

fn parse_allowed(list: &str) -> Result<BTreeSet<String>, String> {
    let entries = list.split([',', ' ', '\n']).filter(|entry| !entry.is_empty());
    let parse = |entry| parse_email(entry).map_err(|error| format!("{ALLOWED} has {entry:?}: {error}"));
    Some(entries.map(parse).collect::<Result<BTreeSet<_>, _>>()?)
        .filter(|allowed| !allowed.is_empty())
        .ok_or_else(|| {
            format!(
                "{ALLOWED} is empty; list addresses with commas between them, or unset it to admit everyone"
            )
        })
}

pub fn parse_listen(text: &str) -> Result<Address, String> {
    let anywhere = |address: SocketAddr| Address { ip: Some(address.ip()), port: address.port() };
    let address = text.parse().map(anywhere).or_else(|_| text.parse());
    address.map_err(|_| {
        format!("cannot listen on {text:?}; give a port, or an IP address with one, such as 127.0.0.1:8080")
    })
}

fn parse_heartbeat(text: &str) -> Result<Duration, String> {
    let time =
        parse_duration(text).ok().map(|time| time.as_secs()).filter(|seconds| (1..=60).contains(seconds));
    time.map(Duration::from_secs)
        .ok_or_else(|| format!("heartbeat cannot be {text:?}; use a time from 1s to 60s"))
}

fn parse_stun(text: &str) -> Result<String, String> {
    text.parse::<Target>()
        .map(|_| text.to_owned())
        .map_err(|_| format!("{text:?} is no STUN server; write it like stun.example.org:3478"))
}

fn parse_oidc(section: &Node) -> Result<Provider, PolicyError> {
    let (mut issuer, mut id, mut secret) = (None, None, None);
    for (key, value) in section.fields()? {
        match key {
            OidcKey::Issuer => issuer = Some(value.parse(|text| parse_url(text).map(|_| text.to_owned()))?),
            OidcKey::ClientId => id = Some(value),
            OidcKey::ClientSecret => secret = Some(value),
        }
    }
    provider(section, Kind::Oidc, issuer, id, secret)
}

fn parse_github(section: &Node) -> Result<Provider, PolicyError> {
    let (mut url, mut id, mut secret) = (GITHUB.to_owned(), None, None);
    for (key, value) in section.fields()? {
        match key {
            GithubKey::Url => url = value.parse(parse_origin)?,
            GithubKey::ClientId => id = Some(value),
            GithubKey::ClientSecret => secret = Some(value),
        }
    }
    provider(section, Kind::Github, Some(url), id, secret)
}

fn provider(
    section: &Node,
    kind: Kind,
    issuer: Option<String>,
    id: Option<&Node>,
    secret: Option<&Node>,
) -> Result<Provider, PolicyError> {
    let missing = |key| section.error(format_args!("`{}` needs `{key}`", kind.name()));
    Ok(Provider {
        kind,
        issuer: issuer.ok_or_else(|| missing("issuer"))?,
        client_id: id.ok_or_else(|| missing("client_id"))?.text()?.to_owned(),
        client_secret: secret.ok_or_else(|| missing("client_secret"))?.text()?.to_owned(),
    })
}
