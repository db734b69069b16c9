//! Finds the workspace's git repository without running git, and says which of its paths to protect.
//!
//! A `.git` file is the agent's to write, and could point anywhere. It is followed only to a folder that
//! vouches for it from outside the workspace.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use airlock_sandbox::{AbsPath, Access, DotEnv, PathRule, open_regular};

use super::Setting;

/// In a git directory, what makes git run programs.
const RUNS_PROGRAMS: [&str; 2] = ["hooks", "config"];
/// What could lead git to another configuration. Protected where it exists.
const REDIRECTS: [&str; 3] = ["config.worktree", "commondir", "gitdir"];
/// Submodule names hold slashes, and submodules nest.
const MODULE_DEPTH: usize = 8;

pub struct Repository {
    /// The top of the working tree.
    top: AbsPath,
    /// The git directory that holds the objects, if `.git` could be followed to one.
    common: Option<AbsPath>,
}

impl Repository {
    /// The nearest repository around the workspace. One at the home folder or above holds dotfiles, not
    /// this project.
    pub fn find(setting: &Setting) -> Option<Self> {
        let is_below_home =
            |folder: &AbsPath| !setting.home.starts_with(folder) || *folder == setting.workspace;
        let mut folders = setting.workspace.lineage().take_while(is_below_home);
        let (top, kind) = folders
            .find_map(|folder| Some((folder.clone(), folder.join(".git").symlink_metadata().ok()?)))?;
        // Anyone can make a `/tmp/.git`.
        if top != setting.workspace && kind.uid() != setting.workspace.metadata().ok()?.uid() {
            return None;
        }
        let common = if kind.is_dir() { Some(top.join(".git")) } else { followed(&top) };
        Some(Self { top, common })
    }

    /// The workspace is a mount of its own, and git stops looking for a repository at a mount.
    pub fn env(&self, workspace: &AbsPath) -> Option<(OsString, OsString)> {
        (self.top != *workspace).then(|| ("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()))
    }

    /// `access` is for the git directory as a whole.
    pub fn rules(&self, workspace: &AbsPath, access: Access) -> Vec<PathRule> {
        let link = self.top.join(".git");
        let mut protected = if self.common.as_ref() == Some(&link) { Vec::new() } else { vec![link] };
        self.common.iter().for_each(|common| collect_protected(common, MODULE_DEPTH, &mut protected));
        let whole = self.common.iter().map(|common| PathRule::built_in(access, common.clone()));
        // Beneath a hidden or private folder, git would otherwise take the rest of the tree for deleted.
        let tree = (self.top != *workspace).then(|| PathRule::built_in(Access::Reveal, self.top.clone()));
        whole
            .chain(tree)
            .chain(protected.into_iter().map(|path| PathRule::built_in(Access::DenyWrite, path)))
            .collect()
    }
}

/// Where to look for `.env` files.
pub fn dotenv(setting: &Setting, repository: Option<&Repository>) -> DotEnv {
    let in_repository =
        |folder: &AbsPath| repository.is_some_and(|repository| folder.starts_with(&repository.top));
    DotEnv {
        workspace: setting.workspace.clone(),
        above: setting.workspace.lineage().skip(1).take_while(in_repository).collect(),
        git_objects: repository.and_then(|repository| Some(repository.common.as_ref()?.join("objects"))),
    }
}

fn collect_protected(git_dir: &AbsPath, depth: usize, protected: &mut Vec<AbsPath>) {
    protected.extend(RUNS_PROGRAMS.map(|name| git_dir.join(name)));
    let own_and_linked =
        [git_dir.clone()].into_iter().chain(subfolders(&git_dir.join("worktrees"), protected));
    let redirects = own_and_linked.flat_map(|folder| REDIRECTS.map(|name| folder.join(name)));
    protected.extend(redirects.filter(|path| path.symlink_metadata().is_ok()));
    collect_modules(&git_dir.join("modules"), depth, protected);
}

fn collect_modules(folder: &AbsPath, depth: usize, protected: &mut Vec<AbsPath>) {
    let Some(depth) = depth.checked_sub(1) else { return };
    for module in subfolders(folder, protected) {
        // Not by `HEAD`, which a session could remove to have the module passed over next time.
        if module.join("config").is_file() {
            collect_protected(&module, depth, protected);
        } else {
            collect_modules(&module, depth, protected);
        }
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

/// The common directory that the `.git` file in `top` leads to.
fn followed(top: &AbsPath) -> Option<AbsPath> {
    let link = top.join(".git");
    let git_dir = path_in(&link, b"gitdir:")?;
    let holder = git_dir.parent()?;
    // A linked worktree's folder names the worktree in turn.
    if holder.ends_with("worktrees") && path_in(&git_dir.join("gitdir"), b"")? == link {
        return holder.parent().filter(|common| common.join("HEAD").is_file());
    }
    // A submodule's configuration does, and that is write-protected.
    let config = read_small(&git_dir.join("config"))?;
    let worktree = config
        .split(|byte| *byte == b'\n')
        .find_map(|line| line.trim_ascii().strip_prefix(b"worktree = "))?;
    (real(&git_dir.join(OsStr::from_bytes(worktree)))? == *top && git_dir.join("HEAD").is_file())
        .then_some(git_dir)
}

/// The path that `file` holds after `prefix`, without symlinks.
fn path_in(file: &AbsPath, prefix: &[u8]) -> Option<AbsPath> {
    real(&file.parent()?.join(OsStr::from_bytes(read_small(file)?.strip_prefix(prefix)?.trim_ascii())))
}

fn real(path: &AbsPath) -> Option<AbsPath> {
    path.canonicalize().ok().map(AbsPath::at)
}

fn read_small(path: &AbsPath) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(64 << 10).read_to_end(&mut bytes).ok().map(|_| bytes)
}
