//! The access policy: who may operate sessions other than from the command line, and within what bounds.
//!
//! Between processes of one user it prevents accidents and attributes actions. It is not isolation.

pub mod clients;
pub mod direct_mcp;
pub mod email;
pub mod enrolment;
pub mod gate;
pub mod grant;
pub mod owner;
pub mod rights;
pub mod wing;

use airlock_base::StateDir;
use airlock_control::caller::LOCAL;
use airlock_policy::language::PolicyError;
use airlock_policy::state_file::read;
use serde::Serialize;

use self::clients::Clients;
pub use self::clients::{Bounds, parse_client};
pub use self::email::parse_email;
use self::enrolment::{Binding, Enrolment};
pub use self::gate::{Gate, Moment, Visitor};
pub use self::grant::Grant;
pub use self::rights::{MEMBER, Rights, Visit};
use self::wing::Wing;

/// What the access policy is read from.
pub const FILES: [&str; 3] = [wing::FILE, clients::FILE, enrolment::FILE];

#[derive(Debug, Clone, Serialize)]
pub struct Access {
    /// The local owner's id, once `wing start` has made one.
    pub owner: Option<String>,
    #[serde(flatten)]
    pub wing: Wing,
    #[serde(flatten)]
    clients: Option<Clients>,
    pub roost: Option<Binding>,
}

impl Access {
    pub fn read(state: &StateDir) -> Result<Self, PolicyError> {
        let owner = owner::read(state)?;
        Ok(Self {
            roost: Enrolment::read(state, owner.as_deref())?.map(|enrolment| enrolment.binding),
            owner,
            wing: read(state, wing::FILE)?.as_ref().map(Wing::parse).transpose()?.unwrap_or_default(),
            clients: read(state, clients::FILE)?.as_ref().map(Clients::parse).transpose()?,
        })
    }

    pub fn is_shared(&self) -> bool {
        self.roost.as_ref().is_some_and(Binding::is_shared)
    }
}

/// What a caller is called in the logs.
pub fn name_of(client: Option<&str>) -> &str {
    client.unwrap_or(LOCAL)
}
