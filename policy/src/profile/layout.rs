//! Decides, entry by entry, how an agent's state folder appears inside: shared with the host, read-only,
//! copied, or left out. The daemon's `agent_state` keeps the copies.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Metadata;

use airlock_base::paths::real_path;
use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context};
use airlock_sandbox::{Access, FsPolicy, PathRule};

use super::entries::{LIKELY_RUN, PRIVATE};
use super::model::{State, place_of, top_names};
use super::{Profile, entries};
use crate::Error;
use crate::blueprint::Blueprint;
use crate::language::PolicyError;
use crate::spec::{Destination, LARGEST_COPY, Names, StateSpec, is_log};

pub struct Layout<'a> {
    pub(super) profile: &'a Profile,
    pub(super) blueprint: &'a Blueprint<'a>,
}

/// What the policy says about the state folder. No copy may get around that.
#[derive(Default)]
struct Claims {
    /// The folder itself is restricted.
    is_closed: bool,
    /// The entries that a rule names.
    named: BTreeSet<OsString>,
    /// Those beneath which a rule names something.
    entered: BTreeSet<OsString>,
}

impl<'a> Layout<'a> {
    pub fn new(profile: &'a Profile, blueprint: &'a Blueprint<'a>) -> Self {
        Self { profile, blueprint }
    }

    /// The folders that must exist on the host.
    pub fn folders(&self) -> Vec<AbsPath> {
        let Profile { writable, private, state, .. } = self.profile;
        let setting = self.blueprint.setting;
        let mut folders: Vec<AbsPath> =
            writable.iter().chain(private).map(|usual| place_of(setting, usual)).collect();
        for state in state {
            let top = state.place(setting);
            let named = state.shared.iter().chain(&state.protected).filter(|name| name.ends_with('/'));
            let named = named.chain(&state.per_workspace);
            folders.extend(named.map(|name| top.join(name)).chain([top.clone()]));
        }
        folders
    }

    /// Whether the agent has no way to sign its requests.
    pub fn lacks_login(&self) -> bool {
        self.blueprint.provider.is_none() && self.key_variable().is_none() && !self.has_login_file()
    }

    fn has_login_file(&self) -> bool {
        let setting = self.blueprint.setting;
        let mut files = self
            .profile
            .state
            .iter()
            .flat_map(|state| state.login.iter().map(|file| state.place(setting).join(&file.name)));
        files.any(|file| file.exists())
    }

    /// Adds the profile's rules to `fs`, which holds the policy's.
    pub fn apply(&self, fs: &mut FsPolicy) -> Result<Vec<StateSpec>, Error> {
        let setting = self.blueprint.setting;
        for (access, folders) in
            [(Access::ReadWrite, &self.profile.writable), (Access::Private, &self.profile.private)]
        {
            fs.rules.extend(folders.iter().map(|usual| self.rule(access, place_of(setting, usual))));
        }
        let (mut specs, mut seen) = (Vec::new(), BTreeSet::new());
        for state in &self.profile.state {
            let folder = self.follow(&state.place(setting))?;
            // A variable can move one folder to the place of another.
            if seen.insert(folder.clone()) {
                specs.extend(self.apply_to_folder(state, folder, fs)?);
            }
        }
        Ok(specs)
    }

