//! Finds the files in a workspace that the host runs or obeys without being asked to, and tells which of
//! them a session created or changed.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::platform::this_process;
use airlock_sandbox::{Access, Listing, PathRule, Search, open_regular, read_at_most};
use serde::{Deserialize, Serialize};

use crate::blueprint::builtin::places;
use crate::git_config::GitConfig;
use crate::language::FILE_NAMES;
use crate::setting::Setting;

/// A name in any folder, and the entries beneath it that count; with none, all of it counts.
#[rustfmt::skip]
const WATCHED: &[(&str, &[&str])] = &[
    ("airlock.yaml", &[]), ("egg.yaml", &[]),
    // Shells.
    (".envrc", &[]), ("mise.toml", &[]), (".mise.toml", &[]), ("mise.local.toml", &[]),
    // Git's hook managers.
    (".husky", &[]), (".githooks", &[]), (".pre-commit-config.yaml", &[]), ("lefthook.yml", &[]), ("lefthook-local.yml", &[]),
    // Editors.
    (".vscode", &["tasks.json", "settings.json", "launch.json", "mcp.json"]), (".zed", &["tasks.json", "settings.json"]),
    (".idea", &["runConfigurations", "startup.xml", "watcherTasks.xml"]), (".devcontainer", &[]), (".devcontainer.json", &[]),
    (".nvim.lua", &[]), (".exrc", &[]), (".dir-locals.el", &[]),
    // Agents.
    (".mcp.json", &[]), (".claude", &["settings.json", "settings.local.json", "hooks", "commands", "skills", "agents"]),
    (".codex", &["config.toml", "hooks.json", "rules", "skills"]), (".agents", &["skills", "plugins"]),
    (".gemini", &["settings.json", ".env", "commands", "extensions", "hooks", "skills", "policies"]),
    (".cursor", &["mcp.json", "hooks.json", "cli.json", "environment.json"]), ("opencode.json", &[]), ("opencode.jsonc", &[]),
    (".opencode", &["opencode.json", "opencode.jsonc", "plugin", "plugins", "tool", "tools"]),
];
/// Agents' state folders, and the folders in them that are searched for links into the workspace.
const AGENTS: [&str; 5] = [".claude", ".codex", ".gemini", ".cursor", ".config/opencode"];
const IN_AGENT: [&str; 7] = ["", "hooks", "skills", "commands", "agents", "rules", "extensions"];
const IN_GIT_DIR: [&str; 5] =
    ["hooks", "config", "config.worktree", "commondir", "rebase-merge/git-rebase-todo"];
const BULK_OF_GIT_DIR: [&str; 4] = ["objects", "refs", "logs", "lfs"];
/// What `git init` and `git clone` write; none of it names a program.
#[rustfmt::skip]
const PLAIN_GIT_KEYS: [&str; 14] = [
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase", "core.symlinks",
    "core.precomposeunicode", "extensions.objectformat", "remote.url", "remote.fetch", "branch.remote", "branch.merge",
    "user.name", "user.email",
];

/// Down to here every file is compared with how it was; below, by the time of its last change.
const COMPARED_DEPTH: usize = 3;
/// After this many folders, only those that have changed themselves are entered.
const SEARCHED_FOLDERS: usize = 2000;
/// The most entries looked at beneath one watched name.
const MOST_BENEATH: usize = 500;

type Time = (i64, i64);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: Time,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Survey {
    workspace: AbsPath,
    git_dir: Option<AbsPath>,
    /// Files in the workspace that agents read through links in their state folders.
    linked: Vec<AbsPath>,
    started: Time,
    /// Without it, only the times of the files tell what has changed.
    #[serde(skip)]
    before: OnceLock<BTreeMap<AbsPath, (usize, Stamp)>>,
}

impl Survey {
    /// `git_dir` may lie outside the workspace.
    pub fn new(setting: &Setting, git_dir: Option<&AbsPath>) -> Self {
        Self {
            workspace: setting.workspace.clone(),
            git_dir: git_dir.cloned(),
            linked: linked_from_agents(setting),
            started: this_process::file_time(),
            before: OnceLock::new(),
        }
    }

