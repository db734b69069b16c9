//! `local-owner.yaml`: the id of the user who owns this machine's sessions. It is created once and never replaced.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

use airlock_base::{Context, StateDir, random};
use airlock_policy::language::{PolicyError, parse_name};
use airlock_policy::state_file::{self, FORMAT_VERSION, check_version};
use strum::{IntoStaticStr, VariantArray};

use super::error::WriteError;

const FILE: &str = "local-owner.yaml";

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Version,
    Id,
}

/// Returns the local owner's id, or `None` if the file does not exist.
pub fn read(state: &StateDir) -> Result<Option<String>, PolicyError> {
    let Some(root) = state_file::read(state, FILE)? else { return Ok(None) };
    let mut id = None;
    for (key, value) in root.fields()? {
        match key {
            Key::Version => check_version(value)?,
            Key::Id => id = Some(value.parse(parse_name)?),
        }
    }
    if id.is_none() {
        return Err(root.error("the owner's id is missing; restore this file, or remove it to get a new id"));
    }
    Ok(id)
}

/// Creates the file with a random id, unless it exists.
pub fn ensure(state: &StateDir) -> Result<(), WriteError> {
    if read(state)?.is_none() {
        create(state).context(format_args!("write {}", state.path.join(FILE)))?;
    }
    Ok(())
}

/// If several processes race, the first one to link its complete file into place wins.
fn create(state: &StateDir) -> io::Result<()> {
    let mut temporary = tempfile::NamedTempFile::new_in(&state.path)?;
    write!(temporary, "version: {FORMAT_VERSION}\nid: local-{}\n", hex::encode(random::<16>()?))?;
    temporary.as_file().sync_all()?;
    match temporary.persist_noclobber(state.path.join(FILE)) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => File::open(&state.path)?.sync_all(),
    }
}
