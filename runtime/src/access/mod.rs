//! The access policy: who may operate sessions other than from the command line, and within what bounds.
//!
//! Between processes of one user it prevents accidents and attributes actions. It is not isolation.

mod clients;
mod gate;
mod grant;
pub mod owner;
pub mod passkeys;
pub mod wing;

use std::collections::BTreeSet;
use std::io::ErrorKind;

use airlock_actors::Principal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::clients::Clients;
pub use self::clients::LOCAL;
pub use self::clients::{Bounds, parse_client};
pub use self::gate::{Gate, Visitor};
pub use self::grant::Grant;
use self::wing::Wing;
use crate::policy::yaml::{self, Node};
use crate::policy::{self, PolicyError};
use crate::state_dir::StateDir;

const FORMAT_VERSION: &str = "1";
/// Of the files that [`read_stored`] reads.
pub const STORED_VERSION: u64 = 1;

#[derive(Debug, Clone, Serialize)]
pub struct Access {
    /// The local owner's id, once `wing start` has made one.
    pub owner: Option<String>,
    #[serde(flatten)]
    pub wing: Wing,
    #[serde(flatten)]
    clients: Option<Clients>,
}

/// What one caller may do.
pub struct Rights {
    pub principal: Principal,
    pub grants: BTreeSet<Grant>,
    pub bounds: Bounds,
}

impl Rights {
    /// Those of the machine's owner at the portal. No client's name has a colon.
    pub fn of_operator(user: &str) -> Self {
        let principal = Principal { name: format!("portal:{user}"), owner: None };
        Self { principal, grants: Grant::ALL.into(), bounds: Bounds::NONE }
    }
}

impl Access {
    pub fn read(state: &StateDir) -> Result<Self, PolicyError> {
        Ok(Self {
            owner: owner::read(state)?,
            wing: read(state, wing::FILE)?.as_ref().map(Wing::parse).transpose()?.unwrap_or_default(),
            clients: read(state, clients::FILE)?.as_ref().map(Clients::parse).transpose()?,
        })
    }

    /// The error is for the caller, who is not to learn the other clients' names.
    pub fn rights(&self, client: Option<&str>) -> Result<Rights, String> {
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
        Ok(Rights { principal: Principal { name: name_of(client).to_owned(), owner }, grants, bounds })
    }
}

/// What a caller is called in the logs.
pub fn name_of(client: Option<&str>) -> &str {
    client.unwrap_or(LOCAL)
}

/// `None` only if nothing is there: a dangling link must not pass for no policy.
fn read_bytes(state: &StateDir, name: &str) -> Result<Option<Vec<u8>>, PolicyError> {
    let path = state.path.join(name);
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    policy::read(&path).map(Some).map_err(|problem| PolicyError::at(&path, problem))
}

fn read(state: &StateDir, name: &str) -> Result<Option<Node>, PolicyError> {
    read_bytes(state, name)?.map(|bytes| yaml::parse(&state.path.join(name).to_string(), &bytes)).transpose()
}

/// Reads a JSON file that only Airlock writes. `advice` is for one that is damaged.
pub fn read_stored<T: DeserializeOwned>(
    state: &StateDir,
    name: &str,
    advice: &str,
) -> Result<Option<T>, PolicyError> {
    let Some(bytes) = read_bytes(state, name)? else { return Ok(None) };
    let path = state.path.join(name);
    // The parser's own words could quote a key.
    let damaged = |_| PolicyError::at(&path, format_args!("it is damaged; {advice}"));
    let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    if stored["version"].as_u64().is_some_and(|version| version != STORED_VERSION) {
        return Err(PolicyError::at(&path, "it is from a newer Airlock; upgrade Airlock"));
    }
    serde_json::from_value(stored).map(Some).map_err(damaged)
}

fn check_version(version: &Node) -> Result<(), PolicyError> {
    let other = || {
        version
            .error(format_args!("this Airlock reads version {FORMAT_VERSION} of this file; upgrade Airlock"))
    };
    (version.text()? == FORMAT_VERSION).then_some(()).ok_or_else(other)
}
