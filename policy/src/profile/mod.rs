//! Agent profiles: what each agent needs in order to work, as data. Those in `agents/` are built in, and
//! a user adds or replaces one with `profiles/NAME.yaml` in the state directory.

pub mod entries;
pub mod env_files;
pub mod file;
pub mod headless;
pub mod layout;
pub mod model;
pub mod provider;
pub mod settings;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::Path;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::Source;

pub use self::headless::{Headless, Line};
pub use self::layout::Layout;
pub use self::model::Profile;
pub use self::provider::Provider;
use crate::language::{PolicyError, unknown};
use crate::setting::Setting;
use crate::{Error, language as policy};

const BUILT_IN: [(&str, &str); 6] = [
    ("claude", include_str!("agents/claude.yaml")),
    ("codex", include_str!("agents/codex.yaml")),
    ("cursor", include_str!("agents/cursor.yaml")),
    ("gemini", include_str!("agents/gemini.yaml")),
    ("ollama", include_str!("agents/ollama.yaml")),
    ("opencode", include_str!("agents/opencode.yaml")),
];

/// The user's profiles, with their files. A built-in one is parsed only when it is wanted.
#[derive(Default)]
pub struct Profiles(Vec<(AbsPath, Profile)>);

impl Profiles {
    pub fn read(setting: &Setting) -> Result<Self, Error> {
        let folder = setting.state.path.join("profiles");
        let entries = match std::fs::read_dir(&folder) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(Self::default());
            }
            listed => listed
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .context(format_args!("list {folder}"))?,
        };
        let mut profiles = Vec::new();
        for path in entries.iter().map(|entry| folder.join(entry.file_name())) {
            let Some(name) =
                path.file_name().and_then(OsStr::to_str).and_then(|name| name.strip_suffix(".yaml"))
            else {
                continue;
            };
            let bytes = policy::read(&path).map_err(|problem| PolicyError::at(&path, problem))?;
            profiles.push((path.clone(), file::parse(name, Some(&path), &bytes, setting)?));
        }
        profiles.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(Self(profiles))
    }

    /// The profile that `--profile` names, or else the one for `command`.
    pub fn select(
        &self,
        flag: Option<&str>,
        command: Option<&OsStr>,
        setting: &Setting,
    ) -> Result<Option<Profile>, PolicyError> {
        match flag {
            Some("none") => Ok(None),
            Some(name) => self.require(name, "--profile", setting).map(Some),
            None => {
                let program = command.and_then(|command| Path::new(command).file_name()?.to_str());
                program.map_or(Ok(None), |program| self.find(program, setting))
            }
        }
    }

    /// `place` is where the user wrote `name`.
    pub fn require(
        &self,
        name: &str,
        place: impl std::fmt::Display,
        setting: &Setting,
    ) -> Result<Profile, PolicyError> {
        self.find(&name.to_lowercase(), setting)?
            .map_or_else(|| self.find(name, setting), |found| Ok(Some(found)))?
            .ok_or_else(|| PolicyError::at(place, unknown("agent", name, self.names())))
    }

    pub fn names(&self) -> BTreeSet<&str> {
        BUILT_IN
            .map(|(name, _)| name)
            .into_iter()
            .chain(self.0.iter().map(|(_, profile)| profile.name.as_str()))
            .collect()
    }

    fn find(&self, word: &str, setting: &Setting) -> Result<Option<Profile>, PolicyError> {
        if let Some((_, profile)) = self.0.iter().find(|(_, profile)| profile.answers_to(word)) {
            return Ok(Some(profile.clone()));
        }
        let mentions =
            |text: &str| text.lines().any(|line| line.starts_with("programs:") && line.contains(word));
        for (name, text) in BUILT_IN.into_iter().filter(|(name, text)| *name == word || mentions(text)) {
            let profile = file::parse(name, None, text.as_bytes(), setting)?;
            if profile.answers_to(word) {
                return Ok(Some(profile));
            }
        }
        Ok(None)
    }

    pub fn check_takes_settings(
        &self,
        agent: &str,
        source: &Source,
        setting: &Setting,
    ) -> Result<(), PolicyError> {
        match self.require(agent, source, setting)? {
            Profile { name, state, .. }
                if name.eq_ignore_ascii_case(agent)
                    && state.iter().any(|state| !state.settings.is_empty()) =>
            {
                Ok(())
            }
            _ => Err(PolicyError::at(
                source,
                format_args!("no profile named {agent} has a settings file; remove this entry"),
            )),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = AbsPath> {
        self.0.iter().map(|(path, _)| path.clone())
    }

    /// Where the user's agents keep their state, which is hidden from the others.
    pub fn state_folders(&self, setting: &Setting) -> Vec<AbsPath> {
        let states = self.0.iter().flat_map(|(_, profile)| &profile.state);
        states.flat_map(|state| [setting.home.join(&state.folder), state.place(setting)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blueprint::builtin;

    #[test]
    fn every_built_in_profile_loads_and_its_state_is_hidden_from_the_others() {
        let setting = Setting::example();
        let hidden = builtin::hidden(&setting);
        for (name, _) in BUILT_IN {
            let profile = Profiles::default().require(name, "test", &setting).unwrap();
            let folders = profile.writable.iter().chain(profile.state.iter().map(|state| &state.folder));
            for folder in folders.map(|folder| setting.home.join(folder)) {
                assert!(hidden.iter().any(|hidden| folder.is_within(hidden)), "{folder}");
            }
        }
    }

    #[test]
    fn no_built_in_profile_has_a_folder_of_the_hosts_writable_whole() {
        for (name, _) in BUILT_IN {
            let profile = Profiles::default().require(name, "test", &Setting::example()).unwrap();
            assert_eq!(profile.writable, [""; 0], "{name}");
        }
    }

    #[test]
    fn a_profile_is_chosen_by_the_programs_name_or_by_the_flag() {
        let chosen = |flag, command: &str| {
            let found = Profiles::default().select(flag, Some(command.as_ref()), &Setting::example());
            found.map(|profile| profile.map(|profile| profile.name).unwrap_or_default())
        };
        for (flag, command, expected) in [
            (None, "/opt/bin/claude", "claude"),
            (None, "agent", "cursor"),
            (None, "age", ""),
            (Some("codex"), "sh", "codex"),
            (Some("none"), "claude", ""),
        ] {
            assert_eq!(chosen(flag, command).unwrap(), expected);
        }
        assert!(chosen(Some("cluade"), "sh").unwrap_err().to_string().contains("did you mean \"claude\""));
    }
}
