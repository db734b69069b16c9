//! Reads a workspace's held settings, and turns what they refer to into `hold:` rules.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_held::GitConfig;
use airlock_sandbox::{
    Access, FolderLister, FsPolicy, HoldReason, Layer, PathRule, Source, held_paths_starting_with,
    open_regular, read_at_most,
};
use serde::{Deserialize, Serialize};

use super::words::{command_words, has_script_extension, split_words};
use crate::builtin::home_locations;
use crate::context::LaunchContext;
use crate::language::FILE_NAMES;

/// How many levels of folders beneath the workspace are searched for settings.
const MAX_DEPTH: usize = 3;
/// The most configuration files that are read for one repository, because they can include each other in a cycle.
const MAX_CONFIG_FILES: usize = 16;
/// The most entries of one held folder that are examined.
const MAX_FOLDER_ENTRIES: usize = 200;
const MAX_READ_BYTES: u64 = 256 << 10;
/// Package managers rewrite these folders, so nothing in them is held as a script.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "site-packages"];
const GIT_CONFIGURATION: &str = "git's configuration";

/// The agents' state folders, relative to the home folder.
const AGENT_FOLDERS: [&str; 5] = [".claude", ".codex", ".gemini", ".cursor", ".config/opencode"];
/// The parts of an agent's state folder that are searched for symlinks into the workspace.
const AGENT_SUBFOLDERS: [&str; 7] = ["", "hooks", "skills", "commands", "agents", "rules", "extensions"];

/// What to search. The daemon runs the search, because it caches the listings of folders.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldScan {
    pub(crate) workspace: AbsPath,
    pub(crate) user_git_configs: Vec<AbsPath>,
    /// The top of the working tree around the workspace, or else the workspace.
    pub(crate) work_tree: AbsPath,
    /// The git directories whose settings apply to that working tree.
    pub(crate) git_dirs: Vec<AbsPath>,
    /// The git directory and the working tree of each submodule.
    pub(crate) submodules: Vec<(AbsPath, AbsPath)>,
}

/// The results so far.
struct Findings<'a> {
    workspace: &'a AbsPath,
    home: &'a AbsPath,
    /// Each path to hold, with the settings that refer to it.
    held: BTreeMap<AbsPath, String>,
}

impl HeldScan {
    /// Adds the results to `fs`. For `fresh_since`, see [`FolderLister::new`].
    pub fn run(&self, fs: &mut FsPolicy, fresh_since: Instant) {
        let home = fs.home.clone();
        let mut found = Findings { workspace: &self.workspace, home: &home, held: BTreeMap::new() };
        let mut scripts = found.add_git_configs(self.user_git_configs.clone(), &self.work_tree);
        for git_dir in &self.git_dirs {
            scripts.extend(found.add_git_dir(git_dir, &self.work_tree));
        }
        fs.held.work_tree_scripts.extend(scripts);
        for (git_dir, work_tree) in &self.submodules {
            found.add_git_dir(git_dir, work_tree);
        }

        let lister = FolderLister::new(Some(&self.workspace), fresh_since);
        let mut level = vec![self.workspace.clone()];
        for _ in 0..=MAX_DEPTH {
            let folders = std::mem::take(&mut level);
            // The user's other programs cannot list such a folder either.
            for (listing, folder) in lister
                .list(&folders)
                .into_iter()
                .zip(&folders)
                .filter_map(|(listing, folder)| Some((listing.ok()?, folder)))
            {
                let is_skipped =
                    |folder: &&AbsPath| folder.is_named(".git") || folder.is_named("node_modules");
                level.extend(listing.folders.iter().filter(|folder| !is_skipped(folder)).cloned());
                for entry in &listing.notable {
                    let path = || folder.join(&entry.name);
                    if entry.name == ".git" && entry.is_folder && !fs.held.git_dirs.contains(&path()) {
                        found.add_git_dir(&path(), folder);
                        fs.held.git_dirs.push(path());
                    } else if FILE_NAMES.iter().any(|name| entry.name == *name) && *folder != self.workspace {
                        fs.read_only_without_broker.push(path());
                    }
                    for (relative, reason) in held_paths_starting_with(&entry.name) {
                        found.add_settings(&folder.join(relative), folder, reason);
                    }
                }
            }
        }
        fs.rules.extend(found.held.into_iter().map(|(path, settings)| held_by(path, settings)));
    }
}