    /// `None` if the policy restricts the folder itself, which then gets no stand-in.
    fn apply_to_folder(
        &self,
        state: &State,
        folder: AbsPath,
        fs: &mut FsPolicy,
    ) -> Result<Option<StateSpec>, Error> {
        let (setting, claims) = (self.blueprint.setting, self.claims(state, &folder, fs)?);
        let (spelled, mut spec) =
            (state.place(setting), empty_spec(state, folder, &setting.workspace, &claims));
        // Sharing locks slows every `mkdir`, and an agent that has only an API key has no login to renew.
        if self.key_variable().is_some() && !self.has_login_file() {
            spec.private.0.append(&mut spec.locks.0);
        }
        if claims.is_closed {
            let private =
                entries::list(&spec.folder)?.into_iter().filter(|(name, _)| spec.private.cover(name));
            fs.rules.extend(private.map(|(name, _)| self.rule(Access::Deny, spec.folder.join(name))));
            fs.rules.push(self.rule(Access::Reveal, spelled));
            return Ok(None);
        }
        for file in state.settings.iter().filter(|file| !claims.named.contains(&OsString::from(&file.name))) {
            spec.settings.push(self.settings(state, file, &spec.folder, fs)?);
        }
        spec.protected.0.extend(entries::mentioned(&spec, &spelled));
        fs.rules.push(self.rule(Access::Private, spelled));
        self.place_entries(state, &claims, &mut spec, fs)?;
        let claimed = Names(
            claims.named.union(&claims.entered).map(|name| name.to_string_lossy().into_owned()).collect(),
        );
        spec.restricted = claimed;
        spec.private.0.extend(top_names(&[&state.scratch]).0);
        Ok(Some(spec))
    }

    pub(super) fn rule(&self, access: Access, path: AbsPath) -> PathRule {
        PathRule { path, access, source: self.profile.source.clone() }
    }

    /// Where `path` leads. The agent gets copies of what is there, so no link of a session's may choose that.
    pub fn follow(&self, path: &AbsPath) -> Result<AbsPath, Error> {
        let to = resolve(path).context(format_args!("look up {path}"))?;
        let plantable = if to.links.is_empty() { Vec::new() } else { self.blueprint.plantable()? };
        let home = &self.blueprint.setting.home;
        // A session that may write the whole home folder, or the state folder by name, is the user's own choice.
        let is_planted = |link: &AbsPath| {
            plantable.iter().any(|folder| {
                link.is_beneath(folder) && folder != home && Some(folder) != path.parent().as_ref()
            })
        };
        match to.links.iter().find(|link| is_planted(&link.path)) {
            Some(link) => Err(PolicyError::at(&link.path, "the agent's state leads through this symlink, which a sandbox can replace; put the file or folder itself there").into()),
            None => Ok(to.target),
        }
    }

    fn claims(&self, state: &State, folder: &AbsPath, fs: &mut FsPolicy) -> Result<Claims, Error> {
        let (spelled, mut claims) = (state.place(self.blueprint.setting), Claims::default());
        let settings = state.settings.iter().map(|file| (&file.name, self.kept_at(state, file)));
        let mut copies = Vec::new();
        let listed = entries::list(folder)?.into_iter().filter_map(|(name, _)| name.into_string().ok());
        let shared = top_names(&[&state.shared]);
        let shared =
            Vec::from_iter(listed.filter(|name| shared.cover(name.as_ref()) && folder.join(name).is_file()));
        let whole = state.login.iter().map(|file| &file.name).chain(&shared).map(|name| (name, None));
        for (name, kept_at) in settings.chain(whole) {
            copies.push((name, self.follow(&kept_at.unwrap_or_else(|| folder.join(name)))?));
        }
        for rule in self.blueprint.policy.fs.iter().filter(|rule| rule.access != Access::DenyRename) {
            let (target, restricts) = (real_path(&rule.path)?, rule.access != Access::ReadWrite);
            for rest in [(&rule.path, &spelled), (&target, folder)]
                .iter()
                .filter_map(|(path, top)| path.strip_prefix(top).ok())
            {
                let list = if rest.iter().count() == 1 { &mut claims.named } else { &mut claims.entered };
                list.extend(rest.iter().next().map(OsString::from));
            }
            // As for the folder, a rule for all that is around it does not reach the agent's own files.
            let reaches = |copy: &AbsPath| {
                *copy == target
                    || (rule.access != Access::ReadOnly
                        && copy.is_within(&target)
                        && !folder.is_within(&target))
            };
            claims.named.extend(
                copies
                    .iter()
                    .filter(|(_, copy)| restricts && reaches(copy))
                    .map(|(name, _)| OsString::from(name)),
            );
            claims.is_closed |= target == *folder && restricts;
            // The stand-in is how the folder is writable.
            if target == *folder && !restricts {
                fs.rules.retain(|kept| kept != rule);
            }
        }
        Ok(claims)
    }

