//! Finds the workspace's git repository without running git, and says which of its paths to protect.
//!
//! A `.git` file is the agent's to write, and could point anywhere. It is followed only to a folder that
//! vouches for it from outside the workspace.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, DotEnv, PathRule, open_regular};

use crate::git_config::GitConfig;
use crate::setting::Setting;

/// In a git directory: what makes git run programs, or read another configuration.
const PROTECTED: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// The same in the folder that a git directory keeps for a linked worktree.
const PROTECTED_IN_WORKTREE: [&str; 3] = ["config.worktree", "commondir", "gitdir"];
/// Large folders of a git directory, which hold no submodule.
const NO_MODULES: [&str; 4] = ["objects", "refs", "logs", "lfs"];
/// Submodule names hold slashes, and submodules nest.
const MODULE_DEPTH: usize = 12;
/// Configuration files can include each other.
const MOST_CONFIGS: usize = 16;

pub struct Repository {
    /// The top of the working tree.
    pub top: AbsPath,
    /// The git directory that holds the objects, if `.git` could be followed to one.
    pub common: Option<AbsPath>,
    /// The top of the outermost repository around it. A session can make a nearer one, but not undo this.
    outermost: AbsPath,
    /// `common`, and the git directories of its submodules.
    git_dirs: Vec<AbsPath>,
    protected: Vec<AbsPath>,
}

impl Repository {
    /// The nearest repository around `folder`. One at the home folder or above holds dotfiles, not this project.
    pub fn find(folder: &AbsPath, home: &AbsPath) -> Option<Self> {
        let owner = folder.metadata().ok()?.uid();
        let is_top = |top: &AbsPath| {
            // Anyone can make a `/tmp/.git`.
            top.join(".git").symlink_metadata().is_ok_and(|found| top == folder || found.uid() == owner)
        };
        let tops: Vec<AbsPath> = folder
            .self_and_ancestors()
            .take_while(|top| !home.is_within(top) || top == folder)
            .filter(is_top)
            .collect();
        let common = tops.iter().rfold(None, |enclosing, top| common_dir(top, enclosing.as_ref()));
        let (top, outermost) = (tops.first()?.clone(), tops.last()?.clone());
        let mut repository =
            Self { top, common: common.clone(), outermost, git_dirs: Vec::new(), protected: Vec::new() };
        let link = repository.top.join(".git");
        repository.protected.extend((common.as_ref() != Some(&link)).then_some(link));
        common.inspect(|common| repository.add_git_dir(common, MODULE_DEPTH));
        Some(repository)
    }

    /// `access` is for the git directory as a whole.
    pub fn rules(&self, setting: &Setting, access: Access) -> Vec<PathRule> {
        let workspace = &setting.workspace;
        let whole = self.common.iter().map(|common| (access, common.clone()));
        // Beneath a hidden or private folder, git would otherwise take the rest of the tree for deleted.
        let tree = (self.top != *workspace).then(|| (Access::Reveal, self.top.clone()));
        let configured = self.configured(setting).into_iter().filter(|path| !workspace.is_within(path));
        let protected =
            self.protected.iter().cloned().chain(configured).map(|path| (Access::DenyWrite, path));
        // By this folder a submodule's git directory is recognised next time.
        let marks = self.git_dirs.iter().skip(1).map(|module| (Access::DenyRename, module.join("objects")));
        whole
            .chain(tree)
            .chain(protected)
            .chain(marks)
            .map(|(access, path)| PathRule::built_in(access, path))
            .collect()
    }

    /// The hooks and the further configuration that git is told to take from elsewhere, such as the working tree.
    fn configured(&self, setting: &Setting) -> Vec<AbsPath> {
        let mut files = super::builtin::git_configs(setting);
        files.extend(self.common.iter().map(|common| common.join("config")));
        let (mut paths, mut read) = (Vec::new(), 0);
        while let Some(file) = files.pop().filter(|_| read < MOST_CONFIGS) {
            let (config, folder) = (GitConfig::read(&file), file.parent().unwrap_or_else(|| file.clone()));
            let named =
                |key, from| config.values(key).filter_map(move |path| setting.path(path.as_ref(), from).ok());
            let included: Vec<AbsPath> =
                named("include.path", &folder).chain(named("includeif.path", &folder)).collect();
            paths.extend(named("core.hookspath", &self.top).chain(included.iter().cloned()));
            files.extend(included);
            read += 1;
        }
        paths
    }

