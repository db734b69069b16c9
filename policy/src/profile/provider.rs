//! A model provider at an address of the user's choice.

use std::ffi::OsString;

use airlock_proxy::{Host, HostPattern, Target};
use airlock_sandbox::{Layer, Source};
use url::Url;

use super::Profile;
use crate::language::{EnvRule, PolicyError, Sourced};

const VARIABLE: &str = "WT_PROVIDER_BASE_URL";

pub struct Provider {
    url: Url,
    host: Host,
    /// The variable that gave it.
    pub variable: String,
}

impl Provider {
    /// `read` gives a variable's value.
    pub fn find(
        profile: Option<&Profile>,
        read: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Option<Self>, PolicyError> {
        let own = profile.into_iter().flat_map(|profile| &profile.provider.read_from).map(String::as_str);
        let Some((variable, text)) =
            [VARIABLE].into_iter().chain(own).find_map(|name| Some((name, read(name)?)))
        else {
            return Ok(None);
        };
        // The value may hold a password, so no error quotes it.
        let (url, host) = parse(&text.to_string_lossy())
            .map_err(|problem| PolicyError::at(format_args!("${variable}"), problem))?;
        Ok(Some(Self { url, host, variable: variable.to_owned() }))
    }

    fn sourced<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, source: Source::new(Layer::Profile, format!("${}", self.variable)) }
    }

    pub fn domain(&self) -> Option<Sourced<HostPattern>> {
        (!self.host.is_localhost()).then(|| self.sourced(HostPattern::Exact(self.host.clone())))
    }

    /// Its host and port, and whether it is reached without TLS.
    pub fn endpoint(&self) -> (Target, bool) {
        (
            Target { host: self.host.clone(), port: self.url.port_or_known_default().unwrap_or(443) },
            self.url.scheme() == "http",
        )
    }

    pub fn local_port(&self) -> Option<Sourced<u16>> {
        self.url.port_or_known_default().filter(|_| self.host.is_localhost()).map(|port| self.sourced(port))
    }

    /// The address in the form that the agent reads. Its own variable has that form already.
    pub fn address_for(&self, profile: &Profile) -> String {
        let (address, form) = (self.url.as_str().trim_end_matches('/'), &profile.provider);
        match self.url.path() {
            _ if self.variable != VARIABLE => address.to_owned(),
            "/" => format!("{address}{}", form.needs_path),
            path if path.trim_end_matches('/').ends_with(&form.adds_path) => {
                address[..address.len() - form.adds_path.len()].to_owned()
            }
            _ => address.to_owned(),
        }
    }

    pub fn env_rules(&self, profile: Option<&Profile>) -> Vec<Sourced<EnvRule>> {
        let set = profile.into_iter().flat_map(|profile| {
            profile
                .provider
                .passed_as
                .iter()
                .map(|name| EnvRule::Set(name.clone(), self.address_for(profile).into()))
        });
        [EnvRule::Pass(self.variable.clone())].into_iter().chain(set).map(|rule| self.sourced(rule)).collect()
    }
}

fn parse(text: &str) -> Result<(Url, Host), &'static str> {
    let not_a_url = "this is not a provider's address; write it like https://api.example.com/v1";
    let url = Url::parse(text.trim()).map_err(|_| not_a_url)?;
    let host: Host = url.host_str().and_then(|host| host.parse().ok()).ok_or(not_a_url)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            "the address holds a user name or a password; remove that, and give the key in the agent's own variable",
        );
    }
    if url.query().is_some() || url.fragment().is_some() || url.port() == Some(0) {
        return Err("the address has a query, a fragment or port 0; remove that");
    }
    match (url.scheme(), &host) {
        ("http" | "https", _) if host.is_localhost() => Ok((url, host)),
        ("https", Host::Name(_)) => Ok((url, host)),
        ("http" | "https", Host::Address(_)) => {
            Err("an IP address can only be 127.0.0.1 or [::1]; use the provider's name")
        }
        _ => Err("only a provider on localhost can be reached without HTTPS; use https://"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Profiles;
    use crate::setting::Setting;

    #[test]
    fn only_https_names_and_loopback_are_taken() {
        for good in
            ["https://API.example.test./v1", "http://localhost:8080", "http://[::1]:1/", "https://127.0.0.1"]
        {
            assert!(parse(good).is_ok(), "{good}");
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
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn each_agent_gets_the_form_it_reads() {
        for (agent, given, expected) in [
            ("claude", "https://a.test/v1/", "https://a.test"),
            ("claude", "https://a.test/proxy", "https://a.test/proxy"),
            ("claude", "https://v1", "https://v1"),
            ("codex", "https://a.test", "https://a.test/v1"),
            ("codex", "https://a.test/api/v2", "https://a.test/api/v2"),
            ("gemini", "https://a.test/v1beta", "https://a.test"),
        ] {
            let profile = Profiles::default().require(agent, "test", &Setting::example()).unwrap();
            let provider = Provider::find(Some(&profile), |_| Some(given.into())).unwrap().unwrap();
            assert_eq!(provider.address_for(&profile), expected);
        }
    }
}
