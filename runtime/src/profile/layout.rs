//! Decides, entry by entry, how an agent's state folder appears inside: shared with the host, read-only,
//! copied, or left out. The daemon's `agent_state` keeps the copies.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use airlock_actors::agent_state::{Change, Format, Names, SettingsSpec, StateSpec};
use airlock_sandbox::{
    AbsPath, Access, FsPolicy, Layer, PathRule, open_exact, open_regular, read_at_most, resolve,
};
use sha2::{Digest, Sha256};

use super::Profile;
use super::model::{SettingsFile, State, place_of, top_names};
use crate::blueprint::Blueprint;
use crate::policy::{PolicyError, Sourced};
use crate::state_dir::real_path;
use crate::{Context, Error};

/// In any agent's state, what goes by these names is likely to be run or obeyed.
#[rustfmt::skip]
const PROTECTED: &[&str] = &[
    "*hook*", "*plugin*", "*mcp*", "*skill*", "*extension*", "*command*", "*settings*", "*config*", "*polic*", "*trust*",
    "*daemon*", "*.md", "*.sh", "*.bash", "*.zsh", "*.py", "*.js", "*.mjs", "*.cjs", "*.ts", "*.toml", ".env*", ".git*",
    "agents", "rules", "prompts", "bin", "scripts", "node_modules", "package.json",
];
/// Locks, and files on their way to another name.
const PRIVATE: &[&str] = &["*.lock", "*.tmp", "*.tmp.*", ".tmp*", "*.sock"];
/// A larger file is shared, not copied; the agent can then not replace it.
const LARGEST_COPIED: u64 = 4 << 20;

