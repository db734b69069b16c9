//! The roost's configuration: `roost.yaml` and the variable `WT_ROOST_ALLOWED_EMAILS`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use airlock_base::StateDir;
use airlock_daemon::access::{InvalidEmail, parse_email};
use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, parse_bool, parse_duration};
use airlock_policy::state_file::{check_version, read as read_yaml};
use airlock_proxy::Target;
use airlock_remote::portal::ListenAddress;
use strum::{IntoStaticStr, VariantArray};

use crate::transport::safe_url::{parse_origin, parse_url};

pub const ALLOWED_EMAILS_VAR: &str = "WT_ROOST_ALLOWED_EMAILS";
/// The only user of a roost that has no sign-in provider. That user signs in with the link that the roost prints.
pub const SINGLE_USER_EMAIL: &str = "owner@localhost";
pub const GITHUB_URL: &str = "https://github.com";
const FILE: &str = "roost.yaml";
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    File(#[from] PolicyError),
    #[error("{ALLOWED_EMAILS_VAR} has {entry:?}: {cause}")]
    InvalidAllowedEmail { entry: String, cause: InvalidEmail },
    #[error(
        "{ALLOWED_EMAILS_VAR} is empty; list addresses with commas between them, or unset it to admit \
         everyone"
    )]
    EmptyAllowedEmails,
    #[error(
        "{ALLOWED_EMAILS_VAR} is set, but nobody can sign in; add `oidc` or `github` to {FILE}, or unset it"
    )]
    AllowedEmailsWithoutProvider,
    #[error("cannot listen on {0:?}; give a port, or an IP address with one, such as 127.0.0.1:8080")]
    InvalidListenAddress(String),
    #[error("heartbeat cannot be {0:?}; use a time from 1s to 60s")]
    InvalidHeartbeat(String),
    #[error("{0:?} is not a STUN server's address; write it like stun.example.org:3478")]
    InvalidStunServer(String),
    #[error("with no provider in {FILE} the roost listens only on loopback; reach it through an SSH tunnel")]
    ExposedWithoutProvider,
    #[error("--https is for a roost with no provider; put this one behind a proxy that speaks TLS")]
    HttpsWithProvider,
    #[error("a roost with an http `url` listens only on loopback; put it behind TLS")]
    ExposedWithoutTls,
}

pub struct Config {
    /// The origin at which users reach the roost. It is set exactly when there is a provider.
    pub url: Option<String>,
    listen: Option<ListenAddress>,
    /// Whether the last entry of `X-Forwarded-For` is the client's address.
    pub behind_proxy: bool,
    pub providers: Vec<Provider>,
    pub heartbeat: Duration,
    pub stun_servers: Vec<String>,
    /// `None` allows every address that a provider has verified.
    pub allowed_emails: Option<BTreeSet<String>>,
}

/// An identity provider with which users sign in.
pub struct Provider {
    pub kind: ProviderKind,
    /// The issuer URL for OpenID Connect, or the origin of a GitHub server.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProviderKind {
    Oidc,
    Github,
}

