//! Reads a workspace's held settings, and turns what they refer to into `hold:` rules.

use std::collections::BTreeMap;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::{Resolved, resolve};
use airlock_held::GitConfig;
use airlock_held::scripts::{SettingsFile, expand, is_in_package, is_script, split_words};
use airlock_sandbox::{
    Access, FolderLister, FsPolicy, HoldReason, Layer, PathRule, Source, held_paths_starting_with,
    open_regular, read_at_most,
};
use serde::{Deserialize, Serialize};

use crate::language::FILE_NAMES;

/// How many levels of folders beneath the workspace are searched for settings.
const MAX_DEPTH: usize = 3;
/// The most configuration files that are read for one repository, because they can include each other in a cycle.
const MAX_CONFIG_FILES: usize = 16;
/// The most entries of one held folder that are examined.
const MAX_FOLDER_ENTRIES: usize = 200;
const MAX_READ_BYTES: u64 = 256 << 10;
const GIT_CONFIGURATION: &str = "git's configuration";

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
        found.add_git_configs(self.user_git_configs.clone(), &self.work_tree);
        for git_dir in &self.git_dirs {
            found.add_git_dir(git_dir, &self.work_tree);
        }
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
        for (path, settings) in found.held.iter().filter(|(path, _)| path.is_beneath(&self.work_tree)) {
            let relative = path.relative_to(&self.work_tree).to_str().map(str::to_lowercase);
            fs.held
                .work_tree_scripts
                .extend(relative.map(|path| (path, HoldReason::NamedBy(settings.clone()))));
        }
        fs.rules.extend(found.held.into_iter().map(|(path, settings)| held_by(path, settings)));
    }
}

impl Findings<'_> {
    fn add_git_dir(&mut self, git_dir: &AbsPath, work_tree: &AbsPath) {
        self.add_settings(&git_dir.join("hooks"), work_tree, &HoldReason::GitHook);
        self.add_git_configs(vec![git_dir.join("config"), git_dir.join("config.worktree")], work_tree);
    }

    /// Holds what the `pending` files, and the files that they include, name.
    fn add_git_configs(&mut self, mut pending: Vec<AbsPath>, work_tree: &AbsPath) {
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
                    self.hold(self.expand(word, work_tree), work_tree, GIT_CONFIGURATION);
                }
            }
        }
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
            self.add_scripts(&file, project, reason);
        }
    }

    fn add_scripts(&mut self, path: &AbsPath, project: &AbsPath, reason: &HoldReason) {
        let file = SettingsFile { path, reason, project };
        let opened = file.has_commands().then(|| open_regular(path)).flatten();
        let Some(text) = opened.and_then(|file| read_at_most(file, MAX_READ_BYTES).ok()) else { return };
        let name = path.relative_to(self.workspace).display().to_string();
        for script in
            file.scripts(&text, self.home).into_iter().filter(|script| script.is_within(self.workspace))
        {
            self.hold(script, project, &name);
        }
    }

    /// A path that leads to the whole project, which is then a skill or a plugin, is not held.
    fn hold(&mut self, path: AbsPath, project: &AbsPath, settings: &str) {
        if !is_in_package(&path, project)
            && let Ok(Resolved { target, .. }) = resolve(&path)
            && !project.is_within(&target)
            && !self.workspace.is_within(&target)
        {
            for path in [path, target] {
                self.held.entry(path).or_insert_with(|| settings.to_owned());
            }
        }
    }

    fn expand(&self, path: &str, folder: &AbsPath) -> AbsPath {
        expand(path, folder, self.home)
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

pub(super) fn held_by(path: AbsPath, settings: String) -> PathRule {
    PathRule::new(Access::Hold, path, Source::new(Layer::BuiltIn, settings))
}
