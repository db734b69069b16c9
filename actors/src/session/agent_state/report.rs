//! Collects the notes about one stand-in, and keeps backups of what was not saved.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

use airlock_base::AbsPath;

use super::{damaged_file, files};
use crate::outcome::{ConflictSide, StateNote};

/// The folder in the state directory that has a subfolder for each session with backups.
const UNSAVED_FOLDER: &str = "unsaved";

pub struct Report {
    folder: AbsPath,
    /// Keyed by text, because a save that is retried adds the same note again.
    notes: BTreeMap<String, StateNote>,
    /// The files that could not be saved.
    pub failures: Vec<(AbsPath, io::Error)>,
}

impl Report {
    pub fn new(state_dir: &AbsPath, session: &str) -> Self {
        Self {
            folder: state_dir.join(UNSAVED_FOLDER).join(session),
            notes: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    pub fn add(&mut self, note: StateNote) {
        self.notes.insert(note.to_string(), note);
    }

    pub fn take_notes(&mut self) -> impl Iterator<Item = StateNote> + use<> {
        std::mem::take(&mut self.notes).into_values()
    }

    /// Runs `save`, and records an error as a failure to save `path`.
    pub fn try_save(&mut self, path: &AbsPath, save: impl Fn(&mut Self) -> io::Result<()>) {
        if let Err(error) = files::retry_on_conflict(|| save(self)) {
            self.failures.push((path.clone(), error));
        }
    }

    /// Backs up the version of `path` that a conflict overwrites. Call this before overwriting it.
    pub fn back_up_overwritten(
        &mut self,
        path: &AbsPath,
        overwritten: ConflictSide,
        bytes: &[u8],
    ) -> io::Result<()> {
        let backup = self.write_backup(path, bytes)?;
        self.add(StateNote::Conflict { path: path.clone(), overwritten, backup });
        Ok(())
    }

    /// Reports the session's emptied or partly written version of `path`, and backs it up unless it is blank.
    pub fn add_damaged(&mut self, path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
        let backup = if damaged_file::is_blank(bytes) { None } else { Some(self.write_backup(path, bytes)?) };
        self.add(StateNote::Damaged { path: path.clone(), backup });
        Ok(())
    }

    /// Moves a stand-in's files to the session's backup folder, and returns their new path.
    pub fn move_to_backup_folder(&self, folder: &AbsPath, name: &str) -> io::Result<AbsPath> {
        airlock_base::folder::create_private(&self.folder)?;
        let backup = self.folder.join(name);
        fs::rename(folder, &backup).map(|()| backup)
    }

    fn write_backup(&self, path: &AbsPath, bytes: &[u8]) -> io::Result<AbsPath> {
        airlock_base::folder::create_private(&self.folder)?;
        // A file name has at most 255 bytes.
        let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().take(60).collect();
        let mut number = 0;
        loop {
            number += 1;
            let backup = self.folder.join(format!("{number}-{name}"));
            match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&backup) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && fs::read(&backup)? != bytes => {}
                // An earlier attempt has written the same backup.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(backup),
                created => {
                    let written =
                        created.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()));
                    if let Err(error) = written {
                        files::remove_private(&backup)?;
                        return Err(error);
                    }
                    return Ok(backup);
                }
            }
        }
    }
}
