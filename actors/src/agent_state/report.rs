//! What the user is told about a session's state, and the folder that keeps what was not saved.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

use airlock_base::AbsPath;

use super::files;

/// In the state directory: a folder for each session that has left something for the user.
const UNSAVED: &str = "unsaved";

/// Whose version of a file lost a conflict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loser {
    Session,
    /// The host, or another session.
    Other,
}

pub struct Report {
    folder: AbsPath,
    pub notes: BTreeSet<String>,
    /// The files that could not be saved.
    pub failures: Vec<(AbsPath, io::Error)>,
}

impl Report {
    pub fn new(state_dir: &AbsPath, session: &str) -> Self {
        Self { folder: state_dir.join(UNSAVED).join(session), notes: BTreeSet::new(), failures: Vec::new() }
    }

    pub fn attempt(&mut self, path: &AbsPath, save: impl Fn(&mut Self) -> io::Result<()>) {
        if let Err(error) = files::retrying(|| save(self)) {
            self.failures.push((path.clone(), error));
        }
    }

    /// Keeps the version of `path` that lost a conflict. Call this before that version is overwritten.
    pub fn keep_loser(&mut self, path: &AbsPath, loser: Loser, bytes: &[u8]) -> io::Result<()> {
        let kept = self.keep(path, bytes)?;
        self.notes.insert(match loser {
            Loser::Session => format!("{path} was changed again after the session changed it; the later change stands, and the session's is in {kept}"),
            Loser::Other => format!("{path} had been changed outside the session too; the session's later change stands, and the earlier one is in {kept}"),
        });
        Ok(())
    }

    /// Keeps a session's emptied or half-written version of `path`, if it holds anything.
    pub fn keep_damaged(&mut self, path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
        let kept = if super::damage::is_blank(bytes) {
            String::new()
        } else {
            format!("; the session's is in {}", self.keep(path, bytes)?)
        };
        self.notes.insert(format!(
            "the session left {path} empty, blanked or half-written, so the last good version stands; if you meant to log out or to empty it, do that outside the sandbox{kept}"
        ));
        Ok(())
    }

    /// Moves a stand-in's files to where the user finds them.
    pub fn keep_folder(&self, folder: &AbsPath, name: &str) -> io::Result<AbsPath> {
        airlock_base::folder::create_private(&self.folder)?;
        let kept = self.folder.join(name);
        fs::rename(folder, &kept).map(|()| kept)
    }

    fn keep(&self, path: &AbsPath, bytes: &[u8]) -> io::Result<AbsPath> {
        airlock_base::folder::create_private(&self.folder)?;
        // A file name has at most 255 bytes.
        let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().take(60).collect();
        let mut number = 0;
        loop {
            number += 1;
            let kept = self.folder.join(format!("{number}-{name}"));
            match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&kept) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && fs::read(&kept)? != bytes => {}
                // An earlier try has kept it.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(kept),
                created => {
                    let written =
                        created.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()));
                    return written.or_else(|error| files::remove_own(&kept).and(Err(error))).map(|()| kept);
                }
            }
        }
    }
}
