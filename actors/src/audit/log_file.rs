//! Writes a log: JSON Lines, each record carrying the hash of the line before it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::SystemTime;

use airlock_base::escape_unprintable;
use serde::{Deserialize, Serialize};

use super::event::{Event, Fields};
use super::files::{self, FORMAT_VERSION, Head, Log, MAX_ROTATED_FILES, hash};
use crate::audit::SessionId;

/// The head is rewritten in place by one write of this size, so a crash cannot tear it.
const HEAD_SIZE: usize = 160;
/// How much of a truncated line is kept in the `audit.recover` record.
const MAX_RECOVERED_BYTES: usize = 4096;

#[derive(Serialize)]
struct Record<'a> {
    v: u32,
    seq: u64,
    time: String,
    session: Option<&'a SessionId>,
    #[serde(flatten)]
    fields: &'a Fields,
    /// SHA-256 of the previous record's line, without its newline.
    prev: Option<&'a str>,
}

#[derive(Deserialize)]
struct SequenceNumber {
    seq: u64,
}

pub struct LogFile {
    location: Log,
    /// A file is rotated before it would pass this size.
    max_file_size: u64,
    file: File,
    inode: u64,
    /// Where the last whole record ends.
    length: u64,
    head: Head,
    head_file: File,
}

impl LogFile {
    /// Opens the log for appending, and repairs its last line if a crash truncated it.
    pub fn open(location: &Log, max_file_size: u64) -> io::Result<Self> {
        let (file, files_by_age) = (open_current(location)?, files::open_all(location)?);
        let fragment = repair_last_line(&file)?;
        let (mut seq, mut hash) = (0, None);
        for open_file in files_by_age.iter().rev() {
            if let Some((last_seq, last_hash)) = last_record(&open_file.file)? {
                (seq, hash) = (last_seq, Some(last_hash));
                break;
            }
        }
        let head = match Head::read(location)? {
            // If records were removed or changed, the chain continues from the head, so that the damage stays visible.
            Some(head) if head.seq >= seq && (fragment.is_none() || head.seq != seq + 1) => head,
            Some(head) => Head { seq, hash, ..head },
            None => Head { v: FORMAT_VERSION, first: first_record(location)?.unwrap_or(1), seq, hash },
        };
        let head_file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(location.head())?;
        let metadata = file.metadata()?;
        let mut log = Self {
            location: location.clone(),
            max_file_size,
            inode: metadata.ino(),
            length: metadata.len(),
            file,
            head,
            head_file,
        };
        if let Some(fragment) = fragment {
            let text =
                String::from_utf8_lossy(&fragment[..fragment.len().min(MAX_RECOVERED_BYTES)]).into_owned();
            log.append(None, &Event::AuditRecover { text }.fields()?, SystemTime::now())?;
        }
        Ok(log)
    }

    /// Appends a record. After an error the log is unchanged.
    pub fn append(
        &mut self,
        session: Option<&SessionId>,
        fields: &Fields,
        time: SystemTime,
    ) -> io::Result<()> {
        // The file may have been moved, removed or truncated, or a failed write may not have been undone.
        let is_unchanged = fs::metadata(self.location.path(0))
            .is_ok_and(|metadata| (metadata.ino(), metadata.len()) == (self.inode, self.length));
        if !is_unchanged || self.head_file.metadata()?.nlink() == 0 {
            *self = Self::open(&self.location, self.max_file_size)?;
        }
        let time = humantime::format_rfc3339_millis(time).to_string();
        let record = Record {
            v: FORMAT_VERSION,
            seq: self.head.seq.saturating_add(1),
            time,
            session,
            fields,
            prev: self.head.hash.as_deref(),
        };
        let (seq, line) = (record.seq, escape_unprintable(&serde_json::to_string(&record)?));
        if self.length > 0 && self.length + line.len() as u64 >= self.max_file_size {
            self.rotate()?;
        }
        let head = Head { seq, hash: Some(hash(line.as_bytes())), ..self.head.clone() };
        if let Err(error) =
            self.file.write_all(format!("{line}\n").as_bytes()).and_then(|()| self.write_head(&head))
        {
            // If the truncation fails too, the next append notices the changed length.
            self.file.set_len(self.length).ok();
            return Err(error);
        }
        self.head = head;
        self.length += line.len() as u64 + 1;
        Ok(())
    }

    fn write_head(&self, head: &Head) -> io::Result<()> {
        self.head_file.write_all_at(format!("{:HEAD_SIZE$}\n", serde_json::to_string(head)?).as_bytes(), 0)
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        let path = |age| self.location.path(age);
        // Files are renamed only up to the first free name, so an interrupted rotation loses nothing.
        let free_age = (1..=MAX_ROTATED_FILES).find(|age| !path(*age).exists());
        if free_age.is_none()
            && let Some(first) = first_record_in(File::open(path(MAX_ROTATED_FILES - 1))?)?
        {
            self.head.first = first;
            self.write_head(&self.head)?;
        }
        for age in (0..free_age.unwrap_or(MAX_ROTATED_FILES)).rev() {
            fs::rename(path(age), path(age + 1))?;
        }
        self.file = open_current(&self.location)?;
        self.inode = self.file.metadata()?.ino();
        self.length = 0;
        Ok(())
    }
}

fn open_current(location: &Log) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(location.path(0))?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"))
    }
}

/// Makes the file end with a complete line. Returns the fragment that had to be removed, if any.
fn repair_last_line(mut file: &File) -> io::Result<Option<Vec<u8>>> {
    let Some(fragment) = find_last_line(file, |line| Some(line.to_vec()))?.filter(|line| !line.is_empty())
    else {
        return Ok(None);
    };
    if sequence_number(&fragment).is_some() {
        // The record is complete, and lacks only its newline.
        file.write_all(b"\n")?;
        return Ok(None);
    }
    file.set_len(file.metadata()?.len() - fragment.len() as u64)?;
    Ok(Some(fragment))
}

fn sequence_number(line: &[u8]) -> Option<u64> {
    serde_json::from_slice::<SequenceNumber>(line).ok().map(|record| record.seq)
}

/// The sequence number and the hash of the file's last record.
fn last_record(file: &File) -> io::Result<Option<(u64, String)>> {
    find_last_line(file, |line| Some((sequence_number(line)?, hash(line))))
}

/// The sequence number of the oldest record in any of the log's files.
fn first_record(location: &Log) -> io::Result<Option<u64>> {
    for open_file in files::open_all(location)? {
        if let Some(seq) = first_record_in(open_file.file)? {
            return Ok(Some(seq));
        }
    }
    Ok(None)
}

fn first_record_in(file: File) -> io::Result<Option<u64>> {
    for line in BufReader::new(file).split(b'\n') {
        if let Some(seq) = sequence_number(&line?) {
            return Ok(Some(seq));
        }
    }
    Ok(None)
}

/// The result of `parse` for the last line that it accepts. Reads only as much of the file as necessary.
fn find_last_line<T>(file: &File, parse: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
    let (length, mut window) = (file.metadata()?.len(), 4096);
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        // A window that starts in the middle of the file may start in the middle of a line.
        let partial_lines = if start > 0 { 1 } else { 0 };
        let lines: Vec<&[u8]> = tail.split(|byte| *byte == b'\n').skip(partial_lines).collect();
        match lines.into_iter().rev().find_map(&parse) {
            None if start > 0 => window *= 4,
            parsed => return Ok(parsed),
        }
    }
}
