//! What the routes to registries and repositories need at a launch: their stored credentials, and their variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, IoError};
use airlock_proxy::Rules;

use super::resolved_policy::ResolvedPolicy;
use crate::context::LaunchContext;
use crate::credentials::{
    Login, NPM_REGISTRY_VARIABLES, PYTHON_INDEX_VARIABLES, UserSettings, login_advice, urls,
};
use crate::language::{PolicyError, RouteCredential, ServiceUrl, Sourced, UrlRoute};
use crate::spec::SecretSpec;

/// Secrets by name. `None` keeps the value that a running session has.
type SecretUpdates = BTreeMap<String, Option<SecretSpec>>;

impl ResolvedPolicy<'_> {
    /// The settings of the user with the variables of `context`, except those that this policy's sessions can write.
    pub fn user_settings<'b>(&self, context: &'b LaunchContext) -> Result<UserSettings<'b>, IoError> {
        Ok(UserSettings::new(context, self.session_writable_folders()?))
    }

    /// The git directories of the workspace and its submodules. A session may create the first.
    pub(super) fn git_dirs(&self) -> Vec<AbsPath> {
        match &self.repository {
            Some(repository) => repository.git_dirs().to_vec(),
            None => vec![self.context.workspace.join(".git")],
        }
    }

    /// Rejects a secret that is not declared, and the keys that only the agent's network can have.
    pub(super) fn check_url_routes(&self) -> Result<(), PolicyError> {
        for tool in self.policy.tools.values() {
            if !tool.network.url_routes.is_empty() || !tool.network.database_env.is_empty() {
                let message =
                    "a tool cannot have `database_env` or a route to a URL; give it a route to a host";
                return Err(PolicyError::at(&tool.source, message));
            }
        }
        for Sourced { value: route, source } in self.policy.network.url_routes.values() {
            if let Some(RouteCredential::Secret(credential)) = &route.credential {
                self.policy.check_declared(credential.secret(), source)?;
            }
        }
        Ok(())
    }

    /// Reads the stored credentials with the variables of `context`. `has_secret` says which secrets a running session
    /// has. A route whose credential is missing works without one, and the user is told.
    pub(crate) fn stored_secrets(
        &self,
        context: &LaunchContext,
        rules: &mut Rules,
        has_secret: impl Fn(&str) -> bool,
    ) -> Result<SecretUpdates, IoError> {
        let mut secrets = SecretUpdates::new();
        if self.policy.network.url_routes.is_empty() {
            return Ok(secrets);
        }
        let settings = self.user_settings(context)?;
        for Sourced { value: route, source } in self.policy.network.url_routes.values() {
            let Some(RouteCredential::Stored { name }) = &route.credential else { continue };
            let header_name = route.stored_secret_name();
            // The token is a secret too, so that it is redacted where it appears without the rest of the header.
            let token_name = format!("{header_name} token");
            let found = match self.context.confinement {
                Some(_) => Err("a member's session gets no stored credential".to_owned()),
                None => find_login(&settings, route, name.as_deref()),
            };
            match found {
                Ok(Login { header, token }) => {
                    secrets.extend(
                        token.map(|token| {
                            (token_name, Some(SecretSpec::from_value(token, source.to_string())))
                        }),
                    );
                    secrets.insert(header_name, Some(SecretSpec::from_value(header, source.to_string())));
                }
                Err(_) if has_secret(&header_name) => {
                    let kept = [header_name, token_name].into_iter().filter(|name| has_secret(name));
                    secrets.extend(kept.map(|name| (name, None)));
                }
                Err(cause) => {
                    print_notice(format_args!("{} is used without a credential: {cause}", route.url));
                    for service in rules.routes.iter_mut().flat_map(|route| &mut route.services.entries) {
                        service.credential.take_if(|credential| credential.secret() == header_name);
                    }
                }
            }
        }
        Ok(secrets)
    }

    /// The user's variables that name only registries with a route, without the logins in their URLs.
    pub(super) fn registry_variables(&self) -> BTreeMap<OsString, OsString> {
        let has_route = |url: &str| {
            let url = ServiceUrl::from_setting(url);
            url.is_some_and(|url| self.policy.network.url_routes.contains_key(&url.to_string()))
        };
        let mut variables = BTreeMap::new();
        for (name, value) in &self.context.env {
            if let Some((name, value)) = name.to_str().zip(value.to_str())
                && is_registry_variable(name)
                && urls::in_text(value).next().is_some()
                && urls::in_text(value).all(has_route)
                && let Some(value) = urls::without_logins(value)
            {
                variables.insert(name.into(), value.into());
            }
        }
        variables
    }
}

fn is_registry_variable(name: &str) -> bool {
    name == "GOPROXY"
        || NPM_REGISTRY_VARIABLES.contains(&name)
        || PYTHON_INDEX_VARIABLES.contains(&name)
        || (name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"))
}

/// The error is the cause and the next step, for a notice.
fn find_login(settings: &UserSettings<'_>, route: &UrlRoute, name: Option<&str>) -> Result<Login, String> {
    match settings.credential(&route.url, route.kind, name) {
        Ok(Some(credential)) => Ok(credential.login),
        Ok(None) => Err(format!(
            "you have stored none; {}, and then run `airlock session reload`",
            login_advice(&route.url, route.kind)
        )),
        Err(error) => Err(error.to_string()),
    }
}
