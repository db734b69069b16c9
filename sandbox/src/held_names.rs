//! The built-in list of held names: the files that programs on the host run or obey without being asked to.
//!
//! Each entry is a path that can start in any folder, and covers everything beneath it. A name can have one `*`.
//! Names are compared without regard to case, because some file systems ignore it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use airlock_base::AbsPath;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::hold_reason::HoldReason;

/// The start of the names under which Airlock prepares a held file on the host. No session may change such a file.
pub const TEMPORARY_PREFIX: &str = ".airlock-tmp-";

/// Where an entry's path must start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// In any folder that is not inside one of the [`DEPENDENCY_FOLDERS`].
    Project,
    /// In any folder. The entry covers only a file with that name, and not a folder.
    AnyFolder,
    /// In a git directory.
    GitDir,
    /// In a folder that has a `.git` entry.
    WorkTree,
}

/// Installed packages often include their authors' editor and agent settings, which take effect only for someone who
/// opens that very folder.
pub const DEPENDENCY_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

/// Files with these endings are not held, unless they are in a folder such as `conf.d`, whose every file is run. Git
/// never runs its sample hooks.
pub const INERT_ENDINGS: [&str; 2] = [".sample", ".gitignore"];

#[rustfmt::skip]
const HELD_NAMES: &[(HoldReason, Anchor, &[&str])] = &[
    (HoldReason::GitConfig, Anchor::GitDir, &["config", "config.worktree"]),
    (HoldReason::GitLock, Anchor::GitDir, &[
        "config.lock", "config.worktree.lock", "rebase-merge/git-rebase-todo.lock", "sequencer/opts.lock",
    ]),
    (HoldReason::GitHook, Anchor::GitDir, &["hooks"]),
    (HoldReason::GitPointer, Anchor::GitDir, &["commondir"]),
    (HoldReason::GitPointer, Anchor::AnyFolder, &[".git"]),
    (HoldReason::GitSequencer, Anchor::GitDir, &[
        "rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts",
    ]),
    (HoldReason::GitRemote, Anchor::GitDir, &["remotes/*", "branches/*"]),
    (HoldReason::GitExclude, Anchor::GitDir, &["info/exclude"]),

    (HoldReason::Policy, Anchor::AnyFolder, &["airlock.yaml", "egg.yaml"]),

    (HoldReason::HookManager, Anchor::Project, &[
        ".githooks", ".git-hooks",
        // husky
        ".husky", ".huskyrc*", "husky.config.*", ".cargo-husky",
        // lefthook
        "lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json*", "lefthook-local.*",
        ".lefthook*", ".config/lefthook*",
        // pre-commit and prek
        ".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml",
        // overcommit, simple-git-hooks, hk and lint-staged
        ".overcommit.yml", ".local-overcommit.yml", ".simple-git-hooks.*", "simple-git-hooks.*",
        "hk.pkl", "hk.local.pkl", "hk.toml", "hk.yaml", "hk.yml", "hk.json", ".config/hk.*",
        ".lintstagedrc*", "lint-staged.config.*",
    ]),

    (HoldReason::Shell, Anchor::Project, &[
        // direnv
        ".envrc", ".envrc.*", ".direnv",
        // mise and asdf
        "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".miserc*", ".rtx.toml", ".rtx.*.toml",
        "mise/config*.toml", "mise/conf.d", ".mise/config*.toml", ".mise/conf.d", ".config/mise*", ".tool-versions",
        // rvm, autoenv and shadowenv
        ".rvmrc", ".versions.conf", ".autoenv.zsh", ".autoenv_leave.zsh", ".shadowenv.d",
    ]),

    (HoldReason::Editor, Anchor::Project, &[
        // Visual Studio Code and its relatives
        ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", "*.code-workspace",
        ".devcontainer", ".devcontainer.json",
        // Zed, Helix and Sublime Text
        ".zed/settings.json", ".zed/tasks.json", ".zed/debug.json", ".helix/*.toml", "*.sublime-project",
        // JetBrains
        ".idea/*.xml", ".idea/runConfigurations", ".run/*.run.xml",
        // Vim and Neovim
        ".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".vimrc", ".lvimrc", ".local.vimrc", ".neoconf.json",
        ".vim/coc-settings.json", ".ycm_extra_conf.py",
        // Emacs
        ".dir-locals.el", ".dir-locals-2.el",
    ]),

    (HoldReason::Agent, Anchor::Project, &[
        ".mcp.json", ".agents/skills", ".agents/plugins", ".agents/*.json",
        // Claude Code. It saves its settings under a longer name first, and then renames that file.
        ".claude/settings*", ".claude/hooks", ".claude/skills", ".claude/commands", ".claude/agents",
        ".claude/workflows", ".claude/launch.json", ".claude/scheduled_tasks.json", ".claude/loop.md",
        ".claude-plugin/marketplace.json",
        // Codex
        ".codex",
        // Gemini
        ".gemini/settings.json", ".gemini/.env", ".gemini/hooks", ".gemini/skills", ".gemini/commands",
        ".gemini/agents", ".gemini/extensions", ".gemini/policies", ".gemini/sandbox*",
        // Cursor
        ".cursor/*.json", ".cursor/hooks", ".cursor/skills", ".cursor/commands", ".cursor/agents",
        ".cursor-plugin/marketplace.json",
        // OpenCode
        "opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc",
        ".opencode/opencode.json*", ".opencode/tui.json*", ".opencode/plugin*", ".opencode/tool*",
        ".opencode/command*", ".opencode/agent*", ".opencode/mode*", ".opencode/skill*", ".opencode/package.json",
        // GitHub Copilot
        ".github/hooks", ".github/mcp.json", ".github/lsp.json", ".github/copilot/settings*", ".github/extensions",
        ".github/skills", ".github/agents",
    ]),
];

