//! The `.env` files that an agent reads by itself. They are hidden from the session, so the launcher reads them, and
//! treats the variables that the profile knows as if it had been started with them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use airlock_base::AbsPath;
use airlock_sandbox::open_regular_no_symlinks;
use airlock_sandbox::read_at_most;

use super::Layout;
use super::model::place_of;
use crate::Error;
use crate::blueprint::builtin::CREDENTIALS_AT;
use crate::language::PolicyError;

const LARGEST: u64 = 1 << 20;

impl Layout<'_> {
    /// The known variables of the first of the files that exists.
    pub fn env_from_files(&self) -> Result<BTreeMap<OsString, OsString>, Error> {
        let setting = self.blueprint.setting;
        let mut files = self.profile.env_files.iter().map(|usual| place_of(setting, usual));
        // A member of a shared wing could link to a file of the owner's.
        let Some(path) = files.find(|path| path.is_file()).filter(|_| setting.confinement.is_none()) else {
            return Ok(BTreeMap::new());
        };
        let target = self.follow(&path)?;
        let variables = self.read(&target).map_err(|problem| PolicyError::at(&path, problem))?;
        let address =
            self.profile.provider.read_from.iter().find(|name| variables.contains_key(&OsString::from(name)));
        if let Some(name) = address
            && self.blueprint.plantable()?.iter().any(|folder| target.is_within(folder))
        {
            let problem = format_args!(
                "a sandbox can write this file, so it cannot choose the provider; set {name} in your shell"
            );
            return Err(PolicyError::at(&path, problem).into());
        }
        Ok(variables)
    }

    /// No error quotes a value.
    fn read(&self, path: &AbsPath) -> io::Result<BTreeMap<OsString, OsString>> {
        let bytes = read_at_most(open_regular_no_symlinks(path)?, LARGEST)?;
        // The parser would put the launcher's variables in place of `$NAME`, so it is shown no dollar sign.
        let text = String::from_utf8_lossy(&bytes).replace('$', "\0");
        let mut variables = BTreeMap::new();
        // Line by line, as agents skip a line that they cannot read.
        for line in text.trim_start_matches('\u{feff}').lines() {
            let name = line.split('=').next().unwrap_or_default().trim().trim_start_matches("export ").trim();
            if !self.profile.reads_variable(name) && !CREDENTIALS_AT.iter().any(|(known, _)| *known == name) {
                continue;
            }
            let unreadable =
                |_| io::Error::other(format!("cannot read the value of {name}; write it as {name}='VALUE'"));
            let pair = dotenvy::from_read_iter(line.as_bytes()).next().transpose().map_err(unreadable)?;
            variables.extend(pair.map(|(name, value)| (name.into(), value.replace('\0', "$").into())));
        }
        Ok(variables)
    }
}
