//! Collects what the daemon needs in order to sign a session's commits and tags.

use airlock_base::Secret;

use super::resolved_policy::ResolvedPolicy;
use crate::git::GitConfig;
use crate::spec::{RemotesDigest, SigningRepository, SigningSpec};

/// The variables by which git finds its configuration, and a signing program its keys and the user's desktop.
#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "HOME", "PATH", "USER", "LOGNAME", "LANG", "LC_ALL", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR",
    "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
    "EMAIL", "GNUPGHOME", "SSH_AUTH_SOCK", "SSH_ASKPASS", "SSH_SK_PROVIDER",
    "DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_SESSION_TYPE", "DBUS_SESSION_BUS_ADDRESS",
];

impl ResolvedPolicy<'_> {
    /// Without a sandbox, git reaches the keys itself. A member of a shared wing must not use the host user's keys.
    pub(super) fn has_signing_program(&self) -> bool {
        !self.is_unsandboxed() && self.context.confinement.is_none()
    }

    pub(super) fn signing_spec(&self) -> Option<SigningSpec> {
        if !self.has_signing_program() {
            return None;
        }
        let env = VARIABLES.iter().filter_map(|name| {
            Some((name.into(), Secret::new(self.context.variable(name)?.as_encoded_bytes())))
        });
        let repository = self.git_dir().map(|git_dir| {
            let config = GitConfig::read(&git_dir.join("config"));
            let email = config.values("user.email").chain(config.values("committer.email")).next_back();
            SigningRepository {
                git_dir: git_dir.clone(),
                email: email.map(str::to_owned),
                remotes: RemotesDigest::new(config.values("remote.url")),
            }
        });
        Some(SigningSpec {
            is_on: self.policy.signing.as_ref().map(|signing| signing.value),
            home: self.context.unresolved_home.clone(),
            env: env.collect(),
            repository,
        })
    }
}