/// The settings of the built-in list for one sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HeldSettings {
    /// Whether Airlock's policies are the only names that are held.
    pub only_policies: bool,
    /// The writable folders in which no name is held, with symlinks resolved: the package caches.
    pub exempt_folders: Vec<AbsPath>,
    /// The workspace's policy file, if the user has approved it.
    pub approved_policy: Option<AbsPath>,
    /// The git directories that exist at launch.
    pub git_dirs: Vec<AbsPath>,
    /// The paths that held settings name, from the top of the working tree. They are held in every working tree.
    pub work_tree_scripts: Vec<(String, HoldReason)>,
}

/// One entry of the list.
#[derive(Debug, Clone)]
pub struct HeldName<'a> {
    pub path: &'a str,
    pub reason: &'a HoldReason,
    pub anchor: Anchor,
}

/// How a path relates to a [`HeldName`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// The path is a folder above the held name.
    Above,
    /// The path is the held name.
    Exact,
    /// The path is inside the held name.
    Beneath,
}

impl HeldName<'_> {
    /// `names` are the components of a path from the base folder on, after [`fold_case`].
    pub fn overlap(&self, names: &[Cow<'_, [u8]>]) -> Option<Overlap> {
        let mut names = names.iter();
        for expected in self.path.split('/') {
            match names.next() {
                Some(name) if is_match(expected, name) => {}
                Some(_) => return None,
                None => return Some(Overlap::Above),
            }
        }
        Some(if names.next().is_none() { Overlap::Exact } else { Overlap::Beneath })
    }
}

/// The entries by their first name. The broker looks up every component of every changed path.
#[derive(Default)]
struct Index {
    by_first_name: HashMap<&'static [u8], Vec<HeldName<'static>>>,
    /// The entries whose first name has a `*`, with the parts before and after it.
    with_wildcard: Vec<(&'static str, &'static str, HeldName<'static>)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for (reason, anchor, paths) in HELD_NAMES {
        for path in *paths {
            let entry = HeldName { path, reason, anchor: *anchor };
            let first = path.split_once('/').map_or(*path, |(first, _)| first);
            match first.split_once('*') {
                Some((start, end)) => index.with_wildcard.push((start, end, entry)),
                None => index.by_first_name.entry(first.as_bytes()).or_default().push(entry),
            }
        }
    }
    index
});

/// The entries whose first name matches `name`, which has been through [`fold_case`].
pub fn entries_starting_with(name: &[u8]) -> impl Iterator<Item = &'static HeldName<'static>> {
    let with_wildcard = INDEX.with_wildcard.iter().filter(move |(start, end, _)| has_ends(name, start, end));
    INDEX.by_first_name.get(name).into_iter().flatten().chain(with_wildcard.map(|(_, _, entry)| entry))
}

/// Whether a held path can start at an entry with this name in a project's folder.
pub fn starts_held_path(name: &OsStr) -> bool {
    entries_starting_with(&fold_case(name)).any(|entry| entry.anchor != Anchor::GitDir)
}

/// The held paths of a project folder that start with its entry `name`, each with its reason. A path is cut off before
/// a later name that has a `*`.
pub fn held_paths_starting_with(name: &OsStr) -> Vec<(String, &'static HoldReason)> {
    let Some(text) = name.to_str() else { return Vec::new() };
    let folded = fold_case(name);
    let entries = entries_starting_with(&folded).filter(|entry| entry.anchor == Anchor::Project);
    let paths = entries.map(|entry| {
        let rest = entry.path.split('/').skip(1).take_while(|name| !name.contains('*'));
        ([text].into_iter().chain(rest).collect::<Vec<_>>().join("/"), entry.reason)
    });
    paths.collect()
}

/// Converts `name` to lower case. A few other letters count as ASCII letters where a file system ignores case.
pub fn fold_case(name: &OsStr) -> Cow<'_, [u8]> {
    let bytes = name.as_bytes();
    if bytes.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return Cow::Borrowed(bytes);
    }
    Cow::Owned(name.to_string_lossy().to_uppercase().to_lowercase().into_bytes())
}

fn is_match(expected: &str, name: &[u8]) -> bool {
    match expected.split_once('*') {
        Some((start, end)) => has_ends(name, start, end),
        None => name.eq_ignore_ascii_case(expected.as_bytes()),
    }
}

fn has_ends(name: &[u8], start: &str, end: &str) -> bool {
    // Comparing one byte first rules out nearly every name without a call to `memcmp`.
    start.as_bytes().first().is_none_or(|first| name.first() == Some(first))
        && name.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes()))
}