    fn place_entries(
        &self,
        state: &State,
        claims: &Claims,
        spec: &mut StateSpec,
        fs: &mut FsPolicy,
    ) -> Result<(), Error> {
        let folder = spec.folder.clone();
        // Before the first launch, `explain` must still show the folders that it creates.
        let to_come = self
            .folders()
            .into_iter()
            .filter(|path| path.parent() == Some(state.place(self.blueprint.setting)) && !path.exists());
        let to_come = to_come.filter_map(|path| Some((path.file_name()?.to_owned(), None)));
        let is_claimed = |name: &OsString| claims.named.contains(name) || claims.entered.contains(name);
        for name in state.per_workspace.iter().map(OsString::from).filter(|name| !is_claimed(name)) {
            fs.rules.push(self.rule(Access::Private, folder.join(&name)));
            spec.per_workspace.insert(name.clone());
            spec.mounted.insert(name);
        }
        for (name, found) in entries::list(&folder)?.into_iter().chain(to_come) {
            let is_left_out = spec.destination(&name) == Destination::Discarded;
            if spec.is_login_or_settings(&name) || spec.per_workspace.contains(&name) || is_left_out {
                continue;
            }
            let (is_shared, is_claimed) =
                (spec.shared.cover(&name) && !claims.named.contains(&name), is_claimed(&name));
            let is_small =
                |file: Metadata| file.is_file() && (file.len() <= LARGEST_COPY || is_log(name.as_ref()));
            let copied = match found {
                _ if is_claimed => None,
                _ if is_shared => {
                    folder.join(&name).metadata().is_ok_and(is_small).then(|| vec![name.clone()])
                }
                Some(found) if !entries::is_read_only(spec, &name) => entries::to_copy(spec, &name, found),
                _ => None,
            };
            if let Some(files) = copied {
                spec.copied.extend(files);
                continue;
            }
            // A rule for a link would be more specific than the policy's for a folder above its target.
            if !(is_claimed && folder.join(&name).is_symlink() && self.is_denied(&folder.join(&name))?) {
                fs.rules.push(
                    self.rule(
                        if is_shared { Access::ReadWrite } else { Access::ReadOnly },
                        folder.join(&name),
                    ),
                );
            }
            spec.mounted.insert(name);
        }
        let nested = state.protected.iter().filter(|name| name.trim_end_matches('/').contains('/'));
        fs.rules.extend(nested.map(|name| self.rule(Access::DenyWrite, folder.join(name))));
        Ok(())
    }

    fn is_denied(&self, path: &AbsPath) -> Result<bool, Error> {
        let target = real_path(path)?;
        let denials = self
            .blueprint
            .policy
            .fs
            .iter()
            .filter(|rule| rule.access == Access::Deny)
            .map(|rule| real_path(&rule.path));
        Ok(denials.collect::<Result<Vec<_>, _>>()?.iter().any(|denied| target.is_within(denied)))
    }
}

fn empty_spec(state: &State, folder: AbsPath, workspace: &AbsPath, claims: &Claims) -> StateSpec {
    let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
    StateSpec {
        folder,
        workspace: workspace.clone(),
        mounted: BTreeSet::new(),
        per_workspace: BTreeSet::new(),
        copied: BTreeSet::new(),
        login: state
            .login
            .iter()
            .filter(|file| !claims.named.contains(&OsString::from(&file.name)))
            .cloned()
            .collect(),
        locks: Names(state.locks.clone()),
        restricted: Names::default(),
        settings: Vec::new(),
        shared: top_names(&[&state.shared]),
        protected: top_names(&[&state.protected, &state.scratch]),
        likely_run: Names(owned(LIKELY_RUN)),
        private: top_names(&[&owned(PRIVATE), &state.private]),
    }
}
