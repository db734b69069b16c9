//! Finds the `.env` files of a workspace that hold something git does not.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Listing, Search, git_objects, open_regular};

/// How many folders below the workspace are searched.
const DEPTH: usize = 3;
/// A larger file is hidden without being compared with git's objects.
const LARGEST_COMPARED: u64 = 1 << 20;
/// Large, and not the user's own files.
const SKIPPED: [&str; 2] = [".git", "node_modules"];

/// By convention these hold no secret, and are edited and committed like any other file.
const TEMPLATES: [&[u8]; 4] = [b".example", b".sample", b".template", b".dist"];

/// Whether a file of this name is hidden by default: `.env`, or `.env.*` but for a template.
pub fn is_dotenv_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name == b".env" || (name.starts_with(b".env.") && !TEMPLATES.iter().any(|ending| name.ends_with(ending)))
}

/// Where `.env` files are looked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DotEnv {
    /// Searched, with the folders beneath it.
    pub workspace: AbsPath,
    /// Other trees of the same project, searched likewise.
    pub trees: Vec<AbsPath>,
    /// The folders from the workspace up to its repository's top, searched without descending.
    pub above: Vec<AbsPath>,
    /// The object stores of the repository and its submodules.
    pub git_objects: Vec<AbsPath>,
}

/// The `.env` files found.
#[derive(Debug, Default)]
pub(crate) struct Scan {
    pub to_hide: Vec<AbsPath>,
    pub held_by_git: Vec<AbsPath>,
}

impl DotEnv {
    pub(crate) fn scan(&self, as_of: Instant) -> Result<Scan, (AbsPath, io::Error)> {
        let (mut scan, search) = (Scan::default(), Search::new(Some(&self.workspace), as_of));
        let mut level: Vec<AbsPath> = [&self.workspace].into_iter().chain(&self.trees).cloned().collect();
        let mut searched = foldhash::HashSet::default();
        for depth in 0..=DEPTH {
            // Only another tree can lead to a folder twice.
            level.retain(|folder| self.trees.is_empty() || searched.insert(folder.clone()));
            let entered = level.len();
            level.extend(self.above.iter().filter(|above| depth == 0 && !searched.contains(*above)).cloned());
            let mut next = Vec::new();
            for (index, (listing, folder)) in search.list(&level).into_iter().zip(level).enumerate() {
                match listing {
                    Ok(listing) => {
                        if depth < DEPTH && index < entered {
                            let is_searched =
                                |inner: &&AbsPath| !SKIPPED.iter().any(|name| inner.is_named(name));
                            next.extend(listing.folders.iter().filter(is_searched).cloned());
                        }
                        self.sort_out(&folder, &listing, &mut scan);
                    }
                    // A session could close a folder of ours to keep its `.env` out of this scan, and
                    // the next one open it again. So what cannot be listed is hidden whole.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        let ours = airlock_base::resolve::is_owned_by_user(&folder).unwrap_or(true);
                        scan.to_hide.push(if ours { folder } else { folder.join(".env") });
                    }
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                    Err(error) => return Err((folder, error)),
                }
            }
            level = next;
        }
        Ok(scan)
    }

    /// Whether `folder` is one in which `.env` files are looked for.
    pub(crate) fn searches(&self, folder: &AbsPath) -> bool {
        let is_near = |top: &AbsPath| {
            let mut names = folder.relative_to(top).iter().enumerate();
            folder.is_within(top)
                && names.all(|(depth, name)| depth < DEPTH && SKIPPED.iter().all(|skipped| name != *skipped))
        };
        self.above.contains(folder) || is_near(&self.workspace) || self.trees.iter().any(is_near)
    }

    fn sort_out(&self, folder: &AbsPath, listing: &Listing, scan: &mut Scan) {
        for (name, _) in listing.notable.iter().filter(|(name, is_folder)| !is_folder && is_dotenv_name(name))
        {
            let path = folder.join(name);
            if self.git_holds(&path) {
                scan.held_by_git.push(path);
            } else if !path.is_dir() {
                scan.to_hide.push(path);
            }
        }
    }

    /// Whether the repository already holds the bytes of the file at `path`. Hiding such a file
    /// would protect nothing, and `git status` would show it as changed.
    pub fn git_holds(&self, path: &AbsPath) -> bool {
        let Some(file) = open_regular(path) else { return false };
        let mut content = Zeroizing::new(Vec::new());
        if !file
            .take(LARGEST_COMPARED)
            .read_to_end(&mut content)
            .is_ok_and(|size| (size as u64) < LARGEST_COMPARED)
        {
            return false;
        }
        // With `autocrlf`, git holds the file with plain line ends.
        let kept = content.iter().enumerate().filter(|(index, _)| !content[*index..].starts_with(b"\r\n"));
        let plain = Zeroizing::new(kept.map(|(_, byte)| *byte).collect::<Vec<u8>>());
        let mut forms = [&content, &plain].into_iter().take(1 + usize::from(content != plain));
        forms.any(|form| self.git_objects.iter().any(|objects| git_objects::holds(objects, form)))
    }
}
