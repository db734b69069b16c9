//! Who makes a call, and what the access policy allows that caller.

use std::sync::Arc;

use airlock_control::caller::Caller;
use airlock_policy::context::LaunchContext;

use super::denial::{Denial, GrantError};
use super::error::CallError;
use crate::access::{AccessPolicy, ChannelUser, Grant, Rights};
use crate::mcp_tools::TOOLS;
use crate::wing_services::WingServices;
use crate::wing_services::quota::Slot;

/// One caller of the running daemon.
#[derive(Clone)]
pub struct CallContext {
    pub services: Arc<WingServices>,
    /// The process that forwards the calls: an MCP server, the portal or the uplink. Sessions get its environment.
    pub caller: Arc<Caller>,
    /// `None` for an MCP client on this machine.
    pub user: Option<ChannelUser>,
}

/// The access policy at one moment, and the rights that it gives the caller.
#[derive(Clone)]
pub struct Permissions {
    pub policy: Arc<AccessPolicy>,
    pub rights: Rights,
}

impl Permissions {
    /// Fails if a call involves a session without a sandbox, and the policy does not allow those.
    pub fn check_unsandboxed(&self, is_unsandboxed: bool) -> Result<(), Denial> {
        if is_unsandboxed && !self.policy.wing.allow_unsandboxed { Err(Denial::Unsandboxed) } else { Ok(()) }
    }

    /// The folders in which the caller may start sessions, as they are written in `wing.yaml`.
    pub fn allowed_paths(&self) -> Vec<&str> {
        self.policy.wing.paths_for(self.rights.member.as_deref())
    }

    pub fn tool_names(&self) -> Vec<&'static str> {
        TOOLS.iter().filter(|tool| self.rights.grants.contains(&tool.grant)).map(|tool| tool.name).collect()
    }
}

impl CallContext {
    /// The caller's permissions under the access policy that is in effect.
    pub fn permissions(&self) -> Result<Permissions, Denial> {
        let policy = self.services.access.current().map_err(Denial::InvalidAccessPolicy)?;
        let rights = match &self.user {
            Some(user) => policy.channel_user_rights(user)?,
            None => policy.local_client_rights(self.caller.client.as_deref())?,
        };
        let permissions = Permissions { policy, rights };
        permissions.check_unsandboxed(self.caller.is_unsandboxed)?;
        Ok(permissions)
    }

    /// Like [`Self::permissions`], but fails unless the caller has `grant`.
    pub(super) fn require(&self, grant: Grant) -> Result<Permissions, Denial> {
        let permissions = self.permissions()?;
        let rights = &permissions.rights;
        if rights.grants.contains(&grant) {
            return Ok(permissions);
        }
        if rights.member.is_some() && grant == Grant::SandboxRead {
            return Err(GrantError::MemberCannotSeePolicies.into());
        }
        let file = if self.user.is_some() { "wing.yaml" } else { "clients.yaml" };
        Err(GrantError::Missing { client: rights.principal.name.clone(), grant, file }.into())
    }

    /// Runs `work`, but cancels it if a reload takes `grant` from the caller or changes the caller's owner.
    pub(super) async fn while_allowed<T>(
        &self,
        grant: Grant,
        owner: &Option<String>,
        work: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            error = self.permission_lost(grant, owner) => Err(error),
            result = work => Ok(result),
        }
    }

    async fn permission_lost(&self, grant: Grant, owner: &Option<String>) -> CallError {
        loop {
            let next_reload = self.services.access.next_reload();
            match self.require(grant) {
                Ok(permissions) if permissions.rights.principal.owner == *owner => next_reload.await,
                Ok(_) => return CallError::OwnerChanged,
                Err(denial) => return denial.into(),
            }
        }
    }

    /// Counts the start of a session against the caller's bounds. The session may share the slot `previous`.
    pub(super) async fn reserve_slot(
        &self,
        rights: &Rights,
        previous: Option<Arc<Slot>>,
    ) -> Result<Arc<Slot>, Denial> {
        let reserved = self.services.access.reserve_slot(rights, previous).await;
        Ok(reserved.map_err(Denial::AccessPolicyUnavailable)??)
    }

    /// The host user's folders and variables, as the forwarding process sees them. This blocks.
    pub(super) fn host_launch_context(&self) -> Result<LaunchContext, Denial> {
        self.caller.launch_context(&self.services.state).map_err(Denial::policy)
    }

    /// Whether the caller is a person at a portal, who has more tools than an MCP client.
    pub(super) fn is_portal_user(&self) -> bool {
        self.user.as_ref().is_some_and(|user| !user.is_agent)
    }

    /// Whether the caller is connected through a roost.
    pub(super) fn is_remote(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.claim.is_some())
    }
}
