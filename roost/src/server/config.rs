//! `roost.yaml`, and `WT_ROOST_ALLOWED_EMAILS`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use airlock_proxy::Target;
use airlock_runtime::for_roost::listen::Address;
use airlock_runtime::for_roost::{
    Error, Node, PolicyError, StateDir, check_version, parse_bool, parse_duration, parse_email, read_yaml,
};

use super::provider::{Kind, Provider};
use crate::fetch::{parse_origin, parse_url};

const FILE: &str = "roost.yaml";
pub const ALLOWED: &str = "WT_ROOST_ALLOWED_EMAILS";
const KEYS: [&str; 8] = ["version", "url", "listen", "behind_proxy", "oidc", "github", "heartbeat", "stun"];
const USUAL_HEARTBEAT: Duration = Duration::from_secs(15);
const GITHUB: &str = "https://github.com";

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
        for (key, value) in root.fields(&KEYS)? {
            match key {
                "version" => check_version(value)?,
                "url" => self.url = Some(value.parse(parse_origin)?),
                "listen" => self.listen = Some(value.parse(parse_listen)?),
                "behind_proxy" => self.behind_proxy = value.parse(parse_bool)?,
                "oidc" => self.providers.push(parse_provider(value, Kind::Oidc)?),
                "github" => self.providers.push(parse_provider(value, Kind::Github)?),
                "heartbeat" => self.heartbeat = value.parse(parse_heartbeat)?,
                _ => self.stun = value.each(parse_stun)?,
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

fn parse_provider(section: &Node, kind: Kind) -> Result<Provider, PolicyError> {
    let keys = [if kind == Kind::Oidc { "issuer" } else { "url" }, "client_id", "client_secret"];
    let fields = section.fields(&keys)?;
    let field = |wanted| {
        let found = fields.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
        found.ok_or_else(|| section.error(format_args!("`{}` needs `{wanted}`", kind.name())))
    };
    let issuer = match kind {
        Kind::Oidc => field("issuer")?.parse(|text| parse_url(text).map(|_| text.to_owned()))?,
        Kind::Github => field("url").map_or_else(|_| Ok(GITHUB.to_owned()), |url| url.parse(parse_origin))?,
    };
    Ok(Provider {
        kind,
        issuer,
        client_id: field("client_id")?.text()?.to_owned(),
        client_secret: field("client_secret")?.text()?.to_owned(),
    })
}