    /// Notes how things are before the session. Returns the rules that protect the policies which sessions started in
    /// other folders of the workspace would use.
    pub fn begin(&self, as_of: Instant) -> Vec<PathRule> {
        let before = self.before.get_or_init(|| self.search(as_of, |_, depth, _| depth <= COMPARED_DEPTH));
        let is_nested = |path: &&AbsPath| {
            FILE_NAMES.iter().any(|name| path.ends_with(name) && **path != self.workspace.join(name))
        };
        before
            .keys()
            .filter(is_nested)
            .map(|path| PathRule::built_in(Access::DenyWrite, path.clone()))
            .collect()
    }

    /// Follows the workspace to `new`. Returns what gives any other path in it its new name.
    pub fn follow(&mut self, new: &AbsPath) -> impl Fn(&AbsPath) -> AbsPath + use<> {
        let (old, new) = (std::mem::replace(&mut self.workspace, new.clone()), new.clone());
        let has_moved = old != new;
        let moved = move |path: &AbsPath| {
            if path.is_within(&old) { new.join(path.relative_to(&old)) } else { path.clone() }
        };
        self.git_dir.iter_mut().chain(&mut self.linked).for_each(|path| *path = moved(path));
        if let Some(before) = self.before.get_mut().filter(|_| has_moved) {
            *before = std::mem::take(before).into_iter().map(|(path, stamp)| (moved(&path), stamp)).collect();
        }
        moved
    }

    pub fn has_begun(&self) -> bool {
        self.before.get().is_some()
    }

    pub fn changed(&self) -> Vec<AbsPath> {
        let is_recent = |folder: &AbsPath| {
            folder.symlink_metadata().is_ok_and(|found| Stamp::of(&found).changed >= self.started)
        };
        let after = self.search(Instant::now(), |folder, depth, searched| {
            depth <= COMPARED_DEPTH || searched < SEARCHED_FOLDERS || is_recent(folder)
        });
        let changed = after.into_iter().filter(|(path, (depth, now))| {
            match self.before.get().map(|before| before.get(path)) {
                Some(Some((_, before))) => before != now,
                Some(None) if *depth <= COMPARED_DEPTH => true,
                _ => now.changed >= self.started,
            }
        });
        changed.map(|(path, _)| path).filter(|path| !self.is_plain(path)).collect()
    }

    /// `enters` gets a folder, its depth, and how many have been searched.
    fn search(
        &self,
        as_of: Instant,
        enters: impl Fn(&AbsPath, usize, usize) -> bool,
    ) -> BTreeMap<AbsPath, (usize, Stamp)> {
        let outside = self.git_dir.iter().filter(|git_dir| !git_dir.is_within(&self.workspace));
        let mut level: Vec<AbsPath> = [&self.workspace].into_iter().chain(outside).cloned().collect();
        let linked = self.linked.iter().cloned().flat_map(files_at).map(|(path, stamp)| (path, (0, stamp)));
        let (mut found, search) = (BTreeMap::from_iter(linked), Search::new(Some(&self.workspace), as_of));
        let (mut depth, mut searched) = (0, 0);
        while !level.is_empty() {
            level.retain(|folder| enters(folder, depth, searched).then(|| searched += 1).is_some());
            let mut next = Vec::new();
            for (listing, folder) in search.list(&level).into_iter().zip(&level) {
                // What cannot be listed is closed to the user's other programs too.
                let watched =
                    listing.map(|listing| watched_in(folder, &listing, &mut next)).unwrap_or_default();
                found.extend(
                    watched.into_iter().flat_map(files_at).map(|(path, stamp)| (path, (depth, stamp))),
                );
            }
            (level, depth) = (next, depth + 1);
        }
        found
    }

    /// Whether git made this in the ordinary course of things, and it runs nothing.
    fn is_plain(&self, path: &AbsPath) -> bool {
        let text = || open_regular(path).and_then(|file| read_at_most(file, 1 << 20).ok());
        let is_owned_by_user = |text: &[u8]| {
            let named = path
                .parent()
                .and_then(|folder| resolve(&folder.join(OsStr::from_bytes(text.trim_ascii()))).ok());
            named.zip(self.git_dir.as_ref()).is_some_and(|(named, git_dir)| {
                named.target == *git_dir || named.target.parent() == Some(git_dir.join("worktrees"))
            })
        };
        match path.file_name().and_then(OsStr::to_str) {
            Some("config") => {
                let config = GitConfig::read(path);
                config.is_understood
                    && config
                        .entries
                        .iter()
                        .all(|(key, value)| PLAIN_GIT_KEYS.contains(&key.as_str()) && !value.contains("::"))
            }
            Some("commondir") => text().is_some_and(|text| text == b"../..\n" && is_owned_by_user(&text)),
            Some(".git") => {
                text().is_some_and(|text| text.strip_prefix(b"gitdir:").is_some_and(is_owned_by_user))
            }
            Some("git-rebase-todo") => text().is_some_and(|text| {
                text.split(|byte| *byte == b'\n')
                    .all(|line| !matches!(line.trim_ascii_start(), [b'x', ..] | [b'e', b'x', ..]))
            }),
            _ => false,
        }
    }
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), size: found.size(), changed: (found.ctime(), found.ctime_nsec()) }
    }
}

