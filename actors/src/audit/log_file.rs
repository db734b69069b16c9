//! The audit log on disk: JSON Lines, each record carrying the hash of the line before it.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Event;
use crate::SessionId;

/// The log's name in the state directory.
pub const FILE_NAME: &str = "audit.log";
/// The `v` of every record.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Record<'a> {
    v: u32,
    seq: u64,
    time: String,
    session: Option<&'a SessionId>,
    #[serde(flatten)]
    event: &'a Event,
    /// SHA-256 of the previous record's line, without its newline.
    prev: Option<&'a str>,
}

#[derive(Deserialize)]
struct Numbered {
    seq: u64,
}

pub struct LogFile {
    path: PathBuf,
    file: File,
    last_seq: u64,
    last_hash: Option<String>,
    /// The file may end in a part of a record, after a crash or a full disk.
    mid_line: bool,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let last = last_record(&file)?;
        let mid_line = ends_mid_line(&file)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            last_seq: last.as_ref().map_or(0, |last| last.0),
            last_hash: last.map(|last| last.1),
            mid_line,
        })
    }

    pub fn append(&mut self, session: Option<&SessionId>, event: &Event) -> io::Result<()> {
        if self.file.metadata()?.nlink() == 0 {
            *self = Self::open(&self.path)?;
        }
        let record = Record {
            v: FORMAT_VERSION,
            seq: self.last_seq + 1,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            session,
            event,
            prev: self.last_hash.as_deref(),
        };
        let line = escape_unprintable(&serde_json::to_string(&record)?);
        let lead = if self.mid_line && ends_mid_line(&self.file)? { "\n" } else { "" };
        let written = self.file.write_all(format!("{lead}{line}\n").as_bytes());
        self.mid_line = written.is_err();
        written?;
        (self.last_seq, self.last_hash) = (record.seq, Some(hash(line.as_bytes())));
        Ok(())
    }
}

/// Writes as `\uXXXX` each character that could move a terminal's cursor, or reorder or hide text. The
/// result of escaping JSON is the same JSON.
pub fn escape_unprintable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let invisible = matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if letter.is_control() || invisible {
            // Writing to a `String` cannot fail.
            write!(escaped, "\\u{:04x}", u32::from(letter)).ok();
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

fn hash(line: &[u8]) -> String {
    hex::encode(Sha256::digest(line))
}

fn ends_mid_line(file: &File) -> io::Result<bool> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte != *b"\n")
}

/// The number and hash of the last whole record, reading no more of the file than it takes.
fn last_record(file: &File) -> io::Result<Option<(u64, String)>> {
    let length = file.metadata()?.len();
    let mut window = 4096;
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let lines: Vec<&[u8]> = tail.split(|byte| *byte == b'\n').skip(usize::from(start > 0)).collect();
        let parse = |line: &&[u8]| {
            serde_json::from_slice::<Numbered>(line).ok().map(|record| (record.seq, hash(line)))
        };
        match lines.iter().rev().find_map(parse) {
            None if start > 0 => window *= 4,
            found => return Ok(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn numbering_and_chain_go_on_past_a_line_cut_anywhere() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        let append = |size| {
            LogFile::open(&path)
                .unwrap()
                .append(None, &Event::PathProtect { path: "x".repeat(size) })
                .unwrap()
        };
        append(10_000);
        append(1);
        let whole = std::fs::read_to_string(&path).unwrap();
        for cut in whole.find('\n').unwrap()..=whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            append(2);
            let text = std::fs::read_to_string(&path).unwrap();
            assert!(text.starts_with(&whole[..cut]));
            let mut previous = Value::Null;
            let records =
                text.lines().filter_map(|line| Some((line, serde_json::from_str::<Value>(line).ok()?)));
            for (index, (line, record)) in records.enumerate() {
                assert_eq!((&record["seq"], &record["prev"]), (&Value::from(index + 1), &previous));
                previous = hash(line.as_bytes()).into();
            }
            assert!(text.lines().last().unwrap().contains("\"xx\""));
        }
    }

    #[test]
    fn escaped_json_is_printable_and_means_the_same() {
        let text = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}é\n";
        let escaped = escape_unprintable(&serde_json::to_string(text).unwrap());
        assert_eq!(escaped, r#""a\u001b[2J\u009b\u007f\u202eé\n""#);
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
