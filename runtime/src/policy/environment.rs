//! Which of the launcher's variables a sandbox gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::values::parse_name;

/// Passed by default: who and where the user is, locale, colour, and where toolchains are.
#[rustfmt::skip]
const DEFAULT: &[&str] = &[
    "HOME", "PATH", "TERM", "USER", "LOGNAME", "SHELL",
    "LANG", "LANGUAGE", "LC_*", "TZ",
    "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS",
    "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINFO", "TERMINFO_DIRS",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "GOPATH", "GOMODCACHE", "JAVA_HOME",
    "MAVEN_HOME", "M2_HOME", "GRADLE_USER_HOME", "SDKMAN_DIR", "ANDROID_HOME", "DOTNET_ROOT", "NVM_DIR", "VOLTA_HOME",
    "PNPM_HOME", "BUN_INSTALL", "DENO_INSTALL", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "RBENV_ROOT",
    "GEM_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "PKG_CONFIG_PATH",
];

/// Through these a program finds code or configuration, which the agent could have written.
const NOT_FOR_TOOLS: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "GEM_HOME", "PKG_CONFIG_PATH"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnvRule {
    /// A name, or the start of names followed by `*`.
    Pass(String),
    Set(String, OsString),
}

impl EnvRule {
    pub fn pass(text: &str) -> Result<Self, String> {
        if text.contains('=') {
            return Err("`env` lists names only; set a value with --env NAME=VALUE".to_owned());
        }
        if text != "*" {
            parse_name(text.strip_suffix('*').unwrap_or(text))?;
        }
        Ok(Self::Pass(text.to_owned()))
    }

    pub fn pass_or_set(text: &OsStr) -> Result<Self, String> {
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        match parts.next() {
            Some(value) => Ok(Self::Set(parse_name(&name)?, OsStr::from_bytes(value).to_owned())),
            None => Self::pass(&name),
        }
    }
}

fn matches(pattern: &str, name: &OsStr) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.as_bytes().starts_with(start.as_bytes()))
}

/// The variables of `launcher` that the default and `rules` pass, with the values that `rules` set.
/// Those in `withheld` are left out whatever the rules say.
pub fn select(
    launcher: &BTreeMap<OsString, OsString>,
    rules: &[EnvRule],
    withheld: &[&str],
) -> BTreeMap<OsString, OsString> {
    let asked = rules
        .iter()
        .filter_map(|rule| if let EnvRule::Pass(pattern) = rule { Some(pattern.as_str()) } else { None });
    let patterns: Vec<&str> = DEFAULT.iter().copied().chain(asked).collect();
    // Another variable may hold a copy.
    let secrets: Vec<&[u8]> = withheld
        .iter()
        .filter_map(|name| launcher.get(OsStr::new(name)))
        .map(|value| value.as_bytes())
        .collect();
    let holds_secret = |value: &OsStr| {
        secrets.iter().any(|secret| {
            !secret.is_empty() && value.as_bytes().windows(secret.len()).any(|part| part == *secret)
        })
    };
    let passes = |name: &OsStr| {
        patterns.iter().any(|pattern| matches(pattern, name))
            && !withheld.iter().any(|secret| name == *secret)
    };
    let passed = launcher
        .iter()
        .filter(|(name, value)| passes(name) && !holds_secret(value))
        .map(|(name, value)| (name.clone(), value.clone()));
    let set = rules.iter().filter_map(|rule| {
        if let EnvRule::Set(name, value) = rule { Some((name.into(), value.clone())) } else { None }
    });
    passed.chain(set).collect()
}

/// What every tool gets before its own `env`.
pub fn for_tools(launcher: &BTreeMap<OsString, OsString>, withheld: &[&str]) -> BTreeMap<OsString, OsString> {
    let mut env = select(launcher, &[], withheld);
    env.retain(|name, _| !NOT_FOR_TOOLS.iter().any(|unsafe_name| name == unsafe_name));
    env
}
