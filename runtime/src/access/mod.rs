//! The access policy: who may operate sessions other than from the command line, and within what bounds.
//!
//! Between processes of one user it prevents accidents and attributes actions. It is not isolation.

mod clients;
mod direct_mcp;
mod email;
pub mod enrolment;
mod gate;
mod grant;
pub mod owner;
pub mod passkeys;
mod rights;
pub mod wing;

use std::io::ErrorKind;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::clients::Clients;
pub use self::clients::LOCAL;
pub use self::clients::{Bounds, parse_client};
pub use self::email::parse_email;
use self::enrolment::{Binding, Enrolment};
pub use self::gate::{Gate, Moment, Visitor};
pub use self::grant::Grant;
pub use self::rights::{MEMBER, Rights, Visit};
use self::wing::Wing;
use crate::policy::yaml::{self, Node};
use crate::policy::{self, PolicyError};
use crate::state_dir::{StateDir, write_private};
use crate::{Context, Error};

/// What the access policy is read from.
pub const FILES: [&str; 3] = [wing::FILE, clients::FILE, enrolment::FILE];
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

/// `None` only if nothing is there: a dangling link must not pass for no policy.
fn read_bytes(state: &StateDir, name: &str) -> Result<Option<Vec<u8>>, PolicyError> {
    let path = state.path.join(name);
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    policy::read(&path).map(Some).map_err(|problem| PolicyError::at(&path, problem))
}

/// Reads a YAML file of the state directory.
pub fn read(state: &StateDir, name: &str) -> Result<Option<Node>, PolicyError> {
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

/// Writes such a file.
pub fn write_stored(state: &StateDir, name: &str, stored: &impl Serialize) -> Result<(), Error> {
    write_private(&state.path.join(name), &serde_json::to_vec(stored).context(format_args!("encode {name}"))?)
}

pub fn check_version(version: &Node) -> Result<(), PolicyError> {
    let other = || {
        version
            .error(format_args!("this Airlock reads version {FORMAT_VERSION} of this file; upgrade Airlock"))
    };
    (version.text()? == FORMAT_VERSION).then_some(()).ok_or_else(other)
}
