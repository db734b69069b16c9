//! Detects whether the agent has credentials, and describes its login to the daemon.

use super::policy_overlap::PolicyOverlap;
use crate::language::PolicyError;
use crate::resolve::resolved_policy::ResolvedPolicy;
use crate::spec::{LoginProviderSpec, StateSpec};

/// Adds the profile's login provider to `spec`, which is that of the profile's login folder.
pub fn add_login_provider(
    resolved: &ResolvedPolicy<'_>,
    overlap: &PolicyOverlap,
    spec: &mut StateSpec,
) -> Result<(), PolicyError> {
    let Some(provider) = resolved.login_provider() else { return Ok(()) };
    let (is_routed, fields) = (resolved.is_login_routed(), &provider.spec.fields);
    if is_routed {
        let with_secrets = fields.iter().filter(|field| field.role.is_secret()).map(|field| &field.file);
        for file in with_secrets.chain(&provider.withheld) {
            let is_absent = provider.withheld.contains(file) && !spec.folder.join(file).exists();
            if overlap.shows_host_file(file) && !is_absent {
                let message = "a path rule would show this file with the agent's real login; remove the rule, \
                               or set network: {agent_login: file}";
                return Err(PolicyError::at(spec.folder.join(file), message));
            }
            // These are backups, such as auth.json.bak.
            spec.private.0.extend([format!("{file}?*"), format!(".{file}*")]);
        }
        spec.login.retain(|file| !provider.withheld.contains(&file.name));
        spec.private.0.extend_from_slice(&provider.withheld);
    }
    // A path rule for the file with the tokens replaces everything that Airlock would do with them.
    if fields.first().is_some_and(|first| !overlap.covers(&first.file)) {
        spec.login_provider = Some(LoginProviderSpec { is_routed, ..provider.spec.clone() });
    }
    Ok(())
}

impl ResolvedPolicy<'_> {
    /// Whether the session runs an agent that has no login file, API key or custom provider.
    pub fn agent_lacks_login(&self) -> bool {
        self.profile.is_some()
            && self.provider.is_none()
            && self.api_key_variable().is_none()
            && !self.has_login_file()
    }

    pub(in crate::resolve) fn has_login_file(&self) -> bool {
        let mut states = self.profile.iter().flat_map(|profile| &profile.state);
        states.any(|state| {
            state.login.iter().any(|file| state.location(self.context).join(&file.name).exists())
        })
    }

    /// The first of the profile's key variables that has a value, or gets a placeholder from a route.
    pub(super) fn api_key_variable(&self) -> Option<&str> {
        let has_placeholder =
            |name: &str| self.policy.network.placeholder_variables().any(|variable| variable == name);
        let mut names = self.profile.as_ref()?.keys.iter().map(|key| key.name.as_str());
        names.find(|&name| self.variable(name).is_some() || has_placeholder(name))
    }
}
