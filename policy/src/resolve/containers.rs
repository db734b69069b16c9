//! What `containers: true` adds to the agent's sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;

use airlock_sandbox::launch::CONTAINER_SOCKET;
use airlock_sandbox::{Access, PathRule};

use super::resolved_policy::ResolvedPolicy;
use crate::builtin::home_locations;
use crate::language::value_or_default;

/// The variables that the policy's `env` can override.
const DEFAULT_VARIABLES: [(&str, &str); 4] = [
    // BuildKit would run in a container of its own, which needs cgroups. Podman builds images itself.
    ("DOCKER_BUILDKIT", "0"),
    // Ryuk removes the containers of tests that have crashed. The session's end does that.
    ("TESTCONTAINERS_RYUK_DISABLED", "true"),
    // If Airlock runs in a container, Testcontainers would otherwise look for published ports on another address.
    ("TESTCONTAINERS_CONNECTION_MODE", "docker_host"),
    ("TESTCONTAINERS_HOST_OVERRIDE", "localhost"),
];

impl ResolvedPolicy<'_> {
    /// Whether the session gets a container engine. A session without a sandbox can use the host's.
    pub(crate) fn has_containers(&self) -> bool {
        value_or_default(&self.policy.containers) && !self.is_unsandboxed()
    }

    /// Points Docker's and Podman's clients at the session's engine.
    pub(super) fn add_container_variables(&self, env: &mut BTreeMap<OsString, OsString>) {
        if !self.has_containers() {
            return;
        }
        for name in ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"] {
            env.remove(&OsString::from(name));
        }
        env.extend(
            ["DOCKER_HOST", "CONTAINER_HOST"]
                .map(|name| (name.into(), format!("unix://{CONTAINER_SOCKET}").into())),
        );
        for (name, value) in DEFAULT_VARIABLES {
            env.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    /// Docker's folder is hidden because it holds logins, but `docker compose` is often installed there.
    pub(super) fn container_rules(&self) -> Vec<PathRule> {
        if !self.has_containers() {
            return Vec::new();
        }
        let folders = home_locations(self.context, ".docker/cli-plugins").into_iter();
        let shown = folders.filter(|folder| folder.is_dir() && !folder.is_symlink() && !self.denies(folder));
        shown.map(|folder| PathRule::built_in(Access::Reveal, folder)).collect()
    }
}
