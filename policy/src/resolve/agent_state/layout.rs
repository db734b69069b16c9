//! Decides for each entry of a state folder whether it is shared with the host, read-only, copied or left out.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, IoError};
use airlock_sandbox::{Access, FsPolicy, PathRule};

use super::entries::{self, ALWAYS_PRIVATE, LIKELY_EXECUTED, top_level_patterns};
use super::instructions::session_instructions;
use super::login::add_login_provider;
use super::policy_overlap::PolicyOverlap;
use super::settings::settings_spec;
use crate::Error;
use crate::builtin::home_paths::effective_location;
use crate::profile::{Profile, StateFolder};
use crate::resolve::resolved_policy::ResolvedPolicy;
use crate::spec::{MAX_COPY_BYTES, NamePatterns, SaveTarget, StateSpec, is_log};

/// Turns the folders of the agent's profile into path rules and [`StateSpec`]s.
pub struct StateLayout<'a> {
    profile: &'a Profile,
    resolved: &'a ResolvedPolicy<'a>,
}

impl<'a> StateLayout<'a> {
    /// Returns `None` if the session has no profile.
    pub fn new(resolved: &'a ResolvedPolicy<'a>) -> Option<Self> {
        Some(Self { profile: resolved.profile.as_ref()?, resolved })
    }

    /// The folders that the profile needs on the host, and that do not exist yet.
    pub fn missing_folders(&self) -> Vec<AbsPath> {
        let context = self.resolved.context;
        let mut folders = Vec::new();
        for relative in self.profile.writable.iter().chain(&self.profile.private) {
            folders.push(effective_location(context, relative));
        }
        for state in &self.profile.state {
            let folder = state.location(context);
            let subfolders = state.shared.iter().chain(&state.protected).filter(|name| name.ends_with('/'));
            folders.extend(subfolders.chain(&state.per_workspace).map(|name| folder.join(name)));
            folders.push(folder);
        }
        folders.retain(|folder| !folder.exists());
        folders
    }

    /// Adds the profile's rules to `fs`, which already holds the policy's.
    pub fn apply(&self, fs: &mut FsPolicy) -> Result<Vec<StateSpec>, Error> {
        let context = self.resolved.context;
        for relative in &self.profile.writable {
            fs.rules.push(self.rule(Access::ReadWrite, effective_location(context, relative)));
        }
        for relative in &self.profile.private {
            fs.rules.push(self.rule(Access::Private, effective_location(context, relative)));
        }
        let mut specs = Vec::new();
        let mut seen = BTreeSet::new();
        for state in &self.profile.state {
            let folder = self.resolved.resolve_state_path(&state.location(context))?;
            // A variable can give two state folders the same location.
            if seen.insert(folder.clone()) {
                specs.extend(self.apply_to_folder(state, folder, fs)?);
            }
        }
        Ok(specs)
    }

    fn rule(&self, access: Access, path: AbsPath) -> PathRule {
        PathRule::new(access, path, self.profile.source.clone())
    }

    /// Returns `None` if the policy restricts the folder itself, which then gets no stand-in.
    fn apply_to_folder(
        &self,
        state: &StateFolder,
        folder: AbsPath,
        fs: &mut FsPolicy,
    ) -> Result<Option<StateSpec>, Error> {
        let overlap = PolicyOverlap::find(self.resolved, state, &folder)?;
        fs.rules.retain(|rule| !overlap.replaced_rules.contains(rule));
        let unresolved_folder = state.location(self.resolved.context);
        let mut spec = self.initial_spec(state, folder, &overlap);
        if self.profile.login_folder().is_some_and(|folder| std::ptr::eq(folder, state)) {
            add_login_provider(self.resolved, &overlap, &mut spec)?;
        }
        if overlap.restricts_folder {
            for (name, _) in entries::list(&spec.folder)? {
                if spec.private.matches(&name) {
                    fs.rules.push(self.rule(Access::Deny, spec.folder.join(name)));
                }
            }
            fs.rules.push(self.rule(Access::Reveal, unresolved_folder));
            return Ok(None);
        }
        for file in state.settings.iter().filter(|file| !overlap.covers(&file.name)) {
            let path_in_folder = spec.folder.join(&file.name);
            let external_path = state.external_path(file, self.resolved.context);
            // The host's file needs protection: it may be a symlink into a dotfiles repository that is the workspace.
            match &external_path {
                Some(path) => {
                    fs.rules.push(PathRule::fixed(Access::Deny, path.clone()));
                    fs.links.push((path.clone(), path_in_folder.clone()));
                }
                None => fs.rules.push(self.rule(Access::DenyWrite, path_in_folder.clone())),
            }
            let host_path = external_path.unwrap_or(path_in_folder);
            spec.settings.push(settings_spec(self.resolved, self.profile, state, file, host_path)?);
        }
        spec.protected.0.extend(entries::referenced_by_settings(&spec, &unresolved_folder));
        spec.protected.0.extend_from_slice(&state.instructions.files);
        fs.rules.push(self.rule(Access::Private, unresolved_folder));
        self.add_entries(state, &overlap, &mut spec, fs)?;
        if let Some((name, text)) = session_instructions(self.resolved, state, &spec.folder, &overlap)? {
            fs.generated_files.push((spec.folder.join(name), text.into_bytes().into()));
            spec.copied.remove(OsStr::new(name));
            spec.mounted.insert(name.into());
        }
        // These are set last, because `add_entries` must still mount the host's restricted and scratch entries.
        spec.restricted = overlap.affected_entries();
        spec.private.0.extend(top_level_patterns(&state.scratch).0);
        Ok(Some(spec))
    }