impl Findings<'_> {
    /// Returns the relative paths that the configuration of `git_dir` names.
    fn add_git_dir(&mut self, git_dir: &AbsPath, work_tree: &AbsPath) -> BTreeSet<String> {
        self.add_settings(&git_dir.join("hooks"), work_tree, &HoldReason::GitHook);
        self.add_git_configs(vec![git_dir.join("config"), git_dir.join("config.worktree")], work_tree)
    }

    /// Returns the relative paths that the `pending` files, and the files that they include, name.
    fn add_git_configs(&mut self, mut pending: Vec<AbsPath>, work_tree: &AbsPath) -> BTreeSet<String> {
        let mut relative_paths = BTreeSet::new();
        for _ in 0..MAX_CONFIG_FILES {
            let Some(file) = pending.pop() else { break };
            // The user's own configuration can be a symlink into a repository of dotfiles.
            if file.is_symlink() {
                self.hold(file.clone(), work_tree, GIT_CONFIGURATION);
            }
            let folder = file.parent().unwrap_or_else(|| file.clone());
            for (key, value) in GitConfig::read(&file).all_values() {
                let named: Vec<&str> = match key {
                    ("include" | "includeif", "path") => {
                        let included = self.expand(value, &folder);
                        self.hold(included.clone(), work_tree, GIT_CONFIGURATION);
                        pending.push(included);
                        continue;
                    }
                    ("core", "hookspath") => {
                        self.add_settings(&self.expand(value, work_tree), work_tree, &HoldReason::GitHook);
                        vec![value]
                    }
                    ("init", "templatedir") => vec![value],
                    ("remote" | "branch" | "submodule" | "user" | "url" | "safe", _)
                    | ("core", "worktree") => continue,
                    _ => {
                        // A shell runs the first word, and finds it in the working tree if it has a slash.
                        let is_program =
                            |index, word: &str| index == 0 && word.contains('/') && names_program(key);
                        let words = split_words(value).enumerate();
                        let words = words.filter(|(index, word)| {
                            is_program(*index, word) || is_script(word, &self.expand(word, work_tree))
                        });
                        words.map(|(_, word)| word).collect()
                    }
                };
                for word in named {
                    let path = self.expand(word, work_tree);
                    if self.hold(path.clone(), work_tree, GIT_CONFIGURATION) && !word.starts_with(['/', '~'])
                    {
                        relative_paths.extend(path.relative_to(work_tree).to_str().map(str::to_lowercase));
                    }
                }
            }
        }
        relative_paths
    }

    /// Examines the held file or folder at `path`, whose commands run in `project`.
    fn add_settings(&mut self, path: &AbsPath, project: &AbsPath, reason: &HoldReason) {
        let name = path.relative_to(self.workspace).display().to_string();
        let mut on_the_way = path.self_and_ancestors().take_while(|folder| folder.is_beneath(project));
        if on_the_way.any(|step| step.is_symlink()) || (!path.is_within(project) && path.is_symlink()) {
            self.hold(path.clone(), project, &name);
        }
        let Ok(entries) = path.read_dir() else { return self.add_scripts(path, project, reason) };
        for entry in entries.flatten().take(MAX_FOLDER_ENTRIES) {
            let file = path.join(entry.file_name());
            if entry.file_type().is_ok_and(|file_type| file_type.is_symlink()) {
                self.hold(file.clone(), project, &name);
            }
            if file.extension().is_none_or(|extension| extension != "sample" && extension != "md") {
                self.add_scripts(&file, project, reason);
            }
        }
    }

    fn add_scripts(&mut self, file: &AbsPath, project: &AbsPath, reason: &HoldReason) {
        // An editor's other files name the programs that the user runs on purpose.
        if (*reason == HoldReason::Editor && !file.is_named("tasks.json")) || file.is_named("launch.json") {
            return;
        }
        let Some(bytes) = open_regular(file).and_then(|file| read_at_most(file, MAX_READ_BYTES).ok()) else {
            return;
        };
        let name = file.relative_to(self.workspace).display().to_string();
        for word in command_words(file, &String::from_utf8_lossy(&bytes)) {
            // A word that starts with a slash may have followed a variable for the project or for the file's folder.
            let relative = word.trim_start_matches('/');
            let beside_file =
                file.parent().filter(|_| word.starts_with('/')).map(|folder| folder.join(relative));
            let candidates =
                [self.expand(&word, project), project.join(relative)].into_iter().chain(beside_file);
            for path in candidates.filter(|path| path.is_within(self.workspace) && is_script(&word, path)) {
                self.hold(path, project, &name);
            }
        }
    }

    /// Returns whether `path` is held. A path that leads to the whole project, which is then a skill or a plugin, is
    /// not.
    fn hold(&mut self, path: AbsPath, project: &AbsPath, settings: &str) -> bool {
        let is_package =
            path.relative_to(project).iter().any(|name| PACKAGE_FOLDERS.iter().any(|folder| name == *folder));
        let is_held = !is_package
            && resolve(&path).is_ok_and(|resolved| {
                !project.is_within(&resolved.target) && !self.workspace.is_within(&resolved.target)
            });
        if is_held {
            self.held.entry(path).or_insert_with(|| settings.to_owned());
        }
        is_held
    }

    fn expand(&self, path: &str, folder: &AbsPath) -> AbsPath {
        path.strip_prefix("~/").map_or_else(|| folder.join(path), |rest| self.home.join(rest))
    }
}

