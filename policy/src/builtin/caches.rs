//! The package caches that the agent may write, so that builds work and stay fast.

use std::fs;
use std::io::ErrorKind;

use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::{Access, PathRule};

use super::home_paths::home_locations;
use crate::context::LaunchContext;

/// Each cache, relative to the home folder, and a program that uses it. The home folder is read-only in a sandbox,
/// so the launch creates a missing cache if that program is installed.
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

/// Folders inside a cache whose contents are run on the host by git hooks, the user's shell or an agent.
const EXECUTED_BY_HOST: [&str; 4] =
    [".cache/pre-commit", ".cache/prek", ".cache/antidote", ".cache/opencode"];

/// The hook managers' caches among those, each with the variable that moves it.
const HOOK_CACHES: [(&str, &str); 2] = [("pre-commit", "PRE_COMMIT_HOME"), ("prek", "PREK_HOME")];

pub fn folders(context: &LaunchContext) -> impl Iterator<Item = AbsPath> {
    CACHES.iter().filter_map(|(relative, _)| home_locations(context, relative).pop())
}

/// The caches that a launch creates.
pub fn missing(context: &LaunchContext) -> Vec<AbsPath> {
    let mut missing = Vec::new();
    for (relative, program) in CACHES {
        if let Some(cache) = home_locations(context, relative).pop()
            && cache.symlink_metadata().is_err()
            && program.is_some_and(|program| context.has_program(program))
            && context.home.is_dir()
        {
            missing.push(cache);
        }
    }
    missing
}

pub fn create(cache: &AbsPath) -> Result<(), IoError> {
    use ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let result = fs::create_dir_all(cache);
    match result.as_ref().map_err(|error| error.kind()) {
        // The user could not have this cache outside a sandbox either.
        Err(PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists) => Ok(()),
        _ => result.context(format_args!("create the cache {cache}")),
    }
}

/// Makes the host's caches writable.
pub fn shared_rules(context: &LaunchContext) -> Vec<PathRule> {
    folders(context).map(|cache| PathRule::built_in(Access::ReadWrite, cache)).collect()
}

/// Gives the sandbox empty caches of its own.
pub fn private_rules(context: &LaunchContext) -> Vec<PathRule> {
    folders(context).map(|cache| PathRule::built_in(Access::Private, cache)).collect()
}

/// A session cannot create a hook manager's cache, because the host would run its contents. If the host has no such
/// cache, these variables give the session a folder that the host does not use.
pub fn hook_cache_variables(context: &LaunchContext) -> Vec<(&'static str, AbsPath)> {
    let Some(cache) = home_locations(context, ".cache").pop() else { return Vec::new() };
    let absent = HOOK_CACHES.into_iter().filter(|(name, _)| !cache.join(name).exists());
    absent.map(|(name, variable)| (variable, cache.join(format!("{name}-in-airlock")))).collect()
}

/// Write-protects the parts of the caches that the host executes, whichever rule makes the caches writable.
pub fn protection_rules(context: &LaunchContext) -> Vec<PathRule> {
    let caches: Vec<AbsPath> = folders(context).collect();
    let mut paths = context.search_path();
    paths.retain(|folder| caches.iter().any(|cache| folder.is_within(cache)));
    paths.extend(EXECUTED_BY_HOST.iter().flat_map(|relative| home_locations(context, relative)));
    paths.into_iter().map(|path| PathRule::built_in(Access::DenyWrite, path)).collect()
}
