//! What a session's copy of each settings file starts with.

use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Access, FsPolicy, PathRule, open_exact, read_at_most};
use sha2::{Digest, Sha256};

use super::Layout;
use super::model::{SettingsFile, State};
use crate::Error;
use crate::language::{PolicyError, Sourced};
use crate::settings_file::{Change, Format};
use crate::spec::SettingsSpec;

impl Layout<'_> {
    pub(super) fn kept_at(&self, state: &State, file: &SettingsFile) -> Option<AbsPath> {
        let setting = self.blueprint.setting;
        file.kept_at
            .as_ref()
            .filter(|_| state.moved_to(setting).is_none())
            .map(|usual| setting.home.join(usual))
    }

    pub(super) fn settings(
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
            Some(path) => PathRule::fixed(Access::Deny, path.clone()),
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
            bookkeeping: file.bookkeeping.clone(),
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
            if to.links.iter().any(|link| link.path.is_within(&self.blueprint.setting.workspace)) {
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

    pub(super) fn key_variable(&self) -> Option<&str> {
        let routes = &self.blueprint.policy.network.routes;
        let has_stand_in = |name: &str| routes.values().any(|route| route.value.env.as_deref() == Some(name));
        self.profile
            .keys
            .iter()
            .map(|(name, _)| name.as_str())
            .find(|name| self.blueprint.variable(name).is_some() || has_stand_in(name))
    }
}
