//! A session's copy of a log, such as the history of prompts. The lines that the session added are appended to the
//! saved file, so the saved file loses no line, whatever the session did to its copy.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};

use airlock_base::AbsPath;
use airlock_policy::spec::MAX_COPY_BYTES;
use airlock_sandbox::open_regular_no_symlinks_with;
use rustix::fs::OFlags;
use sha2::{Digest, Sha256};

use crate::session::agent_state::{files, locks};

/// The most lines that are compared after the session has rewritten a log.
const MAX_COMPARED_LINES: usize = 4_000_000;

pub struct LogCopy {
    pub copy: AbsPath,
    /// The log as it was when the session started.
    pub base: AbsPath,
    /// This file exists once a save has begun, so that a retry does not append the same lines again.
    pub save_marker: AbsPath,
    pub target: AbsPath,
}

impl LogCopy {
    /// Creates the copy by concatenating `sources`.
    pub fn seed(&self, sources: &[&AbsPath]) -> io::Result<()> {
        let create =
            |path| fs::OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
        let mut copy = create(&self.copy)?;
        for source in sources {
            let Some(mut source) = files::open(source)? else { continue };
            if lacks_last_newline(&copy)? {
                copy.write_all(b"\n")?;
            }
            io::copy(&mut source, &mut copy)?;
        }
        fs::copy(&self.copy, &self.base).map(drop)
    }

    /// Removes the saved file, unless it has gained a line that the session never had.
    pub fn remove(&self) -> io::Result<()> {
        let Some(target) = files::open(&self.target)? else { return Ok(()) };
        if added_lines(files::open(&self.base)?, Some(target))?.is_empty() {
            files::remove_private(&self.target)
        } else {
            Ok(())
        }
    }

    /// Returns whether the session has added any line.
    pub fn save(&self) -> io::Result<bool> {
        let Some(copy) = files::open(&self.copy)? else { return Ok(false) };
        let mut added = added_lines(files::open(&self.base)?, Some(copy))?;
        if added.is_empty() {
            return Ok(false);
        }
        let _lock = locks::lock_sibling(&self.target)?;
        let target =
            open_regular_no_symlinks_with(&self.target, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
        // Codex takes this lock to append to its history and to shorten it.
        locks::lock_file(&target)?;
        if self.save_marker.exists() {
            let mut saved = count_lines(Lines::new(files::open(&self.target)?))?;
            subtract_lines(&mut saved, Lines::new(files::open(&self.base)?))?;
            added.retain(|line| !decrement(&mut saved, line));
        }
        File::create(&self.save_marker)?;
        append(&target, &added)?;
        Ok(true)
    }
}

/// Appends with a single write, so that another program's line cannot end up inside one of these lines.
fn append(mut target: &File, lines: &[Vec<u8>]) -> io::Result<()> {
    let old_length = target.metadata()?.len();
    if old_length == 0 {
        target.set_permissions(fs::Permissions::from_mode(0o600))?;
    }
    let mut bytes = Vec::new();
    if lacks_last_newline(target)? {
        bytes.push(b'\n');
    }
    for line in lines {
        bytes.extend_from_slice(line);
        bytes.push(b'\n');
    }
    let written = target.write(&bytes)?;
    if written < bytes.len() {
        if target.metadata()?.len() == old_length + written as u64 {
            target.set_len(old_length)?;
        }
        return Err(ErrorKind::StorageFull.into());
    }
    target.sync_data()
}

fn lacks_last_newline(file: &File) -> io::Result<bool> {
    let Some(offset) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut last_byte = [0];
    file.read_exact_at(&mut last_byte, offset)?;
    Ok(last_byte != *b"\n")
}

/// The lines of `copy` that `base` lacks. A line that occurs in both is returned once for each additional occurrence in
/// `copy`.
fn added_lines(base: Option<File>, copy: Option<File>) -> io::Result<Vec<Vec<u8>>> {
    let (mut base, mut copy) = (Lines::new(base).peekable(), Lines::new(copy).peekable());
    while matches!((base.peek(), copy.peek()), (Some(Ok(old)), Some(Ok(new))) if old == new) {
        base.next();
        copy.next();
    }
    // If the only new line is a prefix of `next_base_line`, the copy was truncated and nothing was added.
    let next_base_line = base.peek().and_then(|line| line.as_ref().ok()).cloned().unwrap_or_default();
    let (mut old, mut added, mut size) = (count_lines(base)?, Vec::new(), 0);
    for line in copy {
        let line = line?;
        if !decrement(&mut old, &line) {
            size += (line.len() + size_of::<Vec<u8>>()) as u64;
            added.push(line);
        }
        if size > MAX_COPY_BYTES {
            return Err(too_large(format_args!("the session added over {} MiB", MAX_COPY_BYTES >> 20)));
        }
    }
    if matches!(&added[..], [only] if only.len() < next_base_line.len() && next_base_line.starts_with(only)) {
        added.clear();
    }
    Ok(added)
}

/// How often each line occurs, by the first half of its SHA-256 digest.
type Counts = HashMap<[u8; 16], u32>;

fn line_digest(line: &[u8]) -> [u8; 16] {
    let digest = Sha256::digest(line);
    std::array::from_fn(|index| digest[index])
}

fn count_lines(lines: impl Iterator<Item = io::Result<Vec<u8>>>) -> io::Result<Counts> {
    let mut counts = Counts::new();
    for (index, line) in lines.enumerate() {
        if index == MAX_COMPARED_LINES {
            return Err(too_large(format_args!("it was rewritten, and has over {MAX_COMPARED_LINES} lines")));
        }
        *counts.entry(line_digest(&line?)).or_default() += 1;
    }
    Ok(counts)
}

fn subtract_lines(counts: &mut Counts, lines: Lines) -> io::Result<()> {
    for line in lines {
        decrement(counts, &line?);
    }
    Ok(())
}

/// Decrements the count of `line`. Returns false if the count was zero.
fn decrement(counts: &mut Counts, line: &[u8]) -> bool {
    match counts.get_mut(&line_digest(line)) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    }
}

fn too_large(message: std::fmt::Arguments<'_>) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, message.to_string())
}

/// The lines of a file that may be absent, without their newlines.
struct Lines(Option<BufReader<File>>);

impl Lines {
    fn new(file: Option<File>) -> Self {
        Self(file.map(BufReader::new))
    }
}

impl Iterator for Lines {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut line = Vec::new();
        match self.0.as_mut()?.take(MAX_COPY_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(size) if size as u64 == MAX_COPY_BYTES => {
                Some(Err(too_large(format_args!("a line is over {} MiB", MAX_COPY_BYTES >> 20))))
            }
            Ok(_) => {
                line.pop_if(|last| *last == b'\n');
                Some(Ok(line))
            }
            Err(error) => Some(Err(error)),
        }
    }
}