    /// A specification with the profile's patterns, and no entries yet.
    fn initial_spec(&self, state: &StateFolder, folder: AbsPath, overlap: &PolicyOverlap) -> StateSpec {
        let mut private = NamePatterns::new(ALWAYS_PRIVATE);
        private.0.extend(top_level_patterns(&state.private).0);
        let mut locks = state.locks.clone();
        // Sharing locks slows every `mkdir`, and an agent that has only an API key has no login to renew.
        if self.resolved.api_key_variable().is_some() && !self.resolved.has_login_file() {
            private.0.append(&mut locks);
        }
        StateSpec {
            folder,
            workspace: self.resolved.context.workspace.clone(),
            mounted: BTreeSet::new(),
            per_workspace: BTreeSet::new(),
            copied: BTreeSet::new(),
            login: state.login.iter().filter(|file| !overlap.covers(&file.name)).cloned().collect(),
            login_provider: None,
            locks: NamePatterns(locks),
            restricted: NamePatterns::default(),
            settings: Vec::new(),
            shared: top_level_patterns(&state.shared),
            protected: top_level_patterns(state.protected.iter().chain(&state.scratch)),
            likely_executed: NamePatterns::new(LIKELY_EXECUTED),
            private,
        }
    }

    /// Records each entry of the folder in `spec` as copied or mounted, and adds the rules for the mounts.
    fn add_entries(
        &self,
        state: &StateFolder,
        overlap: &PolicyOverlap,
        spec: &mut StateSpec,
        fs: &mut FsPolicy,
    ) -> Result<(), IoError> {
        for name in state.per_workspace.iter().map(OsString::from).filter(|name| !overlap.affects(name)) {
            fs.rules.push(self.rule(Access::Private, spec.folder.join(&name)));
            spec.per_workspace.insert(name.clone());
            spec.mounted.insert(name);
        }
        for (name, metadata) in self.entries_at_launch(state, &spec.folder)? {
            let is_left_out = spec.save_target(&name) == SaveTarget::Discarded;
            if spec.is_login_or_settings(&name) || spec.per_workspace.contains(&name) || is_left_out {
                continue;
            }
            let path = spec.folder.join(&name);
            let is_shared = spec.shared.matches(&name) && !overlap.covers(&name);
            // An unlisted file that only its owner can read may be another account's login.
            let is_private =
                metadata.as_ref().is_some_and(|metadata| metadata.is_file() && metadata.mode() & 0o144 == 0);
            if is_private && !is_shared && !overlap.affects(&name) && !entries::is_read_only(spec, &name) {
                continue;
            }
            let files_to_copy = if overlap.affects(&name) {
                None
            } else if is_shared {
                is_copyable_file(&path, &name).then(|| vec![name.clone()])
            } else {
                metadata.and_then(|metadata| entries::files_to_copy(spec, &name, metadata))
            };
            if let Some(files) = files_to_copy {
                spec.copied.extend(files);
                continue;
            }
            // A rule for a symlink would override the policy's denial of a folder above the symlink's target.
            let is_denied_symlink =
                overlap.affects(&name) && path.is_symlink() && self.is_target_denied(&path)?;
            // A symlink to `/dev/null` is left out, because the sandbox has devices of its own.
            let is_device = path.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device());
            if !is_denied_symlink && !is_device {
                let access = if is_shared { Access::ReadWrite } else { Access::ReadOnly };
                fs.rules.push(self.rule(access, path));
            }
            spec.mounted.insert(name);
        }
        for nested in state.protected.iter().filter(|path| path.trim_end_matches('/').contains('/')) {
            fs.rules.push(self.rule(Access::DenyWrite, spec.folder.join(nested)));
        }
        Ok(())
    }

    /// The folder's existing entries with their metadata, and then the entries that a launch would create, which have
    /// no metadata. `explain` must show those entries even before the first launch.
    fn entries_at_launch(
        &self,
        state: &StateFolder,
        folder: &AbsPath,
    ) -> Result<Vec<(OsString, Option<Metadata>)>, IoError> {
        let mut entries: Vec<_> =
            entries::list(folder)?.into_iter().map(|(name, metadata)| (name, Some(metadata))).collect();
        let location = state.location(self.resolved.context);
        for missing in self.missing_folders() {
            if missing.parent().as_ref() == Some(&location)
                && let Some(name) = missing.file_name()
            {
                entries.push((name.to_owned(), None));
            }
        }
        Ok(entries)
    }

    fn is_target_denied(&self, symlink: &AbsPath) -> Result<bool, IoError> {
        let target = real_path(symlink)?;
        let denied: Vec<AbsPath> =
            self.resolved.policy.paths_with(Access::Deny).map(real_path).collect::<Result<_, _>>()?;
        Ok(denied.iter().any(|denied| target.is_within(denied)))
    }
}

fn is_copyable_file(path: &AbsPath, name: &OsStr) -> bool {
    path.metadata().is_ok_and(|metadata| {
        metadata.is_file() && (metadata.len() <= MAX_COPY_BYTES || is_log(name.as_ref()))
    })
}
