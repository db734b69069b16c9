//! Where tools keep their settings, state and caches, and what the built-in bases do there.

use airlock_base::paths::real_path;
use airlock_base::resolve::{LookupCache, PathKind, resolve, resolve_with};
use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::ToolFolders;

use super::files::{SMALL_TOOLCHAINS, TOOLCHAINS};
use super::home_paths::{effective_location, home_locations, symlinks_in};
use crate::context::LaunchContext;

/// The folders that many programs share.
const SHARED: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];
/// The tools' folders whose names have no dot, or that a variable or a symlink often moves elsewhere.
const OTHERS: [&str; 10] = [
    "go/pkg",
    "go/pkg/mod",
    "go/bin",
    "Library/Caches",
    ".cargo",
    ".rustup",
    ".gradle",
    ".m2",
    ".npm",
    ".nvm",
];

const SYSTEM_FOLDERS: [&str; 8] = ["/dev", "/etc", "/gnu", "/nix", "/proc", "/run", "/snap", "/usr"];

/// Downloaded packages and build results. They are large and hold none of the user's secrets, and some tools give their
/// files the mode 0600.
#[rustfmt::skip]
const PACKAGE_STORES: &[&str] = &[
    ".cache/pip", ".cache/uv", ".cache/pypoetry", ".cache/pre-commit", ".cache/prek", ".cache/go-build",
    ".cache/golangci-lint", ".cache/ms-playwright", ".cache/puppeteer", ".cache/Cypress", ".cache/yarn", ".cache/pnpm",
    ".cache/node", ".cache/node-gyp", ".cache/deno", ".cache/bazel", ".cache/bazelisk", ".cache/ccache",
    ".cache/sccache", ".cache/zig", ".cache/coursier", ".cache/composer", ".cache/huggingface/hub", ".cache/torch",
    ".cargo/registry", ".cargo/git", ".npm/_cacache", ".npm/_npx", ".yarn/berry", ".local/share/pnpm", ".bun/install",
    "go/pkg", "go/pkg/mod", ".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/native",
    ".gradle/jdks", ".ivy2/cache", ".nuget/packages", ".pub-cache/hosted", ".local/lib", ".local/share/claude",
    ".local/share/virtualenvs", ".local/share/Steam", ".vscode/extensions", ".vscode-server/extensions", ".conda/pkgs",
    "miniconda3", "anaconda3", "miniforge3", "Android/Sdk",
];

/// Folders with settings that tools need, besides those above a package store.
const SETTINGS_FOLDERS: [&str; 8] = [
    ".config/git",
    ".config/pip",
    ".pip",
    ".config/uv",
    ".config/pnpm",
    ".config/fish",
    ".config/go",
    ".config/ruff",
];

/// A sandbox without the private layer gets its own empty copy of each of these, if the cache exists or the program is
/// installed.
#[rustfmt::skip]
const CACHES: [(&str, Option<&str>); 12] = [
    (".cache", Some("sh")), ("Library/Caches", None), (".cargo/registry", Some("cargo")), (".cargo/git", Some("cargo")),
    (".npm", Some("npm")), (".yarn/berry/cache", Some("yarn")), (".local/share/pnpm/store", Some("pnpm")),
    (".bun/install/cache", Some("bun")), ("go/pkg/mod", Some("go")), ("go/pkg/sumdb", Some("go")),
    (".m2/repository", Some("mvn")), (".gradle", Some("gradle")),
];

/// Someone who changes one of these expects the host to get the change.
#[rustfmt::skip]
const REPORTED: &[&str] = &[
    ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
    ".config/fish/config.fish", ".config/fish/conf.d", ".gitconfig", ".config/git", ".npmrc", ".yarnrc.yml",
    ".config/pip", ".pip", ".cargo/config.toml", ".m2/settings.xml", ".gradle/gradle.properties", ".gradle/init.d",
    ".ssh/config", ".ssh/authorized_keys", ".vimrc", ".config/nvim", ".tmux.conf", ".config/autostart",
    ".config/systemd", ".config/environment.d", ".local/bin", ".cargo/bin", "go/bin",
];

/// Every location of each of `relative_paths`, with symlinks resolved.
fn resolve_all(context: &LaunchContext, relative_paths: &[&str]) -> Result<Vec<AbsPath>, IoError> {
    let mut paths = Vec::new();
    let mut cache = LookupCache::new();
    for location in relative_paths.iter().flat_map(|relative| home_locations(context, relative)) {
        let target = resolve_with(&location, &mut cache).context(format_args!("look up {location}"))?.target;
        // A variable that names the home folder must not make every project a tool's folder.
        paths.extend(Some(target).filter(|path| !context.home.is_within(path)));
    }
    paths.dedup();
    Ok(paths)
}

pub fn tool_folders(context: &LaunchContext) -> Result<ToolFolders, IoError> {
    let shared = resolve_all(context, &SHARED)?;
    let mut folders = ToolFolders { home: context.home.clone(), others: Vec::new(), shared: shared.clone() };
    for folder in shared.into_iter().chain(resolve_all(context, &OTHERS)?) {
        if !folders.contains(&folder) {
            folders.others.push(folder);
        }
    }
    folders.others.extend(link_targets(context, &folders));
    Ok(folders)
}

/// The targets of the symlinks among the dot-files and in the shared folders, as a dotfiles manager makes them. Those
/// that belong to the system, as with Nix, hold no secret of the user's and are not written.
fn link_targets(context: &LaunchContext, folders: &ToolFolders) -> Vec<AbsPath> {
    let links = [&context.home].into_iter().chain(&folders.shared).flat_map(symlinks_in);
    let resolved = links.filter(|link| folders.contains(link)).filter_map(|link| resolve(&link).ok());
    let mut targets: Vec<AbsPath> = resolved
        .filter(|resolved| matches!(resolved.kind, PathKind::Dir | PathKind::File))
        .map(|resolved| resolved.target)
        .filter(|target| !folders.contains(target) && !target.is_within(&context.state.path))
        // A link can also be a shortcut to a folder of projects.
        .filter(|target| !context.home.is_within(target) && !context.workspace.is_within(target))
        .filter(|target| SYSTEM_FOLDERS.iter().all(|folder| !target.starts_with(folder)))
        .collect();
    targets.sort();
    targets.dedup();
    targets
}

/// The toolchains and the package caches, with symlinks resolved.
pub fn package_stores(context: &LaunchContext) -> Result<Vec<AbsPath>, IoError> {
    resolve_all(context, &[TOOLCHAINS, SMALL_TOOLCHAINS, PACKAGE_STORES].concat())
}

pub fn settings_folders(context: &LaunchContext) -> Vec<AbsPath> {
    SETTINGS_FOLDERS.iter().flat_map(|relative| home_locations(context, relative)).collect()
}

/// The caches that a sandbox without the private layer gets empty copies of, with symlinks resolved.
pub fn caches(context: &LaunchContext) -> Result<Vec<AbsPath>, IoError> {
    let located = CACHES.iter().map(|(relative, program)| (effective_location(context, relative), program));
    let used = located
        .filter(|(cache, program)| cache.is_dir() || program.is_some_and(|it| context.has_program(it)));
    let resolved: Vec<AbsPath> = used.map(|(cache, _)| real_path(&cache)).collect::<Result<_, _>>()?;
    Ok(resolved.into_iter().filter(|cache| !context.home.is_within(cache)).collect())
}

pub fn reported_paths(context: &LaunchContext) -> Result<Vec<AbsPath>, IoError> {
    resolve_all(context, REPORTED)
}