/// Whether the value of this key of git's configuration is a command.
fn names_program((section, name): (&str, &str)) -> bool {
    const PARTS: [&str; 13] = [
        "cmd",
        "command",
        "program",
        "editor",
        "pager",
        "helper",
        "fsmonitor",
        "driver",
        "external",
        "textconv",
        "askpass",
        "proxy",
        "hook",
    ];
    matches!(section, "filter" | "pager") || PARTS.iter().any(|part| name.contains(part))
}

/// Whether `word`, which leads to `path`, names a script. A session could create a script that is missing.
fn is_script(word: &str, path: &AbsPath) -> bool {
    let has_extension = has_script_extension(word);
    if !has_extension && !word.contains('/') {
        return false;
    }
    match path.metadata() {
        Ok(metadata) => metadata.is_file() && (has_extension || metadata.permissions().mode() & 0o111 != 0),
        Err(_) => word.starts_with("./") || (has_extension && word.contains('/')),
    }
}

fn held_by(path: AbsPath, settings: String) -> PathRule {
    PathRule::new(Access::Hold, path, Source::new(Layer::BuiltIn, settings))
}

/// Holds the paths in the workspace that agents read through symlinks in their state folders, as when the workspace is
/// a repository of dotfiles. A link to the workspace itself, which is then a skill or a plugin, is left out.
pub fn linked_from_agents(context: &LaunchContext) -> Vec<PathRule> {
    let states = AGENT_FOLDERS.iter().flat_map(|relative| home_locations(context, relative));
    let mut rules = Vec::new();
    for folder in
        states.filter(|state| state.is_dir()).flat_map(|state| AGENT_SUBFOLDERS.map(|name| state.join(name)))
    {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let link = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|file_type| file_type.is_symlink())
                && let Ok(resolved) = resolve(&link)
                && resolved.target.is_beneath(&context.workspace)
            {
                rules.push(held_by(resolved.target, context.abbreviate(&link)));
            }
        }
    }
    rules
}
