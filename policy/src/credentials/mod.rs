//! Finds the credential that the user's own tools have stored for a registry or a git repository.
//!
//! A credential is found by the URL that it was stored for, so a policy cannot send one host's credential to another.
//! The exception is a credential that a tool stores under a registry's name, which the policy must give.

mod cargo;
mod git;
mod login;
mod netrc;
mod npm;
mod python;
pub mod urls;
mod user_settings;

use airlock_proxy::{Registry, ServiceKind};

pub use self::cargo::{cargo_config_files, cargo_registries};
pub use self::git::parse_git_config;
pub use self::login::{Login, StoredCredential};
pub use self::npm::{NPM_REGISTRY_VARIABLES, npmrc_entries, npmrc_files, npmrc_key_covers, yarn_sections};
pub use self::python::{PYTHON_INDEX_VARIABLES, python_config_files, python_indexes};
pub use self::user_settings::{SettingsError, UserSettings};
use crate::language::{Scheme, ServiceUrl};

impl UserSettings<'_> {
    /// The stored credential for the service at `url`. `name` is the registry's name in the project's settings.
    pub fn credential(
        &self,
        url: &ServiceUrl,
        kind: ServiceKind,
        name: Option<&str>,
    ) -> Result<Option<StoredCredential>, SettingsError> {
        if !url.is_confidential() || url.scheme == Scheme::Ssh {
            return Ok(None);
        }
        let found = match kind {
            ServiceKind::Registry(Registry::Npm) => return npm::find(self, url),
            ServiceKind::Registry(Registry::Cargo) => return cargo::find(self, url, name),
            ServiceKind::Registry(Registry::Python) => python::find(self, url, name)?,
            ServiceKind::Registry(Registry::Files) => {
                let proxies = self.variable("GOPROXY").unwrap_or_default();
                urls::login_for(url, [(proxies.to_owned(), "$GOPROXY".to_owned())])
            }
            ServiceKind::Git(_) => git::find(self, url)?,
        };
        match found {
            Some(credential) => Ok(Some(credential)),
            None => netrc::find(self, url),
        }
    }
}

/// How to store a credential for the service at `url`.
pub fn login_advice(url: &ServiceUrl, kind: ServiceKind) -> String {
    match kind {
        ServiceKind::Registry(Registry::Npm) => format!("run `npm login --registry {url}/`"),
        ServiceKind::Registry(Registry::Cargo) => "run `cargo login --registry NAME`".to_owned(),
        ServiceKind::Registry(Registry::Python | Registry::Files) => {
            format!("add `machine {} login USER password TOKEN` to ~/.netrc", url.target.host)
        }
        ServiceKind::Git(_) => {
            "push once outside the sandbox, with a git credential helper set up".to_owned()
        }
    }
}
