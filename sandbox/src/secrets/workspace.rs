//! Finds the secrets of a workspace whose content is not already stored in git. Each launch searches again.

use std::io::{self, ErrorKind, Read};
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::{is_owned_by_user, resolve};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::file::{SecretFile, SecretFiles, SecretKind};
use crate::scan::{FolderLister, Listing, git_objects, is_dependency_folder, open_regular};
use crate::secret_names::{NameKind, kind_by_name};

/// A file of this size or more is hidden without being compared with git's objects.
const MAX_COMPARED_SIZE: u64 = 1 << 20;

/// The folders of a project that are searched for secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceSearch {
    /// The workspace, which is searched together with its subfolders.
    pub workspace: AbsPath,
    /// Other trees of the same project, which are searched like the workspace.
    pub trees: Vec<AbsPath>,
    /// The git directories of the repository and its submodules.
    pub git_dirs: Vec<AbsPath>,
}

/// The result of a [`WorkspaceSearch`].
#[derive(Debug, Default)]
pub(crate) struct WorkspaceSecrets {
    pub to_hide: SecretFiles,
    /// The `.env` files that stay visible, because git already stores their content.
    pub stored_in_git: Vec<AbsPath>,
    /// The configuration of each repository, whether or not it holds a secret now.
    pub git_configs: Vec<AbsPath>,
}

/// A folder could not be listed.
#[derive(Debug)]
pub(crate) struct ScanError {
    pub folder: AbsPath,
    pub cause: io::Error,
}

impl WorkspaceSearch {
    /// Searches breadth first. For `fresh_since`, see [`FolderLister::new`].
    pub(crate) fn scan(&self, fresh_since: Instant) -> Result<WorkspaceSecrets, ScanError> {
        let mut secrets = WorkspaceSecrets::default();
        secrets.git_configs.extend(self.git_dirs.iter().map(|git_dir| git_dir.join("config")));
        let lister = FolderLister::new(Some(&self.workspace), fresh_since);
        let mut roots: Vec<AbsPath> = self.search_roots().cloned().collect();
        roots.sort();
        roots.dedup();
        let mut level = roots.clone();
        while !level.is_empty() {
            let mut next_level = Vec::new();
            for (listing, folder) in lister.list(&level).into_iter().zip(level) {
                match listing {
                    Ok(listing) => {
                        let is_new = |folder: &&AbsPath| !is_skipped(folder) && !roots.contains(folder);
                        next_level.extend(listing.folders.iter().filter(is_new).cloned());
                        self.classify_files(&folder, &listing, &mut secrets);
                    }
                    Err(error) => secrets.to_hide.extend(path_to_hide_after_error(folder, error)?),
                }
            }
            level = next_level;
        }
        secrets.git_configs.sort();
        secrets.git_configs.dedup();
        let configs = secrets.git_configs.iter();
        secrets.to_hide.extend(configs.filter_map(|path| Some((path.clone(), SecretFile::at(path)?))));
        Ok(secrets)
    }

    /// The workspace and the other trees.
    pub(crate) fn search_roots(&self) -> impl Iterator<Item = &AbsPath> {
        [&self.workspace].into_iter().chain(&self.trees)
    }

    /// Whether `folder` is searched.
    pub(crate) fn searches(&self, folder: &AbsPath) -> bool {
        self.search_roots().any(|root| {
            folder.is_within(root)
                && !folder
                    .self_and_ancestors()
                    .take_while(|above| above != root)
                    .any(|above| is_skipped(&above))
        })
    }

    fn classify_files(&self, folder: &AbsPath, listing: &Listing, secrets: &mut WorkspaceSecrets) {
        for entry in &listing.notable {
            let path = folder.join(&entry.name);
            if entry.is_folder {
                secrets.git_configs.extend(path.is_named(".git").then(|| path.join("config")));
                continue;
            }
            let Some(kind) = kind_by_name(&path) else { continue };
            let is_dotenv = kind == NameKind::DotEnv;
            // A rule for a symlink hides its target. Only a `.env` file is worth the risk that this is any file.
            let secret = match path.is_symlink() {
                true if is_dotenv && !path.is_dir() => {
                    let target = resolve(&path).map_or_else(|_| path.clone(), |resolved| resolved.target);
                    let secret = SecretFile::read(&target, &entry.name, kind);
                    Some(secret.unwrap_or(SecretFile::without_copy(SecretKind::DotEnv)))
                }
                true => None,
                false => SecretFile::read(&path, &entry.name, kind),
            };
            match secret {
                Some(_) if self.is_stored_in_git(&path, &path) => {
                    secrets.stored_in_git.extend(is_dotenv.then_some(path))
                }
                secret => secrets.to_hide.extend(secret.map(|secret| (path, secret))),
            }
        }
    }

    /// Whether a repository already stores the content of the file at `path`. Hiding such a file would protect
    /// nothing, and `git status` would show the file as changed. The file is at `current_path` now.
    pub(crate) fn is_stored_in_git(&self, path: &AbsPath, current_path: &AbsPath) -> bool {
        let Some(file) = open_regular(current_path) else { return false };
        let mut content = Zeroizing::new(Vec::new());
        match file.take(MAX_COMPARED_SIZE).read_to_end(&mut content) {
            Ok(size) if (size as u64) < MAX_COMPARED_SIZE => {}
            _ => return false,
        }
        // The file can be in a nested repository, and the workspace can have been renamed.
        let folders = path.self_and_ancestors().zip(current_path.self_and_ancestors()).skip(1);
        let around = folders.take_while(|(folder, _)| folder.is_within(&self.workspace));
        let git_dirs = self.git_dirs.iter().cloned().chain(around.map(|(_, folder)| folder.join(".git")));
        // With `core.autocrlf`, git stores the file with LF line endings.
        let normalized = crlf_to_lf(&content);
        git_dirs.map(|git_dir| git_dir.join("objects")).any(|objects| {
            git_objects::contains_blob(&objects, &content)
                || (normalized != content && git_objects::contains_blob(&objects, &normalized))
        })
    }
}

/// Decides what to hide when `folder` cannot be listed.
fn path_to_hide_after_error(
    folder: AbsPath,
    cause: io::Error,
) -> Result<Option<(AbsPath, SecretFile)>, ScanError> {
    let path = match cause.kind() {
        // One session could make a folder of the user's unreadable to keep its `.env` file out of this search, and
        // the next session could make the folder readable again. So the whole folder is hidden.
        ErrorKind::PermissionDenied if is_owned_by_user(&folder).unwrap_or(true) => folder,
        ErrorKind::PermissionDenied => folder.join(".env"),
        // A session can make folders whose paths are too long for any program that the user keeps secrets with.
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => return Ok(None),
        _ => return Err(ScanError { folder, cause }),
    };
    Ok(Some((path, SecretFile::without_copy(SecretKind::Unsearchable))))
}

fn is_skipped(folder: &AbsPath) -> bool {
    folder.is_named(".git") || is_dependency_folder(folder)
}

fn crlf_to_lf(content: &[u8]) -> Zeroizing<Vec<u8>> {
    let mut normalized = Zeroizing::new(Vec::with_capacity(content.len()));
    for (index, byte) in content.iter().enumerate() {
        if !content[index..].starts_with(b"\r\n") {
            normalized.push(*byte);
        }
    }
    normalized
}
