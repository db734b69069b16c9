//! The `.env` file that an agent reads by itself. The file is hidden from the session, so the launcher reads it, and
//! treats the variables that the profile knows as part of its own environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular_no_symlinks, read_at_most};

use crate::builtin::files::is_credential_variable;
use crate::builtin::home_paths::effective_location;
use crate::context::LaunchContext;
use crate::profile::Profile;

const MAX_BYTES: u64 = 1 << 20;

/// No variant holds a variable's value, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot read the value of {name}; write it as {name}='VALUE'")]
    InvalidValue { name: String },
}

/// The first of the profile's `env_files` that exists.
pub fn find(profile: &Profile, context: &LaunchContext) -> Option<AbsPath> {
    // A member of a shared wing could make the file a link to one of the owner's files.
    if context.confinement.is_some() {
        return None;
    }
    profile.env_files.iter().map(|relative| effective_location(context, relative)).find(|path| path.is_file())
}

/// Reads the variables that the profile passes to the agent, and those that point to credentials.
pub fn read(path: &AbsPath, profile: &Profile) -> Result<BTreeMap<OsString, OsString>, EnvFileError> {
    let bytes = read_at_most(open_regular_no_symlinks(path)?, MAX_BYTES)?;
    // The parser would expand `$NAME` from the launcher's environment, so each `$` is masked while it runs.
    let text = String::from_utf8_lossy(&bytes).replace('$', "\0");
    let mut variables = BTreeMap::new();
    // Each line is parsed by itself, because agents skip a line that they cannot parse.
    for line in text.trim_start_matches('\u{feff}').lines() {
        let name = line.split('=').next().unwrap_or_default().trim().trim_start_matches("export ").trim();
        if !profile.reads_variable(name) && !is_credential_variable(name) {
            continue;
        }
        if let Some(result) = dotenvy::from_read_iter(line.as_bytes()).next() {
            let (name, value) = result.map_err(|_| EnvFileError::InvalidValue { name: name.to_owned() })?;
            variables.insert(name.into(), value.replace('\0', "$").into());
        }
    }
    Ok(variables)
}
