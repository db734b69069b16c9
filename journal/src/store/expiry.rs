//! Removes journals that are too old or take too much space.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use airlock_base::{AbsPath, Context};

use super::journal::{Journal, LOG, is_locked, try_lock_folder};
use super::meta::Meta;
use super::{REMOVED, Store};
use crate::JournalError;

/// How long a removed journal is told from a session that changed nothing.
const KEEP_REMOVED: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// A folder without a description that is younger than this may belong to a journal that is being created.
const CREATION_TIME: Duration = Duration::from_secs(60);

/// Which journals to remove. That of a running session is never removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    /// Those past their age or their workspace's size. A workspace's newest journal is not removed for its size.
    Expired,
    /// Those, and the journals of the workspaces at or above this folder.
    Around(AbsPath),
    /// All of them.
    All,
}

/// What has been removed, or would be.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cleaned {
    /// The number of journals.
    pub journals: usize,
    /// The space that they took.
    pub bytes: u64,
}

impl Store {
    /// Removes the journals of `selection`. With `is_dry_run`, only counts them.
    pub fn clean(&self, selection: &Selection, is_dry_run: bool) -> Result<Cleaned, JournalError> {
        let mut cleaned = Cleaned::default();
        for folder in self.select(selection)? {
            let removed =
                ignoring_absence(remove(&folder, is_dry_run)).context(format_args!("remove {folder}"))?;
            cleaned.journals += usize::from(removed.is_some());
            cleaned.bytes += removed.unwrap_or(0);
        }
        for path in self.entries()?.iter().filter(|path| path.extension().is_some() && !is_dry_run) {
            if age(path) > KEEP_REMOVED {
                ignoring_absence(fs::remove_file(path)).context(format_args!("remove {path}"))?;
            }
        }
        Ok(cleaned)
    }

    fn select(&self, selection: &Selection) -> Result<Vec<AbsPath>, JournalError> {
        let is_named = |folder: &AbsPath| {
            let Selection::Around(named) = selection else { return false };
            Journal::open(folder.clone())
                .ok()
                .flatten()
                .is_some_and(|mut journal| journal.find_workspace_around(named))
        };
        let mut selected = Vec::new();
        let mut by_workspace: BTreeMap<AbsPath, Vec<(Meta, AbsPath)>> = BTreeMap::new();
        for folder in self.entries()?.into_iter().filter(|path| path.extension().is_none()) {
            match Meta::read(&folder) {
                Ok(None) if age(&folder) < CREATION_TIME => {}
                Ok(None) => selected.push(folder),
                _ if *selection == Selection::All => selected.push(folder),
                Ok(Some(_)) if is_named(&folder) => selected.push(folder),
                Ok(Some(meta)) if age(&folder.join(LOG)) > meta.retention.keep => selected.push(folder),
                Ok(Some(meta)) if meta.unavailable.is_none() => {
                    by_workspace.entry(meta.workspace.clone()).or_default().push((meta, folder));
                }
                // A journal that this release cannot read may be valuable, so only the user removes it.
                _ => {}
            }
        }
        for mut journals in by_workspace.into_values().filter(|journals| journals.len() > 1) {
            journals.sort_by(|(left, _), (right, _)| right.started.cmp(&left.started));
            let (max_size, mut total) = (journals[0].0.retention.max_size, 0);
            for (position, (_, folder)) in journals.into_iter().enumerate() {
                total += ignoring_absence(size(&folder)).context(format_args!("inspect {folder}"))?;
                if position > 0 && total > max_size {
                    selected.push(folder);
                }
            }
        }
        Ok(selected)
    }
}

/// Returns the journal's size, or `None` if it is in use.
fn remove(folder: &AbsPath, is_dry_run: bool) -> io::Result<Option<u64>> {
    let Some(_lock) = try_lock_folder(folder)? else { return Ok(None) };
    if ignoring_absence(File::open(folder.join(LOG)).and_then(|log| is_locked(&log)))? {
        return Ok(None);
    }
    let size = size(folder)?;
    if !is_dry_run {
        // The space is freed first, because the disk may be full.
        Meta::remove(folder)?;
        fs::remove_dir_all(folder)?;
        File::create(folder.with_extension(REMOVED))?;
    }
    Ok(Some(size))
}

fn size(folder: &AbsPath) -> io::Result<u64> {
    fs::read_dir(folder)?
        .map(|entry| ignoring_absence(entry?.metadata().map(|file| file.blocks() * 512)))
        .sum()
}

/// The time since `path` was last modified. Zero if that is unknown.
fn age(path: &AbsPath) -> Duration {
    path.metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

/// Another process may be removing the same journal.
fn ignoring_absence<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}
