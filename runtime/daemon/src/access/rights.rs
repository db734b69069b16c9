//! What the access policy gives each kind of caller.

use std::collections::BTreeSet;

use airlock_actors::Principal;
use airlock_control::caller::LOCAL;
use airlock_control::uplink::Claim;

use super::clients::Clients;
use super::{Access, Bounds, Grant, name_of};

/// The start of the owner of a member's sessions. No name in `clients.yaml` has a colon.
pub const MEMBER: &str = "member:";

/// A caller who came by an end-to-end channel.
#[derive(Debug, Clone)]
pub struct Visit {
    pub user: String,
    /// An MCP client, rather than a person at the portal.
    pub is_agent: bool,
    /// `None` at the local portal.
    pub claim: Option<Claim>,
}

impl Visit {
    /// What the caller is called in the logs, and counted by.
    pub fn name(&self) -> String {
        format!("{}:{}", if self.is_agent { "remote" } else { "portal" }, self.user)
    }
}

/// What one caller may do.
pub struct Rights {
    pub principal: Principal,
    pub grants: BTreeSet<Grant>,
    pub bounds: Bounds,
    /// The address of a shared wing's member, whose sessions are kept apart from the host user and from all others.
    pub member: Option<String>,
}

impl Access {
    /// For a local MCP client. The error is for the caller, who is not to learn the other clients' names.
    pub fn rights(&self, client: Option<&str>) -> Result<Rights, String> {
        if self.is_shared() {
            return Err("a shared wing serves no local MCP; use `airlock mcp connect`, or end the sharing with `airlock wing unenroll`".to_owned());
        }
        let everything = || Grant::ALL.into();
        let (owner, grants, bounds) = match (client, &self.clients) {
            (None, Some(Clients { require_client: true, .. })) => {
                return Err(
                    "clients.yaml requires a named client; start `airlock mcp stdio` with --client NAME"
                        .to_owned(),
                );
            }
            (None, _) => (LOCAL, everything(), Bounds::NONE),
            (Some(name), None) => (name, everything(), Bounds::default()),
            (Some(name), Some(Clients { clients, .. })) => {
                let unknown = || {
                    format!("clients.yaml has no client {name}; add it there, and run `airlock wing reload`")
                };
                let client = clients.get(name).ok_or_else(unknown)?;
                (client.owner.as_str(), client.grants.clone(), client.bounds)
            }
        };
        let owner = (owner != LOCAL && Some(owner) != self.owner.as_deref()).then(|| owner.to_owned());
        let principal = Principal { name: name_of(client).to_owned(), owner };
        Ok(Rights { principal, grants, bounds, member: None })
    }

    pub fn rights_of(&self, visit: &Visit) -> Result<Rights, String> {
        let (Visit { user, is_agent, claim }, direct) = (visit, &self.wing.direct_mcp);
        let is_manager =
            claim.map_or(Some(true), |claim| self.roost.as_ref()?.is_manager(user, claim, &self.wing.admins));
        let is_manager =
            is_manager.ok_or_else(|| format!("{user} has no access to this wing; ask its owner"))?;
        if *is_agent && direct.disabled {
            return Err("this wing serves no MCP to other machines; only its owner can change `direct_mcp` in wing.yaml".to_owned());
        }
        let member = (!is_manager).then(|| user.clone());
        let mut grants = if *is_agent { direct.grants.clone() } else { Grant::ALL.into() };
        // A policy is worked out with the host user's sight, and names files that a member cannot see.
        grants.retain(|grant| is_manager || *grant != Grant::SandboxRead);
        Ok(Rights {
            principal: Principal {
                name: visit.name(),
                owner: member.as_ref().map(|user| format!("{MEMBER}{user}")),
            },
            grants,
            bounds: if is_manager && !is_agent { Bounds::NONE } else { direct.bounds },
            member,
        })
    }
}