/// What in `folder` the host may run. The folders to search next go to `next`.
fn watched_in(folder: &AbsPath, listing: &Listing, next: &mut Vec<AbsPath>) -> Vec<AbsPath> {
    let has = |wanted: &str| listing.notable.iter().any(|(name, _)| name == wanted);
    let is_git_dir = has("HEAD") && (has("objects") || has("commondir"));
    let is_bulk = |inner: &AbsPath| {
        inner.is_named("node_modules")
            || (is_git_dir && BULK_OF_GIT_DIR.iter().any(|bulk| inner.is_named(bulk)))
    };
    next.extend(listing.folders.iter().filter(|inner| !is_bulk(inner)).cloned());
    let mut watched: Vec<AbsPath> =
        IN_GIT_DIR.iter().filter(|_| is_git_dir).map(|name| folder.join(name)).collect();
    for (name, is_folder) in &listing.notable {
        match WATCHED.iter().find(|(known, _)| name == known) {
            Some((_, [])) => watched.push(folder.join(name)),
            Some((_, inner)) => watched.extend(inner.iter().map(|inner| folder.join(name).join(inner))),
            None if name == ".git" && !is_folder => watched.push(folder.join(name)),
            None => {}
        }
    }
    watched
}

/// As when the workspace is a dotfiles repository. One that is itself a skill or a plugin is left out.
fn linked_from_agents(setting: &Setting) -> Vec<AbsPath> {
    let tops = AGENTS.iter().flat_map(|usual| places(setting, usual)).filter(|top| top.is_dir());
    let folders = tops.flat_map(|top| IN_AGENT.map(|name| top.join(name)));
    let entries = folders.flat_map(|folder| {
        list(&folder).into_iter().filter(|(_, is_folder)| !is_folder).map(move |(name, _)| folder.join(name))
    });
    let targets =
        entries.filter(|path| path.is_symlink()).filter_map(|link| Some(resolve(&link).ok()?.target));
    targets.filter(|target| target.is_beneath(&setting.workspace)).collect()
}

/// Each name, and whether it is a folder.
fn list(folder: &AbsPath) -> Vec<(OsString, bool)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir()))).collect()
}

/// The file at `top`, or those beneath it. A symlink counts with what it leads to.
fn files_at(top: AbsPath) -> Vec<(AbsPath, Stamp)> {
    let (mut pending, mut files) = (VecDeque::from([top]), Vec::new());
    for _ in 0..MOST_BENEATH {
        let Some(path) = pending.pop_front() else { break };
        let Ok(own) = path.symlink_metadata() else { continue };
        let led_to = if own.is_symlink() { path.metadata().ok() } else { None };
        if own.is_dir() || led_to.as_ref().is_some_and(Metadata::is_dir) {
            // Git runs none of the samples that it puts among the hooks.
            let is_sample = |name: &OsStr| path.is_named("hooks") && name.as_bytes().ends_with(b".sample");
            let entries = list(&path).into_iter().filter(|(name, is_folder)| *is_folder || !is_sample(name));
            pending.extend(entries.map(|(name, _)| path.join(name)));
        }
        if !own.is_dir() {
            let changed = Stamp::of(&own).changed;
            let stamp =
                led_to.filter(Metadata::is_file).map_or_else(|| Stamp::of(&own), |file| Stamp::of(&file));
            files.push((path, Stamp { changed: stamp.changed.max(changed), ..stamp }));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_has_every_watched_name() {
        WATCHED.iter().for_each(|(name, _)| assert!(Listing::is_notable(name.as_ref()), "{name}"));
    }
}
