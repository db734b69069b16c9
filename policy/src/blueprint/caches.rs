//! The package caches that the agent may write, so that builds work and stay fast.

use std::fs;
use std::io::ErrorKind;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::{Access, PathRule};

use super::builtin::places;
use crate::Error;
use crate::setting::Setting;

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

/// Inside a cache, but run by the host's git hooks, the user's shell or an agent.
const RUN_BY_THE_HOST: [&str; 4] = [".cache/pre-commit", ".cache/prek", ".cache/antidote", ".cache/opencode"];

fn with_programs(setting: &Setting) -> impl Iterator<Item = (AbsPath, Option<&'static str>)> {
    CACHES.iter().filter_map(|(usual, program)| Some((places(setting, usual).pop()?, *program)))
}

pub fn folders(setting: &Setting) -> impl Iterator<Item = AbsPath> {
    with_programs(setting).map(|(cache, _)| cache)
}

/// The caches that a launch creates.
pub fn missing(setting: &Setting) -> Vec<AbsPath> {
    let is_installed = |program| setting.has_program(program);
    let missing = with_programs(setting)
        .filter(|(cache, program)| cache.symlink_metadata().is_err() && program.is_some_and(is_installed));
    missing.map(|(cache, _)| cache).filter(|_| setting.home.is_dir()).collect()
}

pub fn create(cache: &AbsPath) -> Result<(), Error> {
    use ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    match fs::create_dir_all(cache) {
        // The user could not have this cache outside a sandbox either.
        Err(error)
            if matches!(
                error.kind(),
                PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists
            ) =>
        {
            Ok(())
        }
        created => Ok(created.context(format_args!("create the cache {cache}"))?),
    }
}

/// The host's caches, writable.
pub fn shared(setting: &Setting) -> Vec<PathRule> {
    folders(setting).map(|cache| PathRule::built_in(Access::ReadWrite, cache)).collect()
}

/// What the host runs from them, whichever rule makes them writable.
pub fn protections(setting: &Setting) -> Vec<PathRule> {
    let caches: Vec<AbsPath> = folders(setting).collect();
    let on_path =
        setting.search_path().into_iter().filter(|folder| caches.iter().any(|cache| folder.is_within(cache)));
    let run_later = RUN_BY_THE_HOST.iter().flat_map(|usual| places(setting, usual));
    on_path.chain(run_later).map(|path| PathRule::built_in(Access::DenyWrite, path)).collect()
}

/// Empty caches of the sandbox's own.
pub fn private(setting: &Setting) -> Vec<PathRule> {
    folders(setting).map(|cache| PathRule::built_in(Access::Private, cache)).collect()
}
