//! The variables that keep git working in a sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use airlock_sandbox::launch::BIN_FOLDER;

use super::resolved_policy::ResolvedPolicy;
use crate::git::{GitConfig, user_config_files};
use crate::language::{BuiltInBase, value_or_default};
use crate::spec::SIGNING_PROGRAM;

/// The variable that `git -c` sets. `GIT_CONFIG_KEY_0` is not used, because agents remove variables with `KEY` in
/// their names.
const CONFIG_PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

pub fn add_git_variables(resolved: &ResolvedPolicy<'_>, env: &mut BTreeMap<OsString, OsString>) {
    // The workspace is a mount point, and by default git stops searching for a repository at a mount point.
    if resolved.repository.as_ref().is_some_and(|repository| repository.root != resolved.context.workspace) {
        env.entry("GIT_DISCOVERY_ACROSS_FILESYSTEM".into()).or_insert_with(|| "1".into());
    }
    // Git cannot commit without a name and an email address.
    add_parameters(env, hidden_settings(resolved, &["user.name", "user.email"]));
}

/// Makes git sign through the daemon.
pub fn add_signing_variables(resolved: &ResolvedPolicy<'_>, env: &mut BTreeMap<OsString, OsString>) {
    if !resolved.has_signing_program() {
        return;
    }
    let mut keys = vec!["gpg.format", "user.signingkey"];
    if value_or_default(&resolved.policy.signing) {
        keys.extend(["commit.gpgsign", "tag.gpgsign"]);
    }
    let mut parameters = hidden_settings(resolved, &keys);
    let program = format!("{BIN_FOLDER}/{SIGNING_PROGRAM}");
    parameters.extend(["gpg.program", "gpg.ssh.program"].map(|key| parameter(key, &program)));
    add_parameters(env, parameters);
}

fn add_parameters(env: &mut BTreeMap<OsString, OsString>, mut parameters: Vec<OsString>) {
    // An existing value comes last, so that it takes precedence.
    parameters.extend(env.remove(OsStr::new(CONFIG_PARAMETERS)));
    if !parameters.is_empty() {
        env.insert(CONFIG_PARAMETERS.into(), parameters.join(" ".as_ref()));
    }
}

/// The user's values for `keys`, if `strict` hides the user's configuration and the repository does not set them.
fn hidden_settings(resolved: &ResolvedPolicy<'_>, keys: &[&str]) -> Vec<OsString> {
    if resolved.base() != BuiltInBase::Strict {
        return Vec::new();
    }
    let user_configs: Vec<GitConfig> =
        user_config_files(resolved.context).iter().map(|path| GitConfig::read(path)).collect();
    let user_value = |key| user_configs.iter().flat_map(|config| config.values(key)).next_back();
    let repository_config = resolved.git_dir().map(|git_dir| GitConfig::read(&git_dir.join("config")));
    let repository_sets =
        |key| repository_config.as_ref().is_some_and(|config| config.values(key).next().is_some());

    let mut parameters = Vec::new();
    for &key in keys {
        if !repository_sets(key)
            && let Some(value) = user_value(key)
        {
            parameters.push(parameter(key, value));
        }
    }
    parameters
}

/// Formats one entry of `GIT_CONFIG_PARAMETERS`, with shell quoting.
fn parameter(key: &str, value: &str) -> OsString {
    format!("'{key}={}'", value.replace('\'', r"'\''")).into()
}
