//! A model provider at a URL that the user sets in a variable.

use std::ffi::OsString;

use airlock_proxy::{Host, HostPattern, Target};
use airlock_sandbox::{Layer, Source};
use url::Url;

use super::model::Profile;
use crate::language::{EnvRule, PolicyError, Sourced};

/// The variable that sets the provider for every agent.
const GENERIC_VARIABLE: &str = "WT_PROVIDER_BASE_URL";

pub struct Provider {
    url: Url,
    host: Host,
    /// The variable that the URL was read from.
    pub variable: String,
}

/// A server that may receive an API key.
pub struct Endpoint {
    pub target: Target,
    /// Whether the server is reached without TLS.
    pub is_plain_http: bool,
}

/// No variant holds the URL, because it may contain a password.
#[derive(Debug, thiserror::Error)]
enum ProviderUrlError {
    #[error("this is not a provider's address; write it like https://api.example.com/v1")]
    Malformed,
    #[error(
        "the address holds a user name or a password; remove that, \
         and give the key in the agent's own variable"
    )]
    HasCredentials,
    #[error("the address has a query, a fragment or port 0; remove that")]
    UnsupportedPart,
    #[error("an IP address can only be 127.0.0.1 or [::1]; use the provider's name")]
    IpAddress,
    #[error("only a provider on localhost can be reached without HTTPS; use https://")]
    NotHttps,
}

impl Provider {
    /// Reads the URL from the generic variable, or else from the profile's. `lookup` returns a variable's value.
    pub fn find(
        profile: Option<&Profile>,
        lookup: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Option<Self>, PolicyError> {
        let profile_variables =
            profile.iter().flat_map(|profile| &profile.provider.read_from).map(String::as_str);
        for variable in [GENERIC_VARIABLE].into_iter().chain(profile_variables) {
            let Some(text) = lookup(variable) else { continue };
            let (url, host) = parse_url(&text.to_string_lossy())
                .map_err(|error| PolicyError::at(format_args!("${variable}"), error))?;
            return Ok(Some(Self { url, host, variable: variable.to_owned() }));
        }
        Ok(None)
    }

    fn sourced<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, source: Source::new(Layer::Profile, format!("${}", self.variable)) }
    }

    /// The host to allow, unless the provider is on localhost.
    pub fn domain(&self) -> Option<Sourced<HostPattern>> {
        (!self.host.is_localhost()).then(|| self.sourced(HostPattern::Exact(self.host.clone())))
    }

    /// The local port to allow, if the provider is on localhost.
    pub fn local_port(&self) -> Option<Sourced<u16>> {
        self.host.is_localhost().then(|| self.sourced(self.port()))
    }

    pub fn endpoint(&self) -> Endpoint {
        let target = Target { host: self.host.clone(), port: self.port() };
        Endpoint { target, is_plain_http: self.url.scheme() == "http" }
    }

    fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(443)
    }

    /// The URL in the form that the agent expects. A URL from the agent's own variable has that form already.
    pub fn url_for(&self, profile: &Profile) -> String {
        let url = self.url.as_str().trim_end_matches('/');
        let config = &profile.provider;
        if self.variable != GENERIC_VARIABLE {
            url.to_owned()
        } else if self.url.path() == "/" {
            format!("{url}{}", config.needs_path)
        } else if self.url.path().trim_end_matches('/').ends_with(&config.adds_path) {
            url[..url.len() - config.adds_path.len()].to_owned()
        } else {
            url.to_owned()
        }
    }

    /// The rules that give the URL to the agent.
    pub fn env_rules(&self, profile: Option<&Profile>) -> Vec<Sourced<EnvRule>> {
        let mut rules = vec![self.sourced(EnvRule::Pass(self.variable.clone()))];
        if let Some(profile) = profile {
            for name in &profile.provider.passed_as {
                rules.push(self.sourced(EnvRule::Set(name.clone(), self.url_for(profile).into())));
            }
        }
        rules
    }
}

fn parse_url(text: &str) -> Result<(Url, Host), ProviderUrlError> {
    let url = Url::parse(text.trim()).map_err(|_| ProviderUrlError::Malformed)?;
    let host: Host = url.host_str().and_then(|host| host.parse().ok()).ok_or(ProviderUrlError::Malformed)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(ProviderUrlError::HasCredentials);
    }
    if url.query().is_some() || url.fragment().is_some() || url.port() == Some(0) {
        return Err(ProviderUrlError::UnsupportedPart);
    }
    match (url.scheme(), &host) {
        ("http" | "https", _) if host.is_localhost() => Ok((url, host)),
        ("https", Host::Name(_)) => Ok((url, host)),
        ("http" | "https", Host::Address(_)) => Err(ProviderUrlError::IpAddress),
        _ => Err(ProviderUrlError::NotHttps),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::LaunchContext;
    use crate::profile::Profiles;

    #[test]
    fn only_https_names_and_loopback_are_accepted() {
        for good in
            ["https://API.example.test./v1", "http://localhost:8080", "http://[::1]:1/", "https://127.0.0.1"]
        {
            assert!(parse_url(good).is_ok(), "{good}");
        }
        for bad in [
            "http://example.test",
            "https://10.0.0.1",
            "https://0x08080808",
            "https://u:p@example.test",
            "https://u@example.test",
            "example.test",
            "ftp://localhost",
            "https://*.example.test",
            "http://localhost.evil.test",
            "https://example.test/?key=1",
        ] {
            assert!(parse_url(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn each_agent_gets_the_url_in_the_form_it_expects() {
        for (agent, url, expected) in [
            ("claude", "https://a.test/v1/", "https://a.test"),
            ("claude", "https://a.test/proxy", "https://a.test/proxy"),
            ("claude", "https://v1", "https://v1"),
            ("codex", "https://a.test", "https://a.test/v1"),
            ("codex", "https://a.test/api/v2", "https://a.test/api/v2"),
            ("gemini", "https://a.test/v1beta", "https://a.test"),
        ] {
            let profile = Profiles::default().require(agent, "test", &LaunchContext::example()).unwrap();
            let provider = Provider::find(Some(&profile), |_| Some(url.into())).unwrap().unwrap();
            assert_eq!(provider.url_for(&profile), expected);
        }
    }
}
