//! The tool for `ssh://` routes. It runs `ssh` with the user's keys in a sandbox that the agent cannot see into.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_base::Context;
use airlock_proxy::{HostPattern, ServiceKind};
use airlock_sandbox::{Access, Layer, PathRule, Source};

use super::resolved_policy::ResolvedPolicy;
use crate::Error;
use crate::language::{Network, SSH_AUTH_SOCK, Scheme, Sourced, Tool, UrlRoute};
use crate::spec::{ArgumentRules, GIT_SSH_ARGUMENT, GIT_SSH_TOOL, GitSshSpec};

const TIMEOUT: Duration = Duration::from_secs(3600);

impl ResolvedPolicy<'_> {
    /// A member of a shared wing never gets the owner's keys.
    fn ssh_routes(&self) -> impl Iterator<Item = &Sourced<UrlRoute>> {
        let routes = self.policy.network.url_routes.values();
        routes.filter(|route| route.value.url.scheme == Scheme::Ssh && self.context.confinement.is_none())
    }

    /// The variables that make git run the tool.
    pub(super) fn git_ssh_variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let variables =
            self.ssh_routes().next().map(|_| [("GIT_SSH_COMMAND", GIT_SSH_TOOL), ("GIT_SSH_VARIANT", "ssh")]);
        variables.into_iter().flatten().map(|(name, value)| (name.into(), value.into()))
    }

    /// The tool, if the policy has an `ssh://` route.
    pub(super) fn git_ssh_tool(&self) -> Result<Option<Tool>, Error> {
        let Some(first) = self.ssh_routes().next() else { return Ok(None) };
        let source = Source { layer: Layer::Tool, ..first.source.clone() };
        // The agent's hosts are included, because `ssh` may need a jump host or a private address that they allow.
        let Network { domains, pinned, local_ports, .. } = self.policy.network.clone();
        let mut network = Network { domains, pinned, local_ports, ..Network::default() };
        let mut spec = GitSshSpec { remotes: Vec::new(), git_dirs: self.git_dirs() };
        for Sourced { value: UrlRoute { url, kind, .. }, source } in self.ssh_routes() {
            let ServiceKind::Git(access) = kind else { continue };
            spec.remotes.push((url.clone(), *access));
            if !url.target.host.is_localhost() {
                let host = HostPattern::Exact(url.target.host.clone());
                network.domains.push(Sourced { value: host, source: source.clone() });
            }
        }

        let mut fs = vec![PathRule::new(Access::ReadOnly, self.context.home.join(".ssh"), source.clone())];
        let mut env = BTreeMap::new();
        if let Some(socket) = self.ssh_agent_socket() {
            env.insert(SSH_AUTH_SOCK.to_owned(), socket.as_os_str().to_owned());
            fs.push(PathRule::new(Access::ReadWrite, socket, source.clone()));
        }
        let program = std::env::current_exe().context("find this program")?;
        let spec = serde_json::to_string(&spec).context("encode the SSH routes")?;
        Ok(Some(Tool {
            source,
            description: "Git runs this by itself for the policy's SSH remotes".to_owned(),
            command: vec![program.into(), GIT_SSH_ARGUMENT.into(), spec.into()],
            env,
            secret_env: BTreeMap::new(),
            fs,
            network,
            timeout: TIMEOUT,
            arguments: ArgumentRules::default(),
        }))
    }
}
