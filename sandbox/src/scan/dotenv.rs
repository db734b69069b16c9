//! Finds the `.env` files of a workspace whose content is not already stored in git.

use std::io::{self, ErrorKind, Read};
use std::time::Instant;

use airlock_base::resolve::is_owned_by_user;
use airlock_base::{AbsPath, is_dotenv_name};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::git_objects;
use super::listing::{FolderLister, Listing};
use super::regular_file::open_regular;

/// How many levels of folders beneath the workspace are searched.
const MAX_DEPTH: usize = 3;
/// A file of this size or more is hidden without being compared with git's objects.
const MAX_COMPARED_SIZE: u64 = 1 << 20;
/// These folders are large, and do not contain the user's own files.
const SKIPPED_FOLDERS: [&str; 2] = [".git", "node_modules"];

/// The folders to search for `.env` files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DotEnv {
    /// The workspace, which is searched together with its subfolders.
    pub workspace: AbsPath,
    /// Other trees of the same project, which are searched like the workspace.
    pub trees: Vec<AbsPath>,
    /// The workspace's ancestors up to the top of its repository. Their subfolders are not searched.
    pub ancestors: Vec<AbsPath>,
    /// The object stores of the repository and its submodules.
    pub git_objects: Vec<AbsPath>,
}

/// The result of a search for `.env` files.
#[derive(Debug, Default)]
pub(crate) struct DotEnvFiles {
    pub to_hide: Vec<AbsPath>,
    /// The files that stay visible, because git already stores their content.
    pub stored_in_git: Vec<AbsPath>,
}

/// A folder could not be listed.
#[derive(Debug)]
pub(crate) struct ScanError {
    pub folder: AbsPath,
    pub cause: io::Error,
}

impl DotEnv {
    /// Searches breadth first. For `fresh_since`, see [`FolderLister::new`].
    pub(crate) fn scan(&self, fresh_since: Instant) -> Result<DotEnvFiles, ScanError> {
        let mut files = DotEnvFiles::default();
        let lister = FolderLister::new(Some(&self.workspace), fresh_since);
        let mut level: Vec<AbsPath> = self.search_roots().cloned().collect();
        let mut visited = foldhash::HashSet::default();
        for depth in 0..=MAX_DEPTH {
            // A folder can be reached twice only if there are other trees.
            if !self.trees.is_empty() {
                level.retain(|folder| visited.insert(folder.clone()));
            }
            // The ancestors are appended to the first level, and the search does not descend into them.
            let descendable_count = level.len();
            if depth == 0 {
                level.extend(self.ancestors.iter().filter(|folder| !visited.contains(*folder)).cloned());
            }
            let mut next_level = Vec::new();
            for (index, (listing, folder)) in lister.list(&level).into_iter().zip(level).enumerate() {
                let listing = match listing {
                    Ok(listing) => listing,
                    Err(error) => {
                        files.to_hide.extend(path_to_hide_after_error(folder, error)?);
                        continue;
                    }
                };
                if depth < MAX_DEPTH && index < descendable_count {
                    next_level.extend(listing.folders.iter().filter(|folder| !is_skipped(folder)).cloned());
                }
                self.classify_files(&folder, &listing, &mut files);
            }
            level = next_level;
        }
        Ok(files)
    }

    /// The workspace and the other trees.
    pub(crate) fn search_roots(&self) -> impl Iterator<Item = &AbsPath> {
        [&self.workspace].into_iter().chain(&self.trees)
    }

    /// Whether `folder` is searched for `.env` files.
    pub(crate) fn searches(&self, folder: &AbsPath) -> bool {
        self.ancestors.contains(folder) || self.search_roots().any(|root| is_reached_from(root, folder))
    }

    fn classify_files(&self, folder: &AbsPath, listing: &Listing, files: &mut DotEnvFiles) {
        for entry in listing.notable.iter().filter(|entry| !entry.is_folder && is_dotenv_name(&entry.name)) {
            let path = folder.join(&entry.name);
            if self.is_stored_in_git(&path) {
                files.stored_in_git.push(path);
            } else if !path.is_dir() {
                files.to_hide.push(path);
            }
        }
    }

    /// Whether the repository already stores the content of the file at `path`. Hiding such a file would protect
    /// nothing, and `git status` would show the file as changed.
    pub fn is_stored_in_git(&self, path: &AbsPath) -> bool {
        let Some(file) = open_regular(path) else { return false };
        let mut content = Zeroizing::new(Vec::new());
        match file.take(MAX_COMPARED_SIZE).read_to_end(&mut content) {
            Ok(size) if (size as u64) < MAX_COMPARED_SIZE => {}
            _ => return false,
        }
        // With `core.autocrlf`, git stores the file with LF line endings.
        let normalized = crlf_to_lf(&content);
        self.contains_blob(&content) || (normalized != content && self.contains_blob(&normalized))
    }

    fn contains_blob(&self, content: &[u8]) -> bool {
        self.git_objects.iter().any(|objects| git_objects::contains_blob(objects, content))
    }
}

/// Decides what to hide when `folder` cannot be listed.
fn path_to_hide_after_error(folder: AbsPath, cause: io::Error) -> Result<Option<AbsPath>, ScanError> {
    match cause.kind() {
        // One session could make a folder of the user's unreadable to keep its `.env` file out of this search, and
        // the next session could make the folder readable again. So the whole folder is hidden.
        ErrorKind::PermissionDenied if is_owned_by_user(&folder).unwrap_or(true) => Ok(Some(folder)),
        ErrorKind::PermissionDenied => Ok(Some(folder.join(".env"))),
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
        _ => Err(ScanError { folder, cause }),
    }
}

fn is_skipped(folder: &AbsPath) -> bool {
    SKIPPED_FOLDERS.iter().any(|name| folder.is_named(name))
}

/// Whether a search that starts at `root` reaches `folder`.
fn is_reached_from(root: &AbsPath, folder: &AbsPath) -> bool {
    if !folder.is_within(root) {
        return false;
    }
    let mut components = folder.relative_to(root).iter().enumerate();
    components
        .all(|(depth, name)| depth < MAX_DEPTH && SKIPPED_FOLDERS.iter().all(|skipped| name != *skipped))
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
