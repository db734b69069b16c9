//! A session's copy of a file that holds logins. Changes are synchronized in both directions while the session runs,
//! because renewing a login invalidates the old one.

mod merge;
mod provider_merge;

use std::io;
use std::time::SystemTime;

use airlock_base::AbsPath;
use airlock_policy::spec::LoginSpec;

use self::merge::{Merged, Side, Sides};
use self::provider_merge::{Checked, merge_checked};
use crate::outcome::{ConflictSide, StateNote};
use crate::session::agent_state::files::{self, FileVersion};
use crate::session::agent_state::provider_login::{ProviderLogin, Verdict};
use crate::session::agent_state::report::Report;

pub struct Login<'a> {
    pub spec: &'a LoginSpec,
    pub host: AbsPath,
    pub copy: AbsPath,
    /// The content after the last synchronization, in the session's form.
    pub base: AbsPath,
    /// Set if the file holds the login to the agent's own provider.
    pub provider: Option<&'a ProviderLogin>,
}

impl Login<'_> {
    pub fn seed(&self) -> io::Result<()> {
        let Some(host) = files::read_shared(&files::resolved(&self.host)?)? else { return Ok(()) };
        let bytes = self.for_session(&host.bytes)?;
        files::write_private(&self.base, &bytes)?;
        files::replace(&self.copy, None, &bytes, host.modified, 0o600)
    }

    /// The content of the host's file in the session's form.
    fn for_session(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self.provider {
            Some(provider) => provider.conceal(&self.spec.name, bytes),
            None => Ok(bytes.to_vec()),
        }
    }

    /// Merges the copy and the host's file. Returns whether the session has changed the host's login. `is_final` is set
    /// once the session's processes are gone.
    pub fn sync(&self, is_final: bool, report: &mut Report) -> io::Result<bool> {
        let target = files::resolved(&self.host)?;
        let (base, host) = (files::read(&self.base)?, files::read_shared(&target)?);
        let session = files::read(&self.copy)?;
        let bytes = |file: &'_ Option<FileVersion>| file.as_ref().map(|file| file.bytes.clone());
        let modified = |file: &Option<FileVersion>| file.as_ref().map(|file| file.modified);
        let concealed = host.as_ref().map(|host| self.for_session(&host.bytes)).transpose()?;
        let versions = Sides { base: bytes(&base), host: concealed, session: bytes(&session) };
        let later = if modified(&session) > modified(&host) { Side::Session } else { Side::Host };
        let Checked { merged, new_host_file, verdict } = merge_checked(
            self.spec,
            self.provider,
            &versions,
            host.as_ref().map_or(&[], |host| &host.bytes),
            later,
            is_final,
        )?;
        let Merged { files: merged, has_conflict, is_damaged, withheld } = merged;

        if has_conflict {
            let (overwritten, backup) = match later {
                Side::Session => (ConflictSide::Other, bytes(&host)),
                Side::Host => (ConflictSide::Session, bytes(&session)),
            };
            report.back_up_overwritten(&self.host, overwritten, backup.as_deref().unwrap_or_default())?;
        }
        let changed_at = modified(&session).max(modified(&host)).unwrap_or_else(SystemTime::now);
        let update = |path: &AbsPath, old: &Option<FileVersion>, new: &Option<Vec<u8>>| match (old, new) {
            (Some(old), None) => files::remove(path, old),
            (_, Some(new)) if old.as_ref().is_none_or(|old| old.bytes != *new) => {
                files::replace(path, old.as_ref(), new, changed_at, 0o600)
            }
            _ => Ok(()),
        };
        if let Some(content) = &new_host_file {
            update(&target, &host, content)?;
            self.provider.map(ProviderLogin::note_saved).transpose()?;
        }
        // The host's next renewal replaces the session's login, so the end of the session may be too late for this.
        if verdict == Verdict::OtherAccount {
            report.add(StateNote::OtherAccount(self.host.clone()));
        }
        if is_final {
            if is_damaged {
                report.add_damaged(&self.host, versions.session.as_deref().unwrap_or_default())?;
            }
            if !withheld.is_empty() {
                report.add(StateNote::LoginsWithheld { path: self.host.clone(), names: withheld });
            }
        }
        // The copy is updated before the base. Otherwise the copy's old login could count as a change by the session.
        update(&self.copy, &session, &merged.session)?;
        match &merged.base {
            same if *same == versions.base => {}
            Some(new) => files::write_private(&self.base, new)?,
            None => files::remove_private(&self.base)?,
        }
        Ok(new_host_file.is_some())
    }
}
