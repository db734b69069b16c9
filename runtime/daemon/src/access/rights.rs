//! The rights that the access policy gives each kind of caller.

use std::collections::BTreeSet;

use airlock_actors::Principal;
use airlock_control::caller::LOCAL;
use airlock_control::uplink::RoleClaim;

use super::bounds::Bounds;
use super::grant::Grant;
use super::policy::AccessPolicy;
use crate::enrolment::WingRole;

/// The owner of a member's sessions is this prefix and the member's email address. It cannot collide with a name in
/// `clients.yaml`, because those names have no colon.
pub const MEMBER_PREFIX: &str = "member:";

/// A caller who is connected through an encrypted channel.
#[derive(Debug, Clone)]
pub struct ChannelUser {
    pub name: String,
    /// Whether the caller is an MCP client rather than a person at a portal.
    pub is_agent: bool,
    /// The role that the roost asserts for the user. It is `None` at the local portal.
    pub claim: Option<RoleClaim>,
}

impl ChannelUser {
    /// The name under which the caller is logged and its quota is counted.
    pub fn principal_name(&self) -> String {
        let kind = if self.is_agent { "remote" } else { "portal" };
        format!("{kind}:{}", self.name)
    }
}

/// What one caller may do.
#[derive(Clone)]
pub struct Rights {
    pub principal: Principal,
    pub grants: BTreeSet<Grant>,
    pub bounds: Bounds,
    /// The email address of the caller, if it is a member of a shared wing. A member's sessions are isolated from the
    /// host user and from all other members.
    pub member: Option<String>,
}

/// Why a caller has no rights at all. The caller sees the message, so it must not name other clients.
#[derive(Debug, thiserror::Error)]
pub enum RightsError {
    #[error(
        "a shared wing does not accept local MCP clients; use `airlock mcp connect`, or end the sharing with \
         `airlock wing unenroll`"
    )]
    SharedWing,
    #[error("clients.yaml requires a named client; start `airlock mcp stdio` with --client NAME")]
    NameRequired,
    #[error("clients.yaml has no client {0}; add it there, and run `airlock wing reload`")]
    UnknownClient(String),
    #[error("{0} has no access to this wing; ask its owner")]
    UnknownUser(String),
    #[error(
        "this wing does not accept MCP calls from other machines; only its owner can change `direct_mcp` in wing.yaml"
    )]
    DirectMcpDisabled,
}

/// The name of a client or an owner as logs and results show it. A client or owner without a name is shown as `local`.
pub fn name_or_local(name: Option<&str>) -> &str {
    name.unwrap_or(LOCAL)
}

impl AccessPolicy {
    /// The rights of an MCP client on this machine. `client` is the name that it passed to `--client`.
    pub(crate) fn local_client_rights(&self, client: Option<&str>) -> Result<Rights, RightsError> {
        if self.is_shared() {
            return Err(RightsError::SharedWing);
        }
        let (owner, grants, bounds) = match (client, &self.clients) {
            (None, Some(file)) if file.require_client => return Err(RightsError::NameRequired),
            (None, _) => (LOCAL, Grant::all(), Bounds::UNLIMITED),
            (Some(name), None) => (name, Grant::all(), Bounds::default()),
            (Some(name), Some(file)) => {
                let entry =
                    file.clients.get(name).ok_or_else(|| RightsError::UnknownClient(name.to_owned()))?;
                (entry.owner.as_str(), entry.grants.clone(), entry.bounds)
            }
        };
        let is_local_owner = owner == LOCAL || Some(owner) == self.owner.as_deref();
        let owner = if is_local_owner { None } else { Some(owner.to_owned()) };
        let principal = Principal { name: name_or_local(client).to_owned(), owner };
        Ok(Rights { principal, grants, bounds, member: None })
    }

    /// The rights of a person at a portal, or of an MCP client on another machine.
    pub(crate) fn channel_user_rights(&self, user: &ChannelUser) -> Result<Rights, RightsError> {
        let role = self.role_of(user).ok_or_else(|| RightsError::UnknownUser(user.name.clone()))?;
        let direct_mcp = &self.wing.direct_mcp;
        if user.is_agent && direct_mcp.disabled {
            return Err(RightsError::DirectMcpDisabled);
        }
        let mut rights = Rights {
            principal: Principal { name: user.principal_name(), owner: None },
            grants: if user.is_agent { direct_mcp.grants.clone() } else { Grant::all() },
            bounds: direct_mcp.bounds,
            member: None,
        };
        match role {
            WingRole::Admin if user.is_agent => {}
            WingRole::Admin => rights.bounds = Bounds::UNLIMITED,
            WingRole::Member => {
                rights.principal.owner = Some(format!("{MEMBER_PREFIX}{}", user.name));
                rights.member = Some(user.name.clone());
                // Describing a policy would reveal files that a member cannot see, because the policy is resolved with
                // the host user's permissions.
                rights.grants.remove(&Grant::SandboxRead);
            }
        }
        Ok(rights)
    }

    fn role_of(&self, user: &ChannelUser) -> Option<WingRole> {
        match user.claim {
            Some(claim) => self.roost.as_ref()?.role_of(&user.name, claim, &self.wing.admins),
            None => Some(WingRole::Admin),
        }
    }
}
