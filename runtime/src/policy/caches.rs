//! The package caches that the agent may write, so that builds work and stay fast.

use std::fs;
use std::io::ErrorKind;

use airlock_sandbox::{AbsPath, Access, PathRule};

use super::Setting;
use super::builtin::places;
use crate::{Context, Error};

/// Each cache beneath the home folder, and a program that needs it. The home folder is read-only inside,
/// so a missing cache is created beforehand, but only if that program is installed.
const CACHES: [(&str, Option<&str>); 13] = [
    (".cache", Some("sh")),
    ("Library/Caches", None),
    (".cargo/registry", Some("cargo")),
    (".cargo/git", Some("cargo")),
    (".npm", Some("npm")),
    (".yarn/berry/cache", Some("yarn")),
    (".local/share/pnpm/store", Some("pnpm")),
    (".bun/install/cache", Some("bun")),
    ("go/pkg/mod", Some("go")),
    ("go/pkg/sumdb", Some("go")),
    (".m2/repository", Some("mvn")),
    (".gradle/caches", Some("gradle")),
    (".gradle/wrapper", None),
];

/// Inside a cache, but run by the host's git hooks or by the user's shell.
const RUN_BY_THE_HOST: [&str; 3] = [".cache/pre-commit", ".cache/prek", ".cache/antidote"];

fn folders(setting: &Setting) -> impl Iterator<Item = (AbsPath, Option<&'static str>)> {
    CACHES.iter().filter_map(|(usual, program)| Some((places(setting, usual).pop()?, *program)))
}

/// The agent's rules for the caches.
pub fn for_agent(setting: &Setting) -> Result<Vec<PathRule>, Error> {
    let search_path = setting.search_path();
    let is_installed = |program: &str| search_path.iter().any(|folder| folder.join(program).is_file());
    let mut rules = Vec::new();
    for (cache, program) in folders(setting) {
        if cache.symlink_metadata().is_err() && program.is_some_and(is_installed) && setting.home.is_dir() {
            match fs::create_dir_all(&cache) {
                // The user could not have this cache outside a sandbox either.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied
                            | ErrorKind::ReadOnlyFilesystem
                            | ErrorKind::NotADirectory
                            | ErrorKind::AlreadyExists
                    ) => {}
                created => created.context(format_args!("create the cache {cache}"))?,
            }
        }
        let on_path = search_path.iter().filter(|folder| folder.starts_with(&cache));
        rules.extend(on_path.map(|folder| PathRule::built_in(Access::DenyWrite, folder.clone())));
        rules.push(PathRule::built_in(Access::ReadWrite, cache));
    }
    let run_later = RUN_BY_THE_HOST.iter().flat_map(|usual| places(setting, usual));
    rules.extend(run_later.map(|path| PathRule::built_in(Access::DenyWrite, path)));
    Ok(rules)
}

/// A tool holds secrets, so it must load nothing that the agent put in a cache. It gets empty ones.
pub fn for_tools(setting: &Setting) -> Vec<PathRule> {
    folders(setting).map(|(cache, _)| PathRule::built_in(Access::Private, cache)).collect()
}
