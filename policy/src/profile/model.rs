//! One agent's profile. `docs/profiles.md` describes each field.

use std::ffi::OsString;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_proxy::HostPattern;
use airlock_sandbox::Source;

use super::Headless;
use crate::blueprint::builtin::places;
use crate::language::{EnvRule, Sourced};
use crate::setting::Setting;
use crate::settings_file::{Change, KeyPath};
use crate::spec::{LoginSpec, Names};

/// Folders are given as paths beneath the home folder.
#[derive(Debug, Clone)]
pub struct Profile {
    pub name: String,
    pub source: Source,
    pub programs: Vec<String>,
    pub installed_in: Vec<String>,
    pub domains: Vec<Sourced<HostPattern>>,
    pub local_ports: Vec<Sourced<u16>>,
    pub quiet: Vec<HostPattern>,
    pub env: Vec<Sourced<EnvRule>>,
    /// Variables that are passed on only while they hold a number or a word such as `true`.
    pub switches: Vec<EnvRule>,
    pub env_files: Vec<String>,
    pub set_env: Vec<(String, String)>,
    pub args: Vec<String>,
    pub skip_flag: Option<String>,
    pub skip_env: Vec<(String, String)>,
    pub provider: ProviderForm,
    /// The variables that can hold its API key, each with the hosts that take it, the provider's main one first.
    pub keys: Vec<(String, Vec<String>)>,
    pub login_advice: Option<String>,
    pub writable: Vec<String>,
    pub private: Vec<String>,
    /// Its state folders, the main one first.
    pub state: Vec<State>,
    pub headless: Option<Headless>,
}

/// How the agent reads its provider's address.
#[derive(Debug, Clone, Default)]
pub struct ProviderForm {
    pub read_from: Vec<String>,
    pub passed_as: Vec<String>,
    /// The path that it needs, if the address has none.
    pub needs_path: String,
    /// The end of the path that it adds by itself.
    pub adds_path: String,
}

/// One state folder. Names that end in `/` are folders, which a launch creates.
#[derive(Debug, Clone, Default)]
pub struct State {
    pub folder: String,
    pub variable: Option<String>,
    pub login: Vec<LoginSpec>,
    pub locks: Vec<String>,
    pub shared: Vec<String>,
    pub per_workspace: Vec<String>,
    pub protected: Vec<String>,
    pub scratch: Vec<String>,
    pub private: Vec<String>,
    pub settings: Vec<SettingsFile>,
}

#[derive(Debug, Clone, Default)]
pub struct SettingsFile {
    pub name: String,
    pub kept_at: Option<String>,
    pub harmless: Vec<String>,
    pub bookkeeping: Vec<String>,
    pub remembered: Vec<String>,
    pub dropped: Vec<String>,
    pub set: Vec<Change>,
    pub set_unless: Vec<(KeyPath, Change)>,
    pub set_with_provider: Vec<Change>,
    pub default_with_provider: Vec<Change>,
}

impl State {
    /// Where the folder is for this launcher.
    pub fn place(&self, setting: &Setting) -> AbsPath {
        self.moved_to(setting).unwrap_or_else(|| place_of(setting, &self.folder))
    }

    pub fn moved_to(&self, setting: &Setting) -> Option<AbsPath> {
        setting.variable(self.variable.as_ref()?).map(|folder| setting.cwd.join(folder))
    }
}

/// Where a folder beneath the home folder is, once variables have moved it.
pub fn place_of(setting: &Setting, usual: &str) -> AbsPath {
    places(setting, usual).pop().unwrap_or_else(|| setting.home.join(usual))
}

/// The patterns among `lists` that are for the top of the state folder.
pub fn top_names(lists: &[&[String]]) -> Names {
    let names = lists.iter().copied().flatten().map(|name| name.trim_end_matches('/'));
    Names(names.filter(|name| !name.contains('/')).map(str::to_owned).collect())
}

/// Whether a variable's value is too plain to be a credential.
fn is_switch(name: &str, value: &str) -> bool {
    const WORDS: [&str; 7] = ["true", "false", "yes", "no", "on", "off", "auto"];
    let is_number =
        value.parse::<u32>().is_ok() && !["PASS", "SECRET"].iter().any(|word| name.contains(word));
    is_number || WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
}

impl Profile {
    pub fn answers_to(&self, word: &str) -> bool {
        self.name == word || self.programs.iter().any(|program| program == word)
    }

    /// Whether the agent gets this variable of the launcher's, or something in its place.
    pub fn reads_variable(&self, name: &str) -> bool {
        let mut own = self.keys.iter().map(|(variable, _)| variable).chain(&self.provider.read_from);
        own.any(|known| known == name) || self.env.iter().any(|rule| rule.value.passes(name.as_ref()))
    }

    /// Without `is_sandboxed` the profile's `args` are left out, as they switch off the agent's own sandbox.
    pub fn argv(
        &self,
        mut argv: Vec<OsString>,
        skip_permissions: bool,
        is_sandboxed: bool,
        setting: &Setting,
    ) -> Vec<OsString> {
        let Some(command) = argv.first_mut() else { return argv };
        // With `--profile` the command may be a shell, which knows nothing of the agent's flag.
        let is_the_agent =
            Path::new(command).file_name().is_some_and(|name| self.answers_to(&name.to_string_lossy()));
        if *command == *self.name {
            self.programs
                .iter()
                .find(|program| setting.has_program(program))
                .or(self.programs.first())
                .inspect(|program| *command = program.into());
        }
        if let Some(flag) = self
            .skip_flag
            .as_ref()
            .filter(|_| skip_permissions && is_the_agent && !self.skips_permissions(&argv))
        {
            argv.insert(1, flag.into());
        }
        argv.splice(1..1, self.args.iter().filter(|_| is_the_agent && is_sandboxed).map(OsString::from));
        argv
    }

    fn skips_permissions(&self, argv: &[OsString]) -> bool {
        self.skip_flag.as_ref().is_some_and(|flag| argv.iter().any(|word| *word == **flag))
    }

    pub fn env_rules(&self, setting: &Setting, argv: &[OsString]) -> Vec<Sourced<EnvRule>> {
        let state =
            self.state.first().map(|state| state.place(setting)).unwrap_or_else(|| setting.home.clone());
        let set =
            self.set_env.iter().chain(self.skip_env.iter().filter(|_| self.skips_permissions(argv))).map(
                |(name, value)| {
                    let parts: Vec<_> = value.split("{state}").map(std::ffi::OsStr::new).collect();
                    EnvRule::Set(name.clone(), parts.join(state.as_os_str()))
                },
            );
        let switches = setting.env.iter().filter(|(name, value)| {
            self.switches.iter().any(|rule| rule.passes(name))
                && is_switch(&name.to_string_lossy(), &value.to_string_lossy())
        });
        let passed =
            self.keys
                .iter()
                .map(|(variable, _)| variable)
                .chain(self.state.iter().flat_map(|state| &state.variable))
                .cloned()
                .chain(switches.filter_map(|(name, _)| {
                    name.to_str().filter(|name| !name.ends_with('*')).map(str::to_owned)
                }))
                .map(EnvRule::Pass);
        let own = passed.chain(set).map(|value| Sourced { value, source: self.source.clone() });
        self.env.iter().cloned().chain(own).collect()
    }
}
