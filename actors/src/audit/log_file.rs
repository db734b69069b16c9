//! Writes a log: JSON Lines, each record carrying the hash of the line before it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::SystemTime;

use airlock_base::escape_unprintable;
use serde::{Deserialize, Serialize};

use super::files::{self, FORMAT_VERSION, Head, Log, OLDER_FILES, hash};
use super::{Event, Fields};
use crate::SessionId;

/// The head is rewritten in place by one write of this size, so a crash cannot tear it.
const HEAD_SIZE: usize = 160;
/// How much of a line that was cut short is kept in the record that says so.
const MOST_RECOVERED: usize = 4096;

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
struct Numbered {
    seq: u64,
}

pub struct LogFile {
    name: Log,
    /// A file is rotated before it would pass this size.
    largest: u64,
    file: File,
    inode: u64,
    /// Where the last whole record ends.
    length: u64,
    head: Head,
    head_file: File,
}

impl LogFile {
    /// Goes on where the log ends, and makes it whole if a crash cut its last line short.
    pub fn open(name: &Log, largest: u64) -> io::Result<Self> {
        let (file, parts) = (open_current(name)?, files::open_all(name)?);
        let fragment = mend(&file)?;
        let last = parts.iter().rev().find_map(|part| last_record(&part.file).transpose()).transpose()?;
        let (seq, hash) = last.map_or((0, None), |(seq, hash)| (seq, Some(hash)));
        let head = match Head::read(name)? {
            // If records have gone or changed, the chain goes on from the real one, so that this stays visible.
            Some(head) if head.seq >= seq && (fragment.is_none() || head.seq != seq + 1) => head,
            Some(head) => Head { seq, hash, ..head },
            None => Head { v: FORMAT_VERSION, first: first_record(name)?.unwrap_or(1), seq, hash },
        };
        let head_file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(name.head())?;
        let found = file.metadata()?;
        let mut log = Self {
            name: name.clone(),
            largest,
            inode: found.ino(),
            length: found.len(),
            file,
            head,
            head_file,
        };
        if let Some(fragment) = fragment {
            let text = String::from_utf8_lossy(&fragment[..fragment.len().min(MOST_RECOVERED)]).into_owned();
            log.append(None, &Event::AuditRecover { text }.fields()?, SystemTime::now())?;
        }
        Ok(log)
    }

    /// On an error the log is as it was.
    pub fn append(
        &mut self,
        session: Option<&SessionId>,
        fields: &Fields,
        time: SystemTime,
    ) -> io::Result<()> {
        // Somebody may have moved, removed or cut the file; or a failed write was not undone.
        let is_as_left = fs::metadata(self.name.path(0))
            .is_ok_and(|now| (now.ino(), now.len()) == (self.inode, self.length));
        if !is_as_left || self.head_file.metadata()?.nlink() == 0 {
            *self = Self::open(&self.name, self.largest)?;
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
        if self.length > 0 && self.length + line.len() as u64 >= self.largest {
            self.rotate()?;
        }
        let head = Head { seq, hash: Some(hash(line.as_bytes())), ..self.head.clone() };
        if let Err(error) =
            self.file.write_all(format!("{line}\n").as_bytes()).and_then(|()| self.write_head(&head))
        {
            // If this fails too, the next record finds the length changed.
            self.file.set_len(self.length).ok();
            return Err(error);
        }
        (self.head, self.length) = (head, self.length + line.len() as u64 + 1);
        Ok(())
    }

    fn write_head(&self, head: &Head) -> io::Result<()> {
        self.head_file.write_all_at(format!("{:HEAD_SIZE$}\n", serde_json::to_string(head)?).as_bytes(), 0)
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        let path = |age| self.name.path(age);
        // Files move only as far as the first free name, so a rotation that was cut short loses nothing.
        let free = (1..=OLDER_FILES).find(|age| !path(*age).exists());
        if free.is_none()
            && let Some(first) = first_in(File::open(path(OLDER_FILES - 1))?)?
        {
            self.head.first = first;
            self.write_head(&self.head)?;
        }
        (0..free.unwrap_or(OLDER_FILES)).rev().try_for_each(|age| fs::rename(path(age), path(age + 1)))?;
        self.file = open_current(&self.name)?;
        (self.inode, self.length) = (self.file.metadata()?.ino(), 0);
        Ok(())
    }
}

fn open_current(name: &Log) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(name.path(0))?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"))
    }
}

/// Ends the file with a whole line, and returns what had to be cut off for that.
fn mend(mut file: &File) -> io::Result<Option<Vec<u8>>> {
    let Some(fragment) = from_the_end(file, |line| Some(line.to_vec()))?.filter(|line| !line.is_empty())
    else {
        return Ok(None);
    };
    if number(&fragment).is_some() {
        return file.write_all(b"\n").map(|()| None);
    }
    file.set_len(file.metadata()?.len() - fragment.len() as u64).map(|()| Some(fragment))
}

fn number(line: &[u8]) -> Option<u64> {
    serde_json::from_slice::<Numbered>(line).ok().map(|record| record.seq)
}

fn last_record(file: &File) -> io::Result<Option<(u64, String)>> {
    from_the_end(file, |line| Some((number(line)?, hash(line))))
}

fn first_record(name: &Log) -> io::Result<Option<u64>> {
    files::open_all(name)?.into_iter().find_map(|part| first_in(part.file).transpose()).transpose()
}

fn first_in(file: File) -> io::Result<Option<u64>> {
    BufReader::new(file).split(b'\n').find_map(|line| line.map(|line| number(&line)).transpose()).transpose()
}

/// What `pick` makes of the last line that it takes, reading no more of the file than that needs.
fn from_the_end<T>(file: &File, pick: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
    let (length, mut window) = (file.metadata()?.len(), 4096);
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let lines: Vec<&[u8]> = tail.split(|byte| *byte == b'\n').skip(usize::from(start > 0)).collect();
        match lines.into_iter().rev().find_map(&pick) {
            None if start > 0 => window *= 4,
            found => return Ok(found),
        }
    }
}