pub struct Layout<'a> {
    profile: &'a Profile,
    blueprint: &'a Blueprint<'a>,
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
        if let Some(state) = state {
            let top = state.place(setting);
            let named = state.shared.iter().chain(&state.protected).filter(|name| name.ends_with('/'));
            folders.extend(named.map(|name| top.join(name)).chain([top.clone()]));
        }
        folders
    }

    /// Whether the agent has no way to sign its requests.
    pub fn lacks_login(&self) -> bool {
        let Blueprint { setting, provider, .. } = self.blueprint;
        let files = self
            .profile
            .state
            .iter()
            .flat_map(|state| state.login.iter().map(|name| state.place(setting).join(name)));
        provider.is_none() && self.key_variable().is_none() && !files.into_iter().any(|file| file.exists())
    }

    /// Adds the profile's rules to `fs`, which holds the policy's.
    pub fn apply(&self, fs: &mut FsPolicy) -> Result<Option<StateSpec>, Error> {
        let setting = self.blueprint.setting;
        for (access, folders) in
            [(Access::ReadWrite, &self.profile.writable), (Access::Private, &self.profile.private)]
        {
            fs.rules.extend(folders.iter().map(|usual| self.rule(access, place_of(setting, usual))));
        }
        let Some(state) = &self.profile.state else { return Ok(None) };
        let (spelled, folder) = (state.place(setting), real_path(&state.place(setting))?);
        // A policy that names an entry decides about it, and no copy may get around that.
        let (mut named, mut is_closed) = (Names::default(), false);
        for rule in self.blueprint.policy.fs.iter().filter(|rule| rule.access != Access::DenyRename) {
            let target = real_path(&rule.path)?;
            is_closed |= target == folder && rule.access != Access::ReadWrite;
            let outside = state
                .settings
                .iter()
                .filter(|file| self.kept_at(state, file).is_some_and(|path| path == rule.path));
            named
                .0
                .extend(outside.filter(|_| rule.access != Access::ReadWrite).map(|file| file.name.clone()));
            for path in [&rule.path, &target]
                .into_iter()
                .filter(|path| [&spelled, &folder].map(Some).contains(&path.parent().as_ref()))
            {
                named.0.extend(path.file_name().map(|name| name.to_string_lossy().into_owned()));
            }
            // The stand-in is how the folder is writable.
            if target == folder && rule.access == Access::ReadWrite {
                fs.rules.retain(|kept| kept != rule);
            }
        }
        if is_closed {
            fs.rules.push(self.rule(Access::Reveal, spelled));
            return Ok(None);
        }
        fs.rules.push(self.rule(Access::Private, spelled));
        let mut spec = self.empty_spec(state, folder, &named);
        for file in state.settings.iter().filter(|file| !named.cover(file.name.as_ref())) {
            spec.settings.push(self.settings(state, file, &spec.folder, fs)?);
        }
        spec.protected.0.extend(mentioned(&spec));
        self.place_entries(state, &named, &mut spec, fs)?;
        Ok(Some(spec))
    }

    fn rule(&self, access: Access, path: AbsPath) -> PathRule {
        PathRule { path, access, source: self.profile.source.clone() }
    }

    fn empty_spec(&self, state: &State, folder: AbsPath, named: &Names) -> StateSpec {
        let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
        StateSpec {
            folder,
            mounted: BTreeSet::new(),
            copied: BTreeSet::new(),
            login: state.login.iter().map(OsString::from).filter(|name| !named.cover(name)).collect(),
            settings: Vec::new(),
            shared: Names::default(),
            protected: top_names(&[&owned(PROTECTED), &state.protected, &state.scratch, &named.0]),
            private: top_names(&[&owned(PRIVATE), &state.private]),
        }
    }

    fn place_entries(
        &self,
        state: &State,
        named: &Names,
        spec: &mut StateSpec,
        fs: &mut FsPolicy,
    ) -> Result<(), Error> {
        let (folder, shared) = (spec.folder.clone(), top_names(&[&state.shared]));
        // Before the first launch, `explain` must still show the folders that it creates.
        let to_come = self
            .folders()
            .into_iter()
            .filter(|path| path.parent() == Some(state.place(self.blueprint.setting)) && !path.exists());
        let to_come = to_come.filter_map(|path| Some((path.file_name()?.to_owned(), None)));
        for (name, found) in entries(&folder)?.into_iter().chain(to_come) {
            let is_kept = spec.login.contains(&name) || spec.settings.iter().any(|file| *file.name == name);
            if is_kept || (spec.private.cover(&name) && !named.cover(&name)) {
                continue;
            }
            let is_data = |found: &Metadata| {
                found.is_dir() || (found.is_file() && found.mode() & 0o111 == 0 && found.nlink() == 1)
            };
            let access = match found {
                _ if named.cover(&name) => Access::ReadOnly,
                _ if spec.protected.cover(&name) && !shared.cover(&name) => Access::ReadOnly,
                Some(found) if !is_data(&found) && !shared.cover(&name) => Access::ReadOnly,
                Some(found) if found.is_file() && found.len() <= LARGEST_COPIED => {
                    spec.copied.insert(name);
                    continue;
                }
                _ => Access::ReadWrite,
            };
            fs.rules.push(self.rule(access, folder.join(&name)));
            spec.mounted.insert(name);
        }
        let nested = state.protected.iter().filter(|name| name.trim_end_matches('/').contains('/'));
        fs.rules.extend(nested.map(|name| self.rule(Access::DenyWrite, folder.join(name))));
        spec.private.0.extend(top_names(&[&state.scratch]).0);
        spec.shared = Names(shared.0.into_iter().filter(|name| !named.cover(name.as_ref())).collect());
        Ok(())
    }

    fn kept_at(&self, state: &State, file: &SettingsFile) -> Option<AbsPath> {
        let setting = self.blueprint.setting;
        file.kept_at
            .as_ref()
            .filter(|_| state.moved_to(setting).is_none())
            .map(|usual| setting.home.join(usual))
    }

    fn settings(
        &self,
        state: &State,
        file: &SettingsFile,
        folder: &AbsPath,
        fs: &mut FsPolicy,
    ) -> Result<SettingsSpec, Error> {
        let (setting, inside) = (self.blueprint.setting, folder.join(&file.name));
        let kept_at = self.kept_at(state, file);
        // The host's file may be a link into a dotfiles repository, and that may be the workspace.
        fs.rules.push(match &kept_at {
            Some(path) => PathRule {
                source: airlock_sandbox::Source::built_in(Layer::Fixed),
                ..self.rule(Access::Deny, path.clone())
            },
            None => self.rule(Access::DenyWrite, inside.clone()),
        });
        fs.links.extend(kept_at.clone().map(|path| (path, inside.clone())));
        let is_main = state.settings.first().is_some_and(|first| first.name == file.name);
        let given =
            self.blueprint.policy.agent_settings.get(&self.profile.name.to_lowercase()).filter(|_| is_main);
        let defaults = self
            .with_provider(&file.default_with_provider)
            .into_iter()
            .map(|change| (change.keys.clone(), change));
        let owner =
            [self.profile.name.as_bytes(), file.name.as_bytes(), setting.workspace.as_os_str().as_bytes()]
                .join(&0);
        Ok(SettingsSpec {
            name: file.name.clone(),
            host: kept_at.unwrap_or(inside),
            given: given.map(|given| self.read_given(given, file)).transpose()?,
            forced: [file.set.clone(), self.with_provider(&file.set_with_provider)].concat(),
            defaults: defaults.chain(file.set_unless.clone()).collect(),
            harmless: file.harmless.clone(),
            remembered: file.remembered.clone(),
            dropped: file.dropped.clone(),
            memory: setting.state.path.join(format!("agents/{}.json", hex::encode(Sha256::digest(owner)))),
        })
    }

    /// The agent gets to read this file, so a link that a session could have aimed must not choose it.
    fn read_given(
        &self,
        Sourced { value: path, source }: &Sourced<AbsPath>,
        file: &SettingsFile,
    ) -> Result<String, PolicyError> {
        let read = resolve(path).and_then(|to| {
            if to.links.iter().any(|link| link.at.is_within(&self.blueprint.setting.workspace)) {
                return Err(std::io::Error::other("it leads through a symlink in the workspace"));
            }
            let text = String::from_utf8(read_at_most(open_exact(&to.target)?, 1 << 20)?)
                .map_err(std::io::Error::other)?;
            Format::of(&file.name).parse(text.trim_start_matches('\u{feff}')).map(|_| text)
        });
        read.map_err(|error| {
            PolicyError::at(
                source,
                format_args!(
                    "cannot use {path} as settings: {error}; name a file like the agent's {}",
                    file.name
                ),
            )
        })
    }

    /// Nothing without a provider. A value that needs a key is left out if there is none.
    fn with_provider(&self, changes: &[Change]) -> Vec<Change> {
        let Some(provider) = &self.blueprint.provider else { return Vec::new() };
        let fill = |change: &Change| {
            let value = match change.value.as_ref().and_then(|value| value.as_str()) {
                Some("{address}") => Some(provider.address_for(self.profile).into()),
                Some("{key}") => Some(self.key_variable()?.into()),
                _ => change.value.clone(),
            };
            Some(Change { keys: change.keys.clone(), value })
        };
        changes.iter().filter_map(fill).collect()
    }

    fn key_variable(&self) -> Option<&str> {
        self.profile.keys.iter().map(String::as_str).find(|name| self.blueprint.variable(name).is_some())
    }
}

fn entries(folder: &AbsPath) -> Result<Vec<(OsString, Option<Metadata>)>, Error> {
    let listed = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .context(format_args!("list the agent's state in {folder}"))?,
    };
    // An entry that has vanished since is left out.
    Ok(listed.iter().filter_map(|entry| Some((entry.file_name(), Some(entry.metadata().ok()?)))).collect())
}

/// The entries that the host's settings refer to, as they do to a hook's script.
fn mentioned(spec: &StateSpec) -> BTreeSet<String> {
    let start = format!("{}/", spec.folder.file_name().unwrap_or(OsStr::new("")).display());
    let mut names = BTreeSet::new();
    for bytes in
        spec.settings.iter().filter_map(|file| read_at_most(open_regular(&file.host)?, 64 << 20).ok())
    {
        let text = String::from_utf8_lossy(&bytes);
        for (at, found) in [start.as_str(), "_DIR/", "_DIR}/", "_HOME/", "_HOME}/"]
            .into_iter()
            .flat_map(|start| text.match_indices(start))
        {
            let name = text[at + found.len()..]
                .split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter))
                .next();
            names.extend(name.filter(|name| !name.is_empty()).map(str::to_owned));
        }
    }
    names
}
