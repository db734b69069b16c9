//! The `login_provider` section of a profile: how the agent logs in to its own provider.

use strum::{IntoStaticStr, VariantArray, VariantNames};
use url::Url;

use super::model::StateFolder;
use crate::language::yaml::Node;
use crate::language::{PolicyError, parse_host_name, parse_name};
use crate::spec::{FieldRole, LoginField, LoginProviderSpec, LoginUrl};

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum ProviderKey {
    Hosts,
    TokenUrl,
    RevokeUrl,
    KeyUrl,
    Pages,
    BrowserEnv,
    Fields,
    AccountFrom,
    Withheld,
    Terms,
}

/// How an agent logs in. The fields have the names of the keys in `docs/profiles.md`.
#[derive(Debug, Clone, Default)]
pub struct LoginProvider {
    /// The hosts that receive the access token. If there are none, the login cannot be routed.
    pub hosts: Vec<String>,
    /// The login pages that may be opened on the host.
    pub pages: Vec<LoginUrl>,
    /// Variables to set if the host has a browser.
    pub browser_env: Vec<(String, String)>,
    /// Login files that hold credentials in a form that cannot be replaced with placeholders.
    pub withheld: Vec<String>,
    /// What the provider's terms say about other software. If this is set, the user is asked before a login is routed.
    pub terms: Option<String>,
    pub spec: LoginProviderSpec,
}

impl LoginProvider {
    /// `state` is the profile's login folder, which must list the files that the section names.
    pub(super) fn read(section: &Node, state: Option<&StateFolder>) -> Result<Self, PolicyError> {
        let mut provider = Self::default();
        let spec = &mut provider.spec;
        for (key, value) in section.fields()? {
            match key {
                ProviderKey::Hosts => provider.hosts = value.each(parse_host_name)?,
                ProviderKey::TokenUrl => spec.token_url = value.parse(parse_url)?,
                ProviderKey::RevokeUrl => spec.revoke_url = Some(value.parse(parse_url)?),
                ProviderKey::KeyUrl => spec.key_url = Some(value.parse(parse_url)?),
                ProviderKey::Pages => provider.pages = value.each(parse_url)?,
                ProviderKey::BrowserEnv => {
                    for (name, text) in value.entries()? {
                        provider.browser_env.push((name.parse(parse_name)?, text.raw_text()?.to_owned()));
                    }
                }
                ProviderKey::Fields => spec.fields = read_fields(value, state)?,
                ProviderKey::AccountFrom => spec.account_from = value.texts()?,
                ProviderKey::Withheld => provider.withheld = value.texts()?,
                ProviderKey::Terms => provider.terms = Some(value.text()?.trim().to_owned()),
            }
        }
        let is_in_login_file = |field: &LoginField| {
            state.is_some_and(|state| state.login.iter().any(|file| file.name == field.file))
        };
        let has_token =
            |role| spec.fields.iter().any(|field| field.role == role && field.file == spec.fields[0].file);
        if spec.token_url.host.is_empty() {
            return Err(section.error("the login provider needs its `token_url`"));
        }
        if !has_token(FieldRole::AccessToken) || !spec.fields.first().is_some_and(is_in_login_file) {
            return Err(
                section.error("the first file under `fields` must be a login file with an access_token")
            );
        }
        if spec.fields.iter().filter(|field| field.role == FieldRole::Account).count()
            != spec.account_from.len()
        {
            return Err(
                section.error("`account_from` needs one pointer for each field whose role is account")
            );
        }
        Ok(provider)
    }

    /// The hosts whose requests the proxy must see.
    pub fn intercepted_hosts(&self, is_routed: bool) -> Vec<&str> {
        let spec = &self.spec;
        let mut hosts = vec![spec.token_url.host.as_str()];
        if is_routed {
            hosts.extend(spec.revoke_url.iter().chain(&spec.key_url).map(|url| url.host.as_str()));
            hosts.extend(self.hosts.iter().map(String::as_str));
        }
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }
}

fn read_fields(files: &Node, state: Option<&StateFolder>) -> Result<Vec<LoginField>, PolicyError> {
    let mut fields = Vec::new();
    for (name, roles) in files.entries()? {
        let file = name.text()?;
        let is_listed = state.is_some_and(|state| {
            state.login.iter().any(|login| login.name == file)
                || state.settings.iter().any(|settings| settings.name == file)
        });
        if !is_listed || file.ends_with(".toml") {
            return Err(
                name.error("name a JSON file under `login` or `settings` of the state folder with the login")
            );
        }
        for (keys, role) in roles.entries()? {
            let role = role.text()?.parse().map_err(|_| {
                role.error(format_args!(
                    "this is not a role; write one of {}",
                    FieldRole::VARIANTS.join(", ")
                ))
            })?;
            let keys = keys.text()?.split('.').map(str::to_owned).collect();
            fields.push(LoginField { file: file.to_owned(), keys, role });
        }
    }
    Ok(fields)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this is not an https:// URL with a host name and no port; write it like https://auth.example.com/token"
)]
struct InvalidLoginUrl;

fn parse_url(text: &str) -> Result<LoginUrl, InvalidLoginUrl> {
    let url = Url::parse(text).map_err(|_| InvalidLoginUrl)?;
    let host =
        url.domain().filter(|_| url.scheme() == "https" && url.port().is_none()).ok_or(InvalidLoginUrl)?;
    Ok(LoginUrl {
        host: host.to_owned(),
        path: url.path().to_owned(),
        query: url.query_pairs().into_owned().collect(),
    })
}
