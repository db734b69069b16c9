//! Describes to the daemon which of the user's earlier answers a session starts with.

use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;

use super::stored_file::stored_file;
use crate::profile::{Profile, SettingsFile};
use crate::resolve::agent_key::placeholder;
use crate::resolve::resolved_policy::ResolvedPolicy;
use crate::spec::{KeyAnswersSpec, KeyQuestion, TrustSpec};

/// Returns `None` if `file` does not record trust, or the session does not start in the workspace's repository.
pub fn trust_spec(
    resolved: &ResolvedPolicy<'_>,
    profile: &Profile,
    file: &SettingsFile,
) -> Option<TrustSpec> {
    let (setting, repository) = (file.trust.as_ref()?, resolved.repository.as_ref()?);
    let cwd = &resolved.context.cwd;
    // A repository that is nested in the worktree is a different repository.
    let nearest_root =
        cwd.self_and_ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
    if nearest_root != repository.root {
        return None;
    }
    Some(TrustSpec {
        setting: setting.clone(),
        cwd: cwd.clone(),
        worktree: nearest_root,
        common_dir: repository.common_dir.clone()?,
        answers_file: answers_file(resolved, profile, file),
    })
}

/// Returns `None` if `file` does not record answers about API keys, or the agent holds the real key.
pub fn key_answers_spec(
    resolved: &ResolvedPolicy<'_>,
    profile: &Profile,
    file: &SettingsFile,
) -> Option<KeyAnswersSpec> {
    let lists = file.key_answers.clone()?;
    let is_routed =
        |name: &str| resolved.policy.network.placeholder_variables().any(|variable| variable == name);
    let placeholder = placeholder(&lists.variable);
    let key = match resolved.variable(&lists.variable) {
        // The launcher does not know the value of a route's secret, so no answer of the host's applies to it.
        _ if is_routed(&lists.variable) => placeholder.clone(),
        Some(key) if resolved.agent_keys.iter().any(|key| key.variable == lists.variable) => {
            key.to_string_lossy().into_owned()
        }
        Some(_) => return None,
        None => return Some(KeyAnswersSpec { lists, question: None }),
    };
    let mut other_variables =
        profile.keys.iter().map(|key| &key.name).filter(|name| **name != lists.variable);
    let question = KeyQuestion {
        placeholder_entry: lists.entry_for(&placeholder),
        key_digest: KeyQuestion::digest(&lists.entry_for(&key)),
        has_other_credential: resolved.has_login_file()
            || other_variables.any(|name| resolved.variable(name).is_some() || is_routed(name)),
        answers_file: answers_file(resolved, profile, file),
    };
    Some(KeyAnswersSpec { lists, question: Some(question) })
}

/// The file in the state directory that holds the answers for this agent, settings file and repository. Outside a
/// repository, the workspace takes the repository's place.
fn answers_file(resolved: &ResolvedPolicy<'_>, profile: &Profile, file: &SettingsFile) -> AbsPath {
    let scope = resolved.git_dir().unwrap_or(&resolved.context.workspace);
    let identity = [profile.name.as_bytes(), file.name.as_bytes(), scope.as_os_str().as_bytes(), b"answers"];
    stored_file(&identity, resolved.context)
}
