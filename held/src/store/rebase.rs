//! Combines the host's later changes of git's configuration with a session's version of it.

use std::io;

use airlock_base::AbsPath;
use airlock_sandbox::HoldReason;

use super::{Entry, LockedStore};
use crate::content::Content;
use crate::git::config::GitConfig;

impl LockedStore {
    /// If `entry` is a git configuration and the host now has `host`, applies the version's changes to that. `host`
    /// becomes the base. Does nothing if one of the files cannot be parsed.
    pub fn rebase_config(&mut self, path: &AbsPath, entry: &mut Entry, host: &Content) -> io::Result<()> {
        if entry.hold.reason != HoldReason::GitConfig {
            return Ok(());
        }
        let (base, Some(version)) = (self.read(entry.base)?, self.read(entry.version)?) else {
            return Ok(());
        };
        if base.as_ref() == Some(host) {
            return Ok(());
        }
        let parsed = [base.as_ref(), Some(&version), Some(host)].map(GitConfig::of);
        let [Some(base_config), Some(version_config), Some(host_config)] = parsed else { return Ok(()) };
        let changes = base_config.changes_to(&version_config);
        let shown = host_config.without_secrets();
        let Some(merged) = shown.as_ref().unwrap_or(&host_config).with_changes(&changes) else {
            return Ok(());
        };
        let host_changes = base_config.changes_to(&host_config);
        entry.has_conflict |=
            changes.iter().any(|(key, values)| host_changes.get(key).is_some_and(|other| other != values));
        entry.base = Some(self.add(host)?);
        entry.version = Some(self.add(&host.with_bytes(merged))?);
        self.set_entry(path, entry.clone());
        Ok(())
    }

    /// Whether the version of `entry` differs from its base. For git's configuration, only keys and values count.
    pub fn is_changed(&self, entry: &Entry) -> io::Result<bool> {
        let (base, version) = (self.read(entry.base)?, self.read(entry.version)?);
        if entry.hold.reason == HoldReason::GitConfig
            && base.is_some() == version.is_some()
            && let Some((base, version)) = GitConfig::of(base.as_ref()).zip(GitConfig::of(version.as_ref()))
        {
            return Ok(!base.changes_to(&version).is_empty());
        }
        Ok(base != version)
    }
}
