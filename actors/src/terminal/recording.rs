//! A terminal's output as asciicast files of version 2. Keys are not recorded, as they include passwords.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use super::screen::{Screen, Size};
use crate::audit::escape_unprintable;
use crate::{SessionId, session_folder};

const FOLDER: &str = "recordings";
const LARGEST_PART: u64 = 64 << 20;
/// Of the later parts so many are kept. The first always is, so that no flood can push out how a session began.
const LATER_PARTS: u64 = 2;

pub struct Recording {
    /// Without the part and the extension.
    stem: PathBuf,
    part: u64,
    file: File,
    length: u64,
    pub(super) largest: u64,
    started: Instant,
}

impl Recording {
    pub fn create(state_dir: &Path, session: &SessionId, size: Size) -> io::Result<Self> {
        let folder = state_dir.join(FOLDER);
        session_folder::create_private(&folder)?;
        Self::open(folder.join(session.as_str()), 1, size)
    }

    fn open(stem: PathBuf, part: u64, Size { cols, rows }: Size) -> io::Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path(&stem, part))?;
        let mut recording =
            Self { stem, part, file, length: 0, largest: LARGEST_PART, started: Instant::now() };
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        recording.write(&json!({"version": 2, "width": cols, "height": rows, "timestamp": timestamp}))?;
        Ok(recording)
    }

    /// Call this before `screen` gets the output: each part starts with what it shows, and so plays by itself.
    pub(super) fn output(&mut self, output: &[u8], screen: &mut Screen) -> io::Result<()> {
        if self.length >= self.largest {
            *self = Self {
                largest: self.largest,
                ..Self::open(self.stem.clone(), self.part + 1, screen.size())?
            };
            self.event("o", &screen.paint())?;
            if self.part > LATER_PARTS + 1 {
                let removed = fs::remove_file(path(&self.stem, self.part - LATER_PARTS));
                removed
                    .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            }
        }
        if output.is_empty() { Ok(()) } else { self.event("o", &String::from_utf8_lossy(output)) }
    }

    pub(super) fn resize(&mut self, Size { cols, rows }: Size) -> io::Result<()> {
        self.event("r", &format!("{cols}x{rows}"))
    }

    fn event(&mut self, kind: &str, data: &str) -> io::Result<()> {
        self.write(&json!([self.started.elapsed().as_micros() as f64 / 1e6, kind, data]))
    }

    fn write(&mut self, line: &Value) -> io::Result<()> {
        let line = escape_unprintable(&line.to_string()) + "\n";
        if let Err(error) = self.file.write_all(line.as_bytes()) {
            // What was recorded should still play.
            self.file.set_len(self.length).ok();
            return Err(io::Error::other(format!(
                "cannot write {}: {error}",
                path(&self.stem, self.part).display()
            )));
        }
        self.length += line.len() as u64;
        Ok(())
    }
}

fn path(stem: &Path, part: u64) -> PathBuf {
    stem.with_extension(if part == 1 { "cast".to_owned() } else { format!("{part}.cast") })
}
