//! The variables that the built-in bases pass into a sandbox, and the filter that applies such rules.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use airlock_sandbox::{Layer, Source};

use crate::language::{BuiltInBase, EnvRule, Sourced};

/// Passed under every base, because programs do not work without them.
const ALWAYS_PASSED: [&str; 3] = ["HOME", "PATH", "TERM"];

/// Passed unless the base is `none`: the user's identity, locale and colours, and the locations of toolchains.
#[rustfmt::skip]
const PASSED_BY_DEFAULT: &[&str] = &[
    "USER", "LOGNAME", "SHELL",
    "LANG", "LANGUAGE", "LC_*", "TZ",
    "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS",
    "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINFO", "TERMINFO_DIRS",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "GOPATH", "GOMODCACHE", "JAVA_HOME",
    "MAVEN_HOME", "M2_HOME", "GRADLE_USER_HOME", "SDKMAN_DIR", "ANDROID_HOME", "DOTNET_ROOT", "NVM_DIR",
    "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "DENO_INSTALL", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX",
    "RBENV_ROOT", "GEM_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "PKG_CONFIG_PATH",
];

/// Set unless the base is `none`. Chromium needs a writable profile in order to start, and the user's is hidden.
const SET_BY_DEFAULT: [(&str, &str); 1] = [("CHROME_CONFIG_HOME", "/tmp/.chrome")];

/// Tools do not get these variables, because they point to code or configuration that the agent could have written.
const NOT_FOR_TOOLS: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "GEM_HOME", "PKG_CONFIG_PATH"];

pub fn base_rules(base: BuiltInBase) -> Vec<Sourced<EnvRule>> {
    let mut rules = Vec::from(ALWAYS_PASSED.map(|name| EnvRule::Pass(name.to_owned())));
    if base != BuiltInBase::None {
        rules.extend(PASSED_BY_DEFAULT.iter().map(|name| EnvRule::Pass((*name).to_owned())));
        rules.extend(SET_BY_DEFAULT.map(|(name, value)| EnvRule::Set(name.to_owned(), value.into())));
    }
    rules.into_iter().map(|value| Sourced { value, source: Source::built_in(Layer::BuiltIn) }).collect()
}

/// Builds an environment from the variables of `launcher_env` that `rules` pass, and the values that `rules` set.
/// The variables in `withheld` are never passed, and neither is another variable that contains one of their values.
pub fn apply_rules(
    launcher_env: &BTreeMap<OsString, OsString>,
    rules: &[Sourced<EnvRule>],
    withheld: &[&str],
) -> BTreeMap<OsString, OsString> {
    let secrets: Vec<&OsString> =
        withheld.iter().filter_map(|name| launcher_env.get(OsStr::new(name))).collect();
    let mut env = BTreeMap::new();
    for (name, value) in launcher_env {
        if rules.iter().any(|rule| rule.value.passes(name))
            && !withheld.iter().any(|withheld| name == withheld)
            && !secrets.iter().any(|secret| contains(value, secret))
        {
            env.insert(name.clone(), value.clone());
        }
    }
    for rule in rules {
        if let EnvRule::Set(name, value) = &rule.value {
            env.insert(name.into(), value.clone());
        }
    }
    env
}

fn contains(value: &OsStr, secret: &OsStr) -> bool {
    !secret.is_empty() && value.as_bytes().windows(secret.len()).any(|window| window == secret.as_bytes())
}

/// The environment of every tool, before its own `env` is added.
pub fn for_tools(
    launcher_env: &BTreeMap<OsString, OsString>,
    withheld: &[&str],
) -> BTreeMap<OsString, OsString> {
    let mut env = apply_rules(launcher_env, &base_rules(BuiltInBase::Default), withheld);
    env.retain(|name, _| !NOT_FOR_TOOLS.iter().any(|excluded| name == excluded));
    env
}
