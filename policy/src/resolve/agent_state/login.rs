//! Detects whether the agent has credentials.

use crate::resolve::resolved_policy::ResolvedPolicy;

impl ResolvedPolicy<'_> {
    /// Whether the session runs an agent that has no login file, API key or custom provider.
    pub fn agent_lacks_login(&self) -> bool {
        self.profile.is_some()
            && self.provider.is_none()
            && self.api_key_variable().is_none()
            && !self.has_login_file()
    }

    pub(super) fn has_login_file(&self) -> bool {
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
