//! Stores records so that several processes can append them, and a reader can skip one that is incomplete.
//!
//! A frame is the log's marker, the body's length and its CRC-32 (four little-endian bytes each), and the body, which
//! is a record in MessagePack. Each frame is appended with one `write`. The marker is random and no session knows it,
//! so no saved file can look like a frame.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::io::Errno;

use super::record::Record;

/// The bytes with which each frame of one log starts.
pub type Marker = [u8; 8];

const HEADER_SIZE: usize = 16;
const MAX_BODY_SIZE: usize = 1 << 20;

/// Appends to a log.
pub struct LogWriter {
    file: File,
    marker: Marker,
}

impl LogWriter {
    /// `file` must be open for appending.
    pub fn new(file: File, marker: Marker) -> Self {
        Self { file, marker }
    }

    /// Appends `records`. After an error, a reader may find any number of them.
    pub fn append(&self, records: &[Record]) -> io::Result<()> {
        self.write_frames(records).map(drop)
    }

    /// Appends `record`, and returns its offset. No other writer may share this writer's descriptor.
    pub(crate) fn append_with_offset(&self, record: &Record) -> io::Result<u64> {
        let length = self.write_frames(std::slice::from_ref(record))?;
        Ok((&self.file).stream_position()? - length)
    }

    /// Waits until the log is on the disk.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write_frames(&self, records: &[Record]) -> io::Result<u64> {
        let mut frames = Vec::with_capacity(512);
        for record in records {
            frames.extend(self.marker);
            frames.extend([0; HEADER_SIZE - size_of::<Marker>()]);
            let start = frames.len();
            rmp_serde::encode::write(&mut frames, record).map_err(io::Error::other)?;
            let (header, body) = frames.split_at_mut(start);
            if body.len() > MAX_BODY_SIZE {
                return Err(Errno::NAMETOOLONG.into());
            }
            header[start - 8..start - 4].copy_from_slice(&(body.len() as u32).to_le_bytes());
            header[start - 4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        }
        // A second `write` for the rest could follow another process's frame.
        if (&self.file).write(&frames)? < frames.len() {
            return Err(Errno::NOSPC.into());
        }
        Ok(frames.len() as u64)
    }
}

impl AsFd for LogWriter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Reads the records that a log had when the reader was created.
pub struct LogReader {
    file: BufReader<File>,
    marker: Marker,
    offset: u64,
    end: u64,
    body: Vec<u8>,
    /// Whether some frame has been skipped although it was written completely.
    pub is_damaged: bool,
}

impl LogReader {
    /// Starts at the frame at `offset`.
    pub fn new(mut file: File, marker: Marker, offset: u64) -> io::Result<Self> {
        let end = file.metadata()?.len();
        file.seek(SeekFrom::Start(offset))?;
        let file = BufReader::with_capacity(256 << 10, file);
        Ok(Self { file, marker, offset, end, body: Vec::new(), is_damaged: false })
    }

    /// The next record, with its offset.
    pub fn next_record(&mut self) -> io::Result<Option<(u64, Record)>> {
        while self.offset + HEADER_SIZE as u64 <= self.end {
            let (start, mut header) = (self.offset, [0; HEADER_SIZE]);
            self.file.read_exact(&mut header)?;
            let length = body_length(&header, self.marker);
            let frame_end = length.map(|length| start + (HEADER_SIZE + length) as u64);
            if let Some((length, frame_end)) = length.zip(frame_end.filter(|end| *end <= self.end)) {
                self.body.resize(length, 0);
                self.file.read_exact(&mut self.body)?;
                if let Some(record) = decode(&header, &self.body) {
                    self.offset = frame_end;
                    return Ok(Some((start, record)));
                }
            }
            self.skip_to_marker(start + 1)?;
            // A frame that a full disk has cut short belongs to a change that was refused.
            self.is_damaged |= self.offset >= frame_end.unwrap_or(start + HEADER_SIZE as u64);
        }
        Ok(None)
    }

    /// Reads only the record at `offset`.
    pub fn record_at(file: &File, marker: Marker, offset: u64) -> io::Result<Record> {
        let mut header = [0; HEADER_SIZE];
        file.read_exact_at(&mut header, offset)?;
        let mut body = vec![0; body_length(&header, marker).ok_or(ErrorKind::InvalidData)?];
        file.read_exact_at(&mut body, offset + HEADER_SIZE as u64)?;
        Ok(decode(&header, &body).ok_or(ErrorKind::InvalidData)?)
    }

    /// Moves to the first marker at or after `offset`, or else to the end.
    fn skip_to_marker(&mut self, mut offset: u64) -> io::Result<()> {
        let overlap = size_of::<Marker>() - 1;
        loop {
            self.file.seek(SeekFrom::Start(offset))?;
            let buffer = self.file.fill_buf()?;
            match memchr::memmem::find(buffer, &self.marker) {
                Some(position) => {
                    self.file.consume(position);
                    self.offset = offset + position as u64;
                    return Ok(());
                }
                None if buffer.len() <= overlap => {
                    self.offset = self.end;
                    return Ok(());
                }
                None => offset += (buffer.len() - overlap) as u64,
            }
        }
    }
}

fn body_length(header: &[u8; HEADER_SIZE], marker: Marker) -> Option<usize> {
    let length = u32::from_le_bytes(*header.strip_prefix(&marker)?.first_chunk()?) as usize;
    (length <= MAX_BODY_SIZE).then_some(length)
}

fn decode(header: &[u8; HEADER_SIZE], body: &[u8]) -> Option<Record> {
    header.ends_with(&crc32fast::hash(body).to_le_bytes()).then(|| rmp_serde::from_slice(body).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARKER: Marker = *b"MARKER!!";

    fn frame(time: i64) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        LogWriter::new(file.reopen().unwrap(), MARKER).append(&[Record::End(time)]).unwrap();
        std::fs::read(file.path()).unwrap()
    }

    /// The times of the records in `bytes`, and whether the log counts as damaged.
    fn read(bytes: &[u8]) -> (Vec<i64>, bool) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let mut reader = LogReader::new(file, MARKER, 0).unwrap();
        let mut times = Vec::new();
        while let Some((_, Record::End(time))) = reader.next_record().unwrap() {
            times.push(time);
        }
        (times, reader.is_damaged)
    }

    #[test]
    fn a_frame_that_was_cut_short_at_any_byte_costs_no_other_record() {
        for length in 0..frame(2).len() {
            let cut = &frame(2)[..length];
            assert_eq!(read(&[&frame(1), cut, &frame(3)].concat()), (vec![1, 3], false), "{length}");
            assert_eq!(read(&[&frame(1), cut].concat()), (vec![1], false), "{length}");
        }
    }

    #[test]
    fn a_changed_byte_costs_one_record_and_is_reported() {
        // A longer length cannot be told from a frame that was cut short.
        for position in (0..frame(2).len()).filter(|position| !(8..12).contains(position)) {
            let mut changed = frame(2);
            changed[position] ^= 0x40;
            assert_eq!(read(&[frame(1), changed, frame(3)].concat()), (vec![1, 3], true), "{position}");
        }
    }
}
