//! A session's copy of a file that holds logins. Changes go both ways while the session runs, because renewing a
//! login makes the old one worthless.

mod entries;

use std::io;
use std::time::SystemTime;

use airlock_base::AbsPath;
use airlock_policy::spec::LoginSpec;

use self::entries::{Merged, Side, Sides};
use super::files::{self, Version};
use super::report::{Loser, Report};

pub struct Login<'a> {
    pub spec: &'a LoginSpec,
    pub host: AbsPath,
    pub copy: AbsPath,
    /// What the host and the session last agreed on.
    pub base: AbsPath,
}

impl Login<'_> {
    pub fn seed(&self) -> io::Result<()> {
        let Some(host) = files::read_shared(&files::resolved(&self.host)?)? else { return Ok(()) };
        files::write_own(&self.base, &host.bytes)?;
        files::replace(&self.copy, None, &host.bytes, host.modified, 0o600)
    }

    /// Returns whether the session has changed the host's login. `is_last` is set once its processes are gone.
    pub fn sync(&self, is_last: bool, report: &mut Report) -> io::Result<bool> {
        let target = files::resolved(&self.host)?;
        let (base, host) = (files::read(&self.base)?, files::read_shared(&target)?);
        let session = files::read(&self.copy)?;
        let bytes = |file: &'_ Option<Version>| file.as_ref().map(|file| file.bytes.clone());
        let modified = |file: &Option<Version>| file.as_ref().map(|file| file.modified);
        let versions = Sides { base: bytes(&base), host: bytes(&host), session: bytes(&session) };
        let later = if modified(&session) > modified(&host) { Side::Session } else { Side::Host };
        let Merged { files: merged, has_conflict, is_damaged, withheld } =
            entries::merge(self.spec, &versions, later, is_last)?;

        if has_conflict {
            let (loser, lost) = match later {
                Side::Session => (Loser::Other, &versions.host),
                Side::Host => (Loser::Session, &versions.session),
            };
            report.keep_loser(&self.host, loser, lost.as_deref().unwrap_or_default())?;
        }
        let changed_at = modified(&session).max(modified(&host)).unwrap_or_else(SystemTime::now);
        let update = |path: &AbsPath, old: &Option<Version>, new: &Option<Vec<u8>>| match (old, new) {
            (Some(old), None) => files::remove(path, old),
            (_, Some(new)) if old.as_ref().is_none_or(|old| old.bytes != *new) => {
                files::replace(path, old.as_ref(), new, changed_at, 0o600)
            }
            _ => Ok(()),
        };
        update(&target, &host, &merged.host)?;
        if is_last {
            if is_damaged {
                report.keep_damaged(&self.host, versions.session.as_deref().unwrap_or_default())?;
            }
            if !withheld.is_empty() {
                report.notes.insert(format!(
                    "these logins in {} were not kept, as they are not known to be harmless: {}; if you want them, log in outside the sandbox",
                    self.host,
                    withheld.join(", ")
                ));
            }
        }
        // The base must not get ahead of the copy, or the copy's old login would count as a change.
        update(&self.copy, &session, &merged.session)?;
        match &merged.base {
            same if *same == versions.base => {}
            Some(new) => files::write_own(&self.base, new)?,
            None => files::remove_own(&self.base)?,
        }
        Ok(merged.host != versions.host)
    }
}
