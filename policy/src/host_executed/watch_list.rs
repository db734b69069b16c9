//! Which files count as host-executed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Listing, open_regular, read_at_most};

use crate::builtin::home_locations;
use crate::context::LaunchContext;
use crate::git::GitConfig;

/// A name in any folder, and the entries beneath it that are watched. An empty list means the whole file or folder.
#[rustfmt::skip]
const WATCHED: &[(&str, &[&str])] = &[
    ("airlock.yaml", &[]), ("egg.yaml", &[]),
    // Shells.
    (".envrc", &[]), ("mise.toml", &[]), (".mise.toml", &[]), ("mise.local.toml", &[]),
    // Git's hook managers.
    (".husky", &[]), (".githooks", &[]), (".pre-commit-config.yaml", &[]),
    ("lefthook.yml", &[]), ("lefthook-local.yml", &[]),
    // Editors.
    (".vscode", &["tasks.json", "settings.json", "launch.json", "mcp.json"]),
    (".zed", &["tasks.json", "settings.json"]),
    (".idea", &["runConfigurations", "startup.xml", "watcherTasks.xml"]),
    (".devcontainer", &[]), (".devcontainer.json", &[]),
    (".nvim.lua", &[]), (".exrc", &[]), (".dir-locals.el", &[]),
    // Agents.
    (".mcp.json", &[]),
    (".claude", &["settings.json", "settings.local.json", "hooks", "commands", "skills", "agents"]),
    (".codex", &["config.toml", "hooks.json", "rules", "skills"]),
    (".agents", &["skills", "plugins"]),
    (".gemini", &["settings.json", ".env", "commands", "extensions", "hooks", "skills", "policies"]),
    (".cursor", &["mcp.json", "hooks.json", "cli.json", "environment.json"]),
    ("opencode.json", &[]), ("opencode.jsonc", &[]),
    (".opencode", &["opencode.json", "opencode.jsonc", "plugin", "plugins", "tool", "tools"]),
];
const WATCHED_IN_GIT_DIR: [&str; 5] =
    ["hooks", "config", "config.worktree", "commondir", "rebase-merge/git-rebase-todo"];

/// The agents' state folders, relative to the home folder.
const AGENT_FOLDERS: [&str; 5] = [".claude", ".codex", ".gemini", ".cursor", ".config/opencode"];
/// The parts of an agent's state folder that are searched for symlinks into the workspace.
const AGENT_SUBFOLDERS: [&str; 7] = ["", "hooks", "skills", "commands", "agents", "rules", "extensions"];

/// The keys that `git init` and `git clone` write. None of them names a program.
#[rustfmt::skip]
const HARMLESS_GIT_KEYS: [&str; 14] = [
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
    "core.symlinks", "core.precomposeunicode", "extensions.objectformat", "remote.url", "remote.fetch",
    "branch.remote", "branch.merge", "user.name", "user.email",
];
const MAX_READ_BYTES: u64 = 1 << 20;

pub fn is_git_dir(listing: &Listing) -> bool {
    let has = |entry: &str| listing.notable.iter().any(|notable| notable.name == entry);
    has("HEAD") && (has("objects") || has("commondir"))
}

/// The watched paths in `folder`, which need not all exist.
pub fn watched_paths(folder: &AbsPath, listing: &Listing) -> Vec<AbsPath> {
    let mut paths = Vec::new();
    if is_git_dir(listing) {
        paths.extend(WATCHED_IN_GIT_DIR.map(|name| folder.join(name)));
    }
    for airlock_sandbox::NotableEntry { name, is_folder } in &listing.notable {
        match WATCHED.iter().find(|(watched, _)| name == watched) {
            Some((_, [])) => paths.push(folder.join(name)),
            Some((_, entries)) => paths.extend(entries.iter().map(|entry| folder.join(name).join(entry))),
            None if name == ".git" && !is_folder => paths.push(folder.join(name)),
            None => {}
        }
    }
    paths
}

/// The paths in the workspace that agents read through symlinks in their state folders, as when the workspace is a
/// dotfiles repository. A link to the workspace itself, which is then a skill or a plugin, is left out.
pub fn linked_from_agents(context: &LaunchContext) -> Vec<AbsPath> {
    let states = AGENT_FOLDERS.iter().flat_map(|relative| home_locations(context, relative));
    let mut targets = Vec::new();
    for folder in
        states.filter(|state| state.is_dir()).flat_map(|state| AGENT_SUBFOLDERS.map(|name| state.join(name)))
    {
        let Ok(entries) = std::fs::read_dir(&folder) else { continue };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(resolved) = resolve(&folder.join(entry.file_name()))
                && resolved.target.is_beneath(&context.workspace)
            {
                targets.push(resolved.target);
            }
        }
    }
    targets
}

/// Whether `path` is a file that git writes in ordinary use, and its content runs no program. `git_dir` is the git
/// directory that the workspace had at launch.
pub fn is_harmless_git_file(path: &AbsPath, git_dir: Option<&AbsPath>) -> bool {
    let content = || read_at_most(open_regular(path)?, MAX_READ_BYTES).ok();
    let is_known =
        |pointer: &[u8]| git_dir.is_some_and(|git_dir| points_to_repository(path, pointer, git_dir));
    match path.file_name().and_then(OsStr::to_str) {
        Some("config") => is_harmless_config(&GitConfig::read(path)),
        Some("commondir") => content().is_some_and(|text| text == b"../..\n" && is_known(&text)),
        Some(".git") => content().is_some_and(|text| text.strip_prefix(b"gitdir:").is_some_and(is_known)),
        Some("git-rebase-todo") => content().is_some_and(|text| !has_exec_line(&text)),
        _ => false,
    }
}

fn is_harmless_config(config: &GitConfig) -> bool {
    // A URL such as `ext::COMMAND` runs a program.
    let is_harmless =
        |(key, value): &(String, String)| HARMLESS_GIT_KEYS.contains(&key.as_str()) && !value.contains("::");
    config.is_fully_parsed && config.entries.iter().all(is_harmless)
}

/// Whether `pointer`, a path written in `file`, leads to `git_dir` or to the folder of one of its worktrees.
fn points_to_repository(file: &AbsPath, pointer: &[u8], git_dir: &AbsPath) -> bool {
    let Some(folder) = file.parent() else { return false };
    let Ok(resolved) = resolve(&folder.join(OsStr::from_bytes(pointer.trim_ascii()))) else { return false };
    resolved.target == *git_dir || resolved.target.parent() == Some(git_dir.join("worktrees"))
}

/// Whether a rebase's to-do list has an `exec` command, or its abbreviation `x`.
fn has_exec_line(todo: &[u8]) -> bool {
    let mut lines = todo.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start);
    lines.any(|line| line.starts_with(b"x") || line.starts_with(b"ex"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_has_every_watched_name() {
        WATCHED.iter().for_each(|(name, _)| assert!(Listing::is_notable(name.as_ref()), "{name}"));
    }
}
