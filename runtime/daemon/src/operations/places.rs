//! Where a caller may start a session. A workspace is writable, so choosing one must not be a way to grant oneself a folder.

use airlock_base::AbsPath;
use airlock_base::paths::real_path;
use airlock_policy::language::Policy;
use airlock_policy::setting::Setting;
use airlock_sandbox::Access;

use crate::access::wing::{Folder, Wing};

/// Beneath the home folder, these hold what elsewhere is in hidden folders.
const SETTINGS: [&str; 2] = ["Library", "snap"];

/// As they are written.
pub fn listed<'a>(wing: &'a Wing, member: Option<&str>) -> Vec<&'a str> {
    let open =
        wing.paths.iter().flatten().filter(|folder| member.is_none_or(|member| folder.is_open_to(member)));
    open.map(Folder::path).chain((wing.paths.is_none() && member.is_none()).then_some("~")).collect()
}

/// `folder` is without symlinks, `own` is the caller's directory, and `users` is the user's own policy.
pub fn check(
    folder: &AbsPath,
    own: Option<&AbsPath>,
    listed: &[&str],
    users: &Policy,
    setting: &Setting,
) -> Result<(), String> {
    let real = |path: &AbsPath| real_path(path).map_err(|error| error.to_string());
    let roots = listed.iter().map(|written| real(&setting.path(written.as_ref(), &setting.home)?));
    let roots: Vec<AbsPath> = roots.collect::<Result<_, _>>()?;
    let root = roots.iter().filter(|root| folder.is_within(root)).max_by_key(|root| root.iter().count()).ok_or_else(|| {
        format!("{folder} is outside the folders where this caller may start sessions: {listed:?}; only the user can add to `paths` in wing.yaml")
    })?;
    // The user chose these two, with whatever they hold: an active virtual environment, say.
    let is_chosen = folder == root || Some(folder) == own;
    let programs = setting.search_path().into_iter().filter_map(|path| real(&path).ok());
    if let Some(held) = programs.filter(|_| !is_chosen).find(|path| path.is_within(folder)) {
        return Err(format!(
            "{folder} holds {held}, which is on PATH; only the user can open it, by naming it under `paths` in wing.yaml"
        ));
    }
    let restricted = users
        .fs
        .iter()
        .filter(|rule| matches!(rule.access, Access::Deny | Access::DenyWrite | Access::ReadOnly));
    let closed = restricted
        .map(|rule| rule.path.clone())
        .chain(SETTINGS.map(|name| setting.home.join(name)))
        .chain(setting.search_path());
    // One that cannot be looked up cannot lead to a folder that could.
    let closed: Vec<AbsPath> = closed.filter_map(|path| real(&path).ok()).collect();
    let is_hidden =
        |step: &AbsPath| step.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    match folder
        .self_and_ancestors()
        .take_while(|step| step != root)
        .find(|step| is_hidden(step) || closed.contains(step))
    {
        Some(step) => Err(format!(
            "{step} is a hidden folder, holds programs or settings, or is closed by the user's policy; only the user can open it, by naming it under `paths` in wing.yaml"
        )),
        None => Ok(()),
    }
}
