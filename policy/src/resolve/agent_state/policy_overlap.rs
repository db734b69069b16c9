//! Finds the parts of a state folder that the policy's path rules apply to. Those parts must not be copied into the
//! stand-in, because a copy would bypass the rules.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context};
use airlock_sandbox::{Access, PathRule};

use super::entries;
use crate::Error;
use crate::profile::StateFolder;
use crate::resolve::resolved_policy::ResolvedPolicy;
use crate::spec::NamePatterns;

#[derive(Default)]
pub struct PolicyOverlap {
    /// Whether a rule restricts the state folder itself.
    pub restricts_folder: bool,
    /// The rules that make the state folder itself writable. The stand-in replaces them.
    pub replaced_rules: Vec<PathRule>,
    /// The entries that a rule applies to as a whole.
    whole_entries: BTreeSet<OsString>,
    /// The entries beneath which a rule applies to something.
    partial_entries: BTreeSet<OsString>,
    /// The login, settings, instruction and shared files that a rule hides.
    hidden_files: BTreeSet<OsString>,
    /// The files of those kinds that a rule for the file itself makes writable.
    writable_files: BTreeSet<OsString>,
}

impl PolicyOverlap {
    /// `folder` is the location of `state`, with its symlinks resolved.
    pub fn find(resolved: &ResolvedPolicy<'_>, state: &StateFolder, folder: &AbsPath) -> Result<Self, Error> {
        let unresolved_folder = state.location(resolved.context);
        let copied_files = copied_files(resolved, state, folder)?;
        let mut overlap = Self::default();
        let mut rules = Vec::new();
        for rule in resolved.policy.fs.iter().filter(|rule| rule.access != Access::DenyRename) {
            let can_reach = |folder: &AbsPath| rule.pattern.is_none() || rule.wildcards_reach(folder);
            if can_reach(folder)
                || can_reach(&unresolved_folder)
                || copied_files.iter().any(|(_, file)| can_reach(file))
            {
                rules.extend(
                    rule.expand().context(format_args!("search for {}", rule.with_wildcards(&rule.path)))?,
                );
            }
        }
        for rule in &rules {
            let target = real_path(&rule.path)?;
            overlap.add_entry(&rule.path, &unresolved_folder);
            overlap.add_entry(&target, folder);
            if rule.access == Access::ReadWrite {
                if target == *folder {
                    overlap.replaced_rules.push(rule.clone());
                }
                let writable = copied_files.iter().filter(|(_, host_file)| *host_file == target);
                overlap.writable_files.extend(writable.map(|(name, _)| name.clone()));
                continue;
            }
            if target == *folder {
                overlap.restricts_folder = true;
            }
            // A rule for a folder around the state folder applies neither to the state folder nor to its files.
            let applies_beneath = rule.access != Access::ReadOnly && !folder.is_within(&target);
            for (name, host_file) in &copied_files {
                if *host_file == target || (applies_beneath && host_file.is_within(&target)) {
                    overlap.whole_entries.insert(name.clone());
                }
                let is_reached = *host_file == target
                    || target == *folder
                    || (applies_beneath && host_file.is_within(&target));
                if is_reached && matches!(rule.access, Access::Deny | Access::Private) {
                    overlap.hidden_files.insert(name.clone());
                }
            }
        }
        Ok(overlap)
    }

    /// Records the entry of `folder` that is `path` or contains it.
    fn add_entry(&mut self, path: &AbsPath, folder: &AbsPath) {
        let Ok(relative) = path.strip_prefix(folder) else { return };
        let mut components = relative.iter();
        let Some(name) = components.next() else { return };
        match components.next() {
            None => self.whole_entries.insert(name.into()),
            Some(_) => self.partial_entries.insert(name.into()),
        };
    }

    /// Whether a rule applies to the entry `name` as a whole.
    pub fn covers(&self, name: impl AsRef<OsStr>) -> bool {
        self.whole_entries.contains(name.as_ref())
    }

    /// Whether a rule gives the session the host's own version of the file `name`, instead of a copy.
    pub fn shows_host_file(&self, name: &str) -> bool {
        (self.restricts_folder || self.covers(name)) && !self.hides(name)
    }

    /// Whether a rule hides the host's file `name`.
    pub fn hides(&self, name: &str) -> bool {
        self.hidden_files.contains(OsStr::new(name))
    }

    /// Whether a rule lets the session change the host's file `name`.
    pub fn makes_writable(&self, name: &str) -> bool {
        self.writable_files.contains(OsStr::new(name)) && !self.hides(name)
    }

    /// Whether a rule applies to the entry `name`, or to something beneath it.
    pub fn affects(&self, name: &OsStr) -> bool {
        self.covers(name) || self.partial_entries.contains(name)
    }

    pub fn affected_entries(&self) -> NamePatterns {
        let names = self.whole_entries.union(&self.partial_entries);
        NamePatterns(names.map(|name| name.to_string_lossy().into_owned()).collect())
    }
}

/// The settings, login, instruction and shared files that the session would get a copy of: each name, with the
/// host's file.
fn copied_files(
    resolved: &ResolvedPolicy<'_>,
    state: &StateFolder,
    folder: &AbsPath,
) -> Result<Vec<(OsString, AbsPath)>, Error> {
    let mut files: Vec<(OsString, AbsPath)> = Vec::new();
    for file in &state.settings {
        let path = state.external_path(file, resolved.context).unwrap_or_else(|| folder.join(&file.name));
        files.push((file.name.clone().into(), path));
    }
    for file in &state.login {
        files.push((file.name.clone().into(), folder.join(&file.name)));
    }
    files.extend(state.instructions.files.iter().map(|name| (name.into(), folder.join(name))));
    let shared = entries::top_level_patterns(&state.shared);
    for (name, _) in entries::list(folder)? {
        let path = folder.join(&name);
        if name.to_str().is_some() && shared.matches(&name) && path.is_file() {
            files.push((name, path));
        }
    }
    files.into_iter().map(|(name, path)| Ok((name, resolved.resolve_state_path(&path)?))).collect()
}
