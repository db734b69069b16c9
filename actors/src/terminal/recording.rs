//! A terminal's output as asciicast files of version 2. Keys are not recorded, as they include passwords.
//!
//! The terminal only adds lines to a [`Recording`] in memory. [`Files`] writes them, on a thread that may block.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use airlock_base::escape_unprintable;
use serde_json::{Value, json};

use super::screen::{Screen, Size};
use crate::SessionId;

const FOLDER: &str = "recordings";
const LARGEST_PART: u64 = 64 << 20;
/// Of the later parts so many are kept. The first always is, so that no flood can push out how a session began.
const LATER_PARTS: u64 = 2;

/// Whole lines of one part.
pub struct Chunk {
    part: u64,
    lines: String,
}

pub struct Recording {
    part: u64,
    length: u64,
    pub(super) largest: u64,
    started: Instant,
    unwritten: Vec<Chunk>,
}

impl Recording {
    pub fn new(size: Size) -> Self {
        let mut recording = Self {
            part: 0,
            length: 0,
            largest: LARGEST_PART,
            started: Instant::now(),
            unwritten: Vec::new(),
        };
        recording.start_part(size);
        recording
    }

    fn start_part(&mut self, Size { cols, rows }: Size) {
        (self.part, self.length, self.started) = (self.part + 1, 0, Instant::now());
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.add(&json!({"version": 2, "width": cols, "height": rows, "timestamp": timestamp}));
    }

    /// Call this before `screen` gets the output: each part starts with what it shows, and so plays by itself.
    pub fn output(&mut self, output: &[u8], screen: &mut Screen) {
        if self.length >= self.largest {
            self.start_part(screen.size());
            self.event("o", &screen.paint());
        }
        if !output.is_empty() {
            self.event("o", &String::from_utf8_lossy(output));
        }
    }

    pub fn resize(&mut self, Size { cols, rows }: Size) {
        self.event("r", &format!("{cols}x{rows}"));
    }

    /// How many bytes wait for the disk.
    pub fn backlog(&self) -> usize {
        self.unwritten.iter().map(|chunk| chunk.lines.len()).sum()
    }

    pub fn take_unwritten(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.unwritten)
    }

    fn event(&mut self, kind: &str, data: &str) {
        self.add(&json!([self.started.elapsed().as_micros() as f64 / 1e6, kind, data]));
    }

    fn add(&mut self, line: &Value) {
        let line = escape_unprintable(&line.to_string()) + "\n";
        self.length += line.len() as u64;
        match self.unwritten.last_mut().filter(|chunk| chunk.part == self.part) {
            Some(chunk) => chunk.lines += &line,
            None => self.unwritten.push(Chunk { part: self.part, lines: line }),
        }
    }
}

/// A recording's files.
pub struct Files {
    folder: PathBuf,
    session: SessionId,
    /// The part that is being written.
    open: Option<(u64, File)>,
}

impl Files {
    /// Nothing is created before the first write.
    pub fn new(state_dir: &Path, session: &SessionId) -> Self {
        Self { folder: state_dir.join(FOLDER), session: session.clone(), open: None }
    }

    /// It blocks.
    pub fn write(&mut self, chunks: Vec<Chunk>) -> io::Result<()> {
        chunks.iter().try_for_each(|chunk| {
            self.append(chunk).map_err(|error| {
                io::Error::other(format!("cannot write {}: {error}", self.path(chunk.part).display()))
            })
        })
    }

    fn append(&mut self, Chunk { part, lines }: &Chunk) -> io::Result<()> {
        let open = self.open.take().filter(|(open, _)| open == part);
        let open = open.map_or_else(|| self.create(*part).map(|file| (*part, file)), Ok)?;
        let (_, file) = self.open.insert(open);
        let length = file.metadata()?.len();
        // What was recorded should still play.
        file.write_all(lines.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
    }

    fn create(&self, part: u64) -> io::Result<File> {
        if part == 1 {
            airlock_base::folder::create_private(&self.folder)?;
        }
        let file = File::options().append(true).create_new(true).mode(0o600).open(self.path(part))?;
        match (part > LATER_PARTS + 1).then(|| fs::remove_file(self.path(part - LATER_PARTS))) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(file),
        }
    }

    fn path(&self, part: u64) -> PathBuf {
        let extension = if part == 1 { "cast".to_owned() } else { format!("{part}.cast") };
        self.folder.join(self.session.as_str()).with_extension(extension)
    }
}