impl ProviderKind {
    /// The provider's name in `roost.yaml` and in the paths of the sign-in routes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Oidc => "oidc",
            Self::Github => "github",
        }
    }
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum TopLevelKey {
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

impl Config {
    pub fn read(state: &StateDir) -> Result<Self, ConfigError> {
        let allowed_emails = match std::env::var_os(ALLOWED_EMAILS_VAR) {
            Some(list) => Some(parse_allowed_emails(&list.to_string_lossy())?),
            None => None,
        };
        let mut config = Self {
            url: None,
            listen: None,
            behind_proxy: false,
            providers: Vec::new(),
            heartbeat: DEFAULT_HEARTBEAT,
            stun_servers: Vec::new(),
            allowed_emails,
        };
        if let Some(root) = read_yaml(state, FILE)? {
            config.apply_file(&root)?;
        }
        if config.is_single_user() && config.allowed_emails.is_some() {
            return Err(ConfigError::AllowedEmailsWithoutProvider);
        }
        Ok(config)
    }

    fn apply_file(&mut self, root: &Node) -> Result<(), PolicyError> {
        for (key, value) in root.fields()? {
            match key {
                TopLevelKey::Version => check_version(value)?,
                TopLevelKey::Url => self.url = Some(value.parse(parse_origin)?),
                TopLevelKey::Listen => self.listen = Some(value.parse(parse_listen_address)?),
                TopLevelKey::BehindProxy => self.behind_proxy = value.parse(parse_bool)?,
                TopLevelKey::Oidc => self.providers.push(parse_oidc(value)?),
                TopLevelKey::Github => self.providers.push(parse_github(value)?),
                TopLevelKey::Heartbeat => self.heartbeat = value.parse(parse_heartbeat)?,
                TopLevelKey::Stun => {
                    for item in value.list() {
                        self.stun_servers.push(item.parse(parse_stun_server)?);
                    }
                }
            }
        }
        if self.url.is_none() && !self.providers.is_empty() {
            return Err(root.error("a provider needs `url`, the address at which people reach the roost"));
        }
        if self.url.is_some() && self.providers.is_empty() {
            let problem = "`url` needs `oidc` or `github`; without a provider the roost is only for loopback";
            return Err(root.error(problem));
        }
        Ok(())
    }

    /// Chooses the address from the `--listen` flag, the file or the default, and checks that it is safe to listen on.
    pub fn listen_address(&self, flag: Option<&str>, is_https: bool) -> Result<ListenAddress, ConfigError> {
        let address = match flag {
            Some(text) => parse_listen_address(text)?,
            None => self.listen.unwrap_or(ListenAddress::default_for(is_https)),
        };
        let is_exposed = address.ip.is_some_and(|ip| !ip.is_loopback());
        match &self.url {
            None if is_exposed => Err(ConfigError::ExposedWithoutProvider),
            Some(_) if is_https => Err(ConfigError::HttpsWithProvider),
            Some(url) if is_exposed && url.starts_with("http:") => Err(ConfigError::ExposedWithoutTls),
            _ => Ok(address),
        }
    }

    pub fn is_single_user(&self) -> bool {
        self.providers.is_empty()
    }

    /// Whether the user may use the roost. A token that was issued before a provider was added or removed is not valid
    /// afterwards, because the single user is allowed only without a provider, and other users only with a provider.
    pub fn allows_user(&self, email: &str) -> bool {
        if self.is_single_user() {
            return email == SINGLE_USER_EMAIL;
        }
        email != SINGLE_USER_EMAIL
            && self.allowed_emails.as_ref().is_none_or(|allowed| allowed.contains(email))
    }
}

fn parse_allowed_emails(list: &str) -> Result<BTreeSet<String>, ConfigError> {
    let mut emails = BTreeSet::new();
    for entry in list.split([',', ' ', '\n']).filter(|entry| !entry.is_empty()) {
        let email = parse_email(entry)
            .map_err(|cause| ConfigError::InvalidAllowedEmail { entry: entry.to_owned(), cause })?;
        emails.insert(email);
    }
    if emails.is_empty() {
        return Err(ConfigError::EmptyAllowedEmails);
    }
    Ok(emails)
}

/// Accepts any IP address, whereas the parser of [`ListenAddress`] accepts only loopback.
fn parse_listen_address(text: &str) -> Result<ListenAddress, ConfigError> {
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Ok(ListenAddress { ip: Some(address.ip()), port: address.port() });
    }
    text.parse().map_err(|_| ConfigError::InvalidListenAddress(text.to_owned()))
}

fn parse_heartbeat(text: &str) -> Result<Duration, ConfigError> {
    match parse_duration(text).map(|duration| duration.as_secs()) {
        Ok(seconds @ 1..=60) => Ok(Duration::from_secs(seconds)),
        _ => Err(ConfigError::InvalidHeartbeat(text.to_owned())),
    }
}

fn parse_stun_server(text: &str) -> Result<String, ConfigError> {
    match text.parse::<Target>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err(ConfigError::InvalidStunServer(text.to_owned())),
    }
}

fn parse_oidc(section: &Node) -> Result<Provider, PolicyError> {
    let mut fields = ProviderFields::default();
    for (key, value) in section.fields()? {
        match key {
            // The issuer is kept as written, because it must equal the issuer that the provider reports.
            OidcKey::Issuer => {
                fields.issuer = Some(value.parse(|text| parse_url(text).map(|_| text.to_owned()))?);
            }
            OidcKey::ClientId => fields.client_id = Some(value),
            OidcKey::ClientSecret => fields.client_secret = Some(value),
        }
    }
    fields.into_provider(ProviderKind::Oidc, section)
}

fn parse_github(section: &Node) -> Result<Provider, PolicyError> {
    let mut fields = ProviderFields { issuer: Some(GITHUB_URL.to_owned()), ..ProviderFields::default() };
    for (key, value) in section.fields()? {
        match key {
            GithubKey::Url => fields.issuer = Some(value.parse(parse_origin)?),
            GithubKey::ClientId => fields.client_id = Some(value),
            GithubKey::ClientSecret => fields.client_secret = Some(value),
        }
    }
    fields.into_provider(ProviderKind::Github, section)
}

/// The fields that have been found in a provider's section.
#[derive(Default)]
struct ProviderFields<'a> {
    issuer: Option<String>,
    client_id: Option<&'a Node>,
    client_secret: Option<&'a Node>,
}

impl ProviderFields<'_> {
    fn into_provider(self, kind: ProviderKind, section: &Node) -> Result<Provider, PolicyError> {
        let missing = |key| section.error(format_args!("`{}` needs `{key}`", kind.name()));
        Ok(Provider {
            kind,
            issuer: self.issuer.ok_or_else(|| missing("issuer"))?,
            client_id: self.client_id.ok_or_else(|| missing("client_id"))?.text()?.to_owned(),
            client_secret: self.client_secret.ok_or_else(|| missing("client_secret"))?.text()?.to_owned(),
        })
    }
}
