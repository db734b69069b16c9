//! Which of the launcher's variables a sandbox gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use airlock_sandbox::{Layer, Source};

use crate::language::{EnvRule, Foundation, Sourced};

/// Passed whatever the base: no program works without them.
const ALWAYS: [&str; 3] = ["HOME", "PATH", "TERM"];

/// Passed by default: who and where the user is, locale, colour, and where toolchains are.
#[rustfmt::skip]
const DEFAULT: &[&str] = &[
    "USER", "LOGNAME", "SHELL",
    "LANG", "LANGUAGE", "LC_*", "TZ",
    "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS",
    "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINFO", "TERMINFO_DIRS",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "GOPATH", "GOMODCACHE", "JAVA_HOME",
    "MAVEN_HOME", "M2_HOME", "GRADLE_USER_HOME", "SDKMAN_DIR", "ANDROID_HOME", "DOTNET_ROOT", "NVM_DIR", "VOLTA_HOME",
    "PNPM_HOME", "BUN_INSTALL", "DENO_INSTALL", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "RBENV_ROOT",
    "GEM_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "PKG_CONFIG_PATH",
];

/// Set by default. Chromium does not start unless it can write a profile, and the user's is hidden.
const SET: [(&str, &str); 1] = [("CHROME_CONFIG_HOME", "/tmp/.chrome")];

/// Through these a program finds code or configuration, which the agent could have written.
const NOT_FOR_TOOLS: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "GEM_HOME", "PKG_CONFIG_PATH"];

pub fn built_in(foundation: Foundation) -> Vec<Sourced<EnvRule>> {
    let names = ALWAYS.iter().chain(if foundation == Foundation::None { &[] } else { DEFAULT });
    let passed = names.map(|name| EnvRule::Pass((*name).to_owned()));
    let set = SET
        .iter()
        .filter(|_| foundation != Foundation::None)
        .map(|(name, value)| EnvRule::Set((*name).to_owned(), value.into()));
    passed.chain(set).map(|value| Sourced { value, source: Source::built_in(Layer::BuiltIn) }).collect()
}

/// The variables of `launcher` that `rules` pass, with the values that they set. Those in `withheld` are
/// left out whatever the rules say.
pub fn select(
    launcher: &BTreeMap<OsString, OsString>,
    rules: &[Sourced<EnvRule>],
    withheld: &[&str],
) -> BTreeMap<OsString, OsString> {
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
        rules.iter().any(|rule| rule.value.passes(name)) && !withheld.iter().any(|secret| name == *secret)
    };
    let passed = launcher
        .iter()
        .filter(|(name, value)| passes(name) && !holds_secret(value))
        .map(|(name, value)| (name.clone(), value.clone()));
    let set = rules.iter().filter_map(|rule| {
        if let EnvRule::Set(name, value) = &rule.value { Some((name.into(), value.clone())) } else { None }
    });
    passed.chain(set).collect()
}

/// What every tool gets before its own `env`.
pub fn for_tools(launcher: &BTreeMap<OsString, OsString>, withheld: &[&str]) -> BTreeMap<OsString, OsString> {
    let mut env = select(launcher, &built_in(Foundation::Default), withheld);
    env.retain(|name, _| !NOT_FOR_TOOLS.iter().any(|unsafe_name| name == unsafe_name));
    env
}
