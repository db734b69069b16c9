//! The variables that keep git working inside, where its configuration cannot be written.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::{Blueprint, builtin};
use crate::git_config::GitConfig;
use crate::language::Foundation;

/// What `git -c` sets. `GIT_CONFIG_KEY_0` and its like would not do: agents drop variables with KEY in their names.
const PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

pub fn add(blueprint: &Blueprint<'_>, env: &mut BTreeMap<OsString, OsString>) {
    let Blueprint { setting, repository, .. } = blueprint;
    // The workspace is a mount of its own, and git stops looking for a repository at a mount.
    if repository.as_ref().is_some_and(|repository| repository.top != setting.workspace) {
        env.entry("GIT_DISCOVERY_ACROSS_FILESYSTEM".into()).or_insert_with(|| "1".into());
    }
    if blueprint.base() == Foundation::None {
        return;
    }
    let users: Vec<GitConfig> =
        builtin::git_configs(setting).iter().map(|path| GitConfig::read(path)).collect();
    let of_user = |key| users.iter().flat_map(|config| config.values(key)).next_back();
    let local = repository
        .as_ref()
        .and_then(|repository| repository.common.as_ref())
        .map(|common| GitConfig::read(&common.join("config")));
    let is_local = |key| local.iter().any(|config| config.values(key).next().is_some());
    let mut settings = Vec::new();
    if local.is_some() {
        // Git would fail where it cannot record a branch's upstream; without one, it pushes by name.
        settings.push(("branch.autoSetupMerge", "false"));
        if !is_local("push.default") && of_user("push.default").is_none_or(|mode| mode == "simple") {
            settings.push(("push.default", "current"));
        }
    }
    // The user's own configuration is hidden, and git makes no commit without these.
    if blueprint.base() == Foundation::Strict {
        settings.extend(
            ["user.name", "user.email"]
                .into_iter()
                .filter(|key| !is_local(key))
                .filter_map(|key| Some((key, of_user(key)?))),
        );
    }
    let mut words: Vec<OsString> = settings
        .iter()
        .map(|(key, value)| format!("'{key}={}'", value.replace('\'', r"'\''")).into())
        .collect();
    words.extend(env.remove(&OsString::from(PARAMETERS)));
    if !words.is_empty() {
        env.insert(PARAMETERS.into(), words.join(" ".as_ref()));
    }
}
