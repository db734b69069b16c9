//! `local-owner.yaml`: the id of whoever owns this machine's sessions. It is made once, and never replaced.

use std::io::{self, ErrorKind, Write};

use airlock_base::{Context, StateDir};
use airlock_policy::language::{PolicyError, parse_name};
use airlock_policy::state_file::{FORMAT_VERSION, check_version};
use strum::{IntoStaticStr, VariantArray};

use crate::Error;

const FILE: &str = "local-owner.yaml";

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Version,
    Id,
}

pub fn read(state: &StateDir) -> Result<Option<String>, PolicyError> {
    let (Some(root), mut id) = (airlock_policy::state_file::read(state, FILE)?, None) else {
        return Ok(None);
    };
    for (key, value) in root.fields()? {
        match key {
            Key::Version => check_version(value)?,
            Key::Id => id = Some(value.parse(parse_name)?),
        }
    }
    id.map(Some).ok_or_else(|| {
        root.error("the owner's id is missing; restore this file, or remove it to get a new id")
    })
}

/// Of several that race, the first to link its whole file wins.
pub fn ensure(state: &StateDir) -> Result<(), Error> {
    if read(state)?.is_some() {
        return Ok(());
    }
    let create = || {
        let (mut id, mut staged) = ([0; 16], tempfile::NamedTempFile::new_in(&state.path)?);
        getrandom::fill(&mut id).map_err(|error| io::Error::other(error.to_string()))?;
        write!(staged, "version: {FORMAT_VERSION}\nid: local-{}\n", hex::encode(id))?;
        staged.as_file().sync_all()?;
        match staged.persist_noclobber(state.path.join(FILE)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => std::fs::File::open(&state.path)?.sync_all(),
        }
    };
    Ok(create().context(format_args!("write {}", state.path.join(FILE)))?)
}