    fn add_git_dir(&mut self, git_dir: &AbsPath, depth: usize) {
        self.git_dirs.push(git_dir.clone());
        self.protected.extend(PROTECTED.map(|name| git_dir.join(name)));
        for worktree in subfolders(&git_dir.join("worktrees"), &mut self.protected) {
            let present =
                PROTECTED_IN_WORKTREE.iter().map(|name| worktree.join(name)).filter(|path| path.exists());
            self.protected.extend(present);
            self.add_modules(&worktree.join("modules"), depth, &[]);
        }
        self.add_modules(&git_dir.join("modules"), depth, &[]);
    }

    /// A session can make any folder here look like a git directory, so the search goes on beneath one.
    fn add_modules(&mut self, folder: &AbsPath, depth: usize, skipped: &[&str]) {
        let Some(depth) = depth.checked_sub(1) else { return };
        for module in subfolders(folder, &mut self.protected) {
            let is_git_dir = module.join("config").is_file() && module.join("objects").is_dir();
            if is_git_dir && !self.git_dirs.contains(&module) {
                self.protected.extend(configured_worktree(&module).map(|top| top.join(".git")));
                self.add_git_dir(&module, depth);
            }
            if !skipped.iter().any(|name| module.ends_with(name)) {
                self.add_modules(&module, depth, if is_git_dir { &NO_MODULES } else { &[] });
            }
        }
    }
}

/// Where to look for `.env` files: the workspace, the repository around it, and a worktree's main checkout.
pub fn dotenv(setting: &Setting, repository: Option<&Repository>) -> DotEnv {
    let workspace = setting.workspace.clone();
    let Some(repository) = repository else {
        return DotEnv { workspace, trees: Vec::new(), above: Vec::new(), git_objects: Vec::new() };
    };
    let main = repository.common.as_ref().filter(|common| common.ends_with(".git")).and_then(AbsPath::parent);
    DotEnv {
        trees: [repository.outermost.clone()].into_iter().chain(main).collect(),
        above: workspace
            .self_and_ancestors()
            .skip(1)
            .take_while(|folder| folder.is_within(&repository.outermost))
            .collect(),
        git_objects: repository.git_dirs.iter().map(|git_dir| git_dir.join("objects")).collect(),
        workspace,
    }
}

/// A folder that cannot be listed is protected whole.
fn subfolders(folder: &AbsPath, protected: &mut Vec<AbsPath>) -> Vec<AbsPath> {
    match fs::read_dir(folder) {
        Ok(entries) => {
            let folders = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.map(|entry| folder.join(entry.file_name())).collect()
        }
        Err(error) => {
            protected.extend((error.kind() == std::io::ErrorKind::PermissionDenied).then(|| folder.clone()));
            Vec::new()
        }
    }
}

/// The git directory that holds the objects of the working tree at `top`. `enclosing` is that of the
/// repository around it.
fn common_dir(top: &AbsPath, enclosing: Option<&AbsPath>) -> Option<AbsPath> {
    let link = top.join(".git");
    if link.symlink_metadata().ok()?.is_dir() {
        return Some(link);
    }
    let git_dir = path_in(&link, b"gitdir:")?;
    let holder = git_dir.parent()?;
    // A linked worktree's folder names the worktree in turn. The name keeps a session from dressing up
    // some other folder, which it was once allowed to write, as a repository.
    if holder.ends_with("worktrees") && path_in(&git_dir.join("gitdir"), b"") == Some(link) {
        let is_git_name = |name: &OsStr| name.as_bytes().ends_with(b".git") || name == ".bare";
        return holder
            .parent()
            .filter(|common| common.iter().any(is_git_name) && common.join("HEAD").is_file());
    }
    // A submodule's git directory lies inside its superproject's, and names the working tree.
    (git_dir.is_beneath(enclosing?) && configured_worktree(&git_dir)? == *top).then_some(git_dir)
}

fn configured_worktree(git_dir: &AbsPath) -> Option<AbsPath> {
    let config = read_small(&git_dir.join("config"))?;
    let path = config
        .split(|byte| *byte == b'\n')
        .find_map(|line| line.trim_ascii().strip_prefix(b"worktree = "))?;
    real(&git_dir.join(OsStr::from_bytes(path)))
}

/// The path that `file` holds after `prefix`, without symlinks.
fn path_in(file: &AbsPath, prefix: &[u8]) -> Option<AbsPath> {
    real(&file.parent()?.join(OsStr::from_bytes(read_small(file)?.strip_prefix(prefix)?.trim_ascii())))
}

fn real(path: &AbsPath) -> Option<AbsPath> {
    path.canonicalize().ok().map(AbsPath::from_root)
}

fn read_small(path: &AbsPath) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(64 << 10).read_to_end(&mut bytes).ok().map(|_| bytes)
}
