//! The whole access policy, as read from the state directory.

use airlock_base::StateDir;
use airlock_policy::language::PolicyError;
use airlock_policy::state_file;
use serde::Serialize;

use super::clients::{self, Clients};
use super::local_owner;
use super::wing_config::{self, WingConfig};
use crate::enrolment::{self, Enrolment, EnrolmentInfo};

/// The files in the state directory that decide a caller's rights.
pub(super) const FILES: [&str; 3] = [wing_config::FILE, clients::FILE, enrolment::FILE];

/// The access policy. `wing status --json` prints its serialized form.
#[derive(Debug, Clone, Serialize)]
pub struct AccessPolicy {
    /// The local owner's id, once `wing start` has created one.
    pub owner: Option<String>,
    /// The contents of `wing.yaml`.
    #[serde(flatten)]
    pub wing: WingConfig,
    /// The contents of `clients.yaml`, if that file exists.
    #[serde(flatten)]
    pub(super) clients: Option<Clients>,
    /// The roost at which the wing is enrolled.
    pub roost: Option<EnrolmentInfo>,
}

impl AccessPolicy {
    /// Reads and validates all the files of the access policy.
    pub fn read(state: &StateDir) -> Result<Self, PolicyError> {
        let owner = local_owner::read(state)?;
        let roost = Enrolment::read(state, owner.as_deref())?.map(|enrolment| enrolment.info);
        let wing = match state_file::read(state, wing_config::FILE)? {
            Some(root) => WingConfig::parse(&root)?,
            None => WingConfig::default(),
        };
        let clients = match state_file::read(state, clients::FILE)? {
            Some(root) => Some(Clients::parse(&root)?),
            None => None,
        };
        Ok(Self { owner, wing, clients, roost })
    }

    /// Whether people other than the host user can use the wing.
    pub fn is_shared(&self) -> bool {
        self.roost.as_ref().is_some_and(EnrolmentInfo::is_shared)
    }
}
