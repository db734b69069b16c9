//! Finds a profile by name, among the user's profiles and the built-in ones.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::Source;

use super::keys::{parse_built_in, parse_user_profile};
use super::model::Profile;
use crate::Error;
use crate::context::LaunchContext;
use crate::language::{PolicyError, UnknownName, read_regular_file};

const BUILT_IN: [(&str, &str); 6] = [
    ("claude", include_str!("agents/claude.yaml")),
    ("codex", include_str!("agents/codex.yaml")),
    ("cursor", include_str!("agents/cursor.yaml")),
    ("gemini", include_str!("agents/gemini.yaml")),
    ("ollama", include_str!("agents/ollama.yaml")),
    ("opencode", include_str!("agents/opencode.yaml")),
];

/// The available profiles. The user's are parsed at once, and a built-in one only when it is needed.
#[derive(Default)]
pub struct Profiles {
    /// The user's profiles with their files, sorted by path.
    user: Vec<(AbsPath, Profile)>,
}

impl Profiles {
    /// Reads the user's profiles from the state directory.
    pub fn read(context: &LaunchContext) -> Result<Self, Error> {
        let folder = context.state.path.join("profiles");
        let entries = match std::fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            result => result.context(format_args!("list {folder}"))?,
        };
        let mut user = Vec::new();
        for entry in entries {
            let file_name = entry.file_name();
            let Some(name) = file_name.to_str().and_then(|name| name.strip_suffix(".yaml")) else { continue };
            let path = folder.join(&file_name);
            let bytes = read_regular_file(&path).map_err(|error| PolicyError::at(&path, error))?;
            let profile = parse_user_profile(name, &path, &bytes, context)?;
            user.push((path, profile));
        }
        user.sort_by(|(left, _), (right, _)| left.cmp(right));
        Ok(Self { user })
    }

    /// The profile that `flag`, the value of `--profile`, names. Without the flag, the profile for `command`.
    pub fn select(
        &self,
        flag: Option<&str>,
        command: Option<&OsStr>,
        context: &LaunchContext,
    ) -> Result<Option<Profile>, PolicyError> {
        let program = command.and_then(|command| Path::new(command).file_name()?.to_str());
        match (flag, program) {
            (Some("none"), _) | (None, None) => Ok(None),
            (Some(name), _) => self.require(name, "--profile", context).map(Some),
            (None, Some(program)) => self.find(program, context),
        }
    }

    /// The profile `name`. If there is none, the error cites `location`, where the user wrote the name.
    pub fn require(
        &self,
        name: &str,
        location: impl Display,
        context: &LaunchContext,
    ) -> Result<Profile, PolicyError> {
        for spelling in [name.to_lowercase().as_str(), name] {
            if let Some(profile) = self.find(spelling, context)? {
                return Ok(profile);
            }
        }
        Err(PolicyError::at(location, UnknownName::new("agent", name, self.names())))
    }

    /// The names of all profiles.
    pub fn names(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::from(BUILT_IN.map(|(name, _)| name));
        names.extend(self.user.iter().map(|(_, profile)| profile.name.as_str()));
        names
    }

    /// Finds a profile by its name or by the name of one of its programs.
    fn find(&self, name: &str, context: &LaunchContext) -> Result<Option<Profile>, PolicyError> {
        if let Some((_, profile)) = self.user.iter().find(|(_, profile)| profile.matches_name(name)) {
            return Ok(Some(profile.clone()));
        }
        for (built_in_name, text) in BUILT_IN {
            // A text search avoids parsing every built-in profile at each launch.
            let may_match = built_in_name == name
                || text.lines().any(|line| line.starts_with("programs:") && line.contains(name));
            if !may_match {
                continue;
            }
            let profile = parse_built_in(built_in_name, text, context)?;
            if profile.matches_name(name) {
                return Ok(Some(profile));
            }
        }
        Ok(None)
    }

    /// Checks that `agent`, a key of `agent_settings`, is the name of a profile that has a settings file.
    pub(crate) fn check_has_settings(
        &self,
        agent: &str,
        source: &Source,
        context: &LaunchContext,
    ) -> Result<(), PolicyError> {
        let profile = self.require(agent, source, context)?;
        if profile.name.eq_ignore_ascii_case(agent)
            && profile.state.iter().any(|state| !state.settings.is_empty())
        {
            return Ok(());
        }
        Err(PolicyError::at(
            source,
            format_args!("no profile named {agent} has a settings file; remove this entry"),
        ))
    }

    /// The files of the user's profiles.
    pub fn files(&self) -> impl Iterator<Item = AbsPath> {
        self.user.iter().map(|(path, _)| path.clone())
    }

    /// The state folders of the user's profiles, which are hidden from other agents.
    pub fn state_folders(&self, context: &LaunchContext) -> Vec<AbsPath> {
        let states = self.user.iter().flat_map(|(_, profile)| &profile.state);
        states.flat_map(|state| [context.home.join(&state.folder), state.location(context)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin;

    #[test]
    fn every_built_in_profile_loads_and_its_state_is_hidden_from_the_others() {
        let context = LaunchContext::example();
        let hidden = builtin::hidden_paths(&context);
        for (name, _) in BUILT_IN {
            let profile = Profiles::default().require(name, "test", &context).unwrap();
            let folders = profile.writable.iter().chain(profile.state.iter().map(|state| &state.folder));
            for folder in folders.map(|folder| context.home.join(folder)) {
                assert!(hidden.iter().any(|hidden| folder.is_within(hidden)), "{folder}");
            }
        }
    }

    #[test]
    fn no_built_in_profile_makes_a_whole_host_folder_writable() {
        for (name, _) in BUILT_IN {
            let profile = Profiles::default().require(name, "test", &LaunchContext::example()).unwrap();
            assert_eq!(profile.writable, [""; 0], "{name}");
        }
    }

    #[test]
    fn a_profile_is_chosen_by_the_programs_name_or_by_the_flag() {
        let chosen = |flag, command: &str| {
            let selected =
                Profiles::default().select(flag, Some(command.as_ref()), &LaunchContext::example());
            selected.map(|profile| profile.map(|profile| profile.name).unwrap_or_default())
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
