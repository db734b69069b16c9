//! A journal's checkpoints, and the undos that can still be reversed.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use airlock_base::{Context, escape_unprintable};
use serde::{Deserialize, Serialize};

use crate::JournalError;
use crate::changes::{Changes, Range};
use crate::file::now;
use crate::log::{Author, Checkpoint, CheckpointSource, Record, RestoreKind};
use crate::store::Journal;

/// Stands for the start of the session.
const START: &str = "start";
/// Stands for the newest checkpoint after which something has changed.
const LAST: &str = "last";
const MAX_NAME_LENGTH: usize = 100;

/// A name that a checkpoint can have.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CheckpointName(String);

impl TryFrom<String> for CheckpointName {
    type Error = JournalError;

    fn try_from(name: String) -> Result<Self, JournalError> {
        let is_valid = name.chars().count() <= MAX_NAME_LENGTH
            && !name.bytes().all(|byte| byte.is_ascii_digit())
            && ![START, LAST].contains(&name.as_str())
            && escape_unprintable(&name) == name;
        if is_valid { Ok(Self(name)) } else { Err(JournalError::BadCheckpointName(name)) }
    }
}

impl FromStr for CheckpointName {
    type Err = JournalError;

    fn from_str(name: &str) -> Result<Self, JournalError> {
        name.to_owned().try_into()
    }
}

impl Checkpoint {
    /// A checkpoint at the current time.
    pub fn new(source: CheckpointSource, name: Option<CheckpointName>) -> Self {
        Self { time: now(), source, name: name.map(|name| name.0) }
    }
}

/// A checkpoint, as `airlock checkpoint --list` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListedCheckpoint {
    /// The position among the session's checkpoints, from 1.
    pub number: usize,
    /// The name that it was given.
    pub name: Option<String>,
    /// When it was made, in RFC 3339.
    pub time: String,
    /// Who made it.
    pub by: CheckpointSource,
}

/// The points of a journal that a range can start at.
#[derive(Default)]
pub struct Timeline {
    /// Each checkpoint with its offset, and whether the session has changed anything before the next checkpoint.
    checkpoints: Vec<(u64, Checkpoint, bool)>,
    /// The undos that have not been reversed, oldest first. Each is the range of offsets that it has taken back, and
    /// ends at its own record.
    undos: Vec<std::ops::Range<u64>>,
}

impl Timeline {
    /// Reads the log of `journal`.
    pub fn read(journal: &Journal) -> Result<Self, JournalError> {
        let mut timeline = Self::default();
        let mut unfinished = None;
        journal.read(0, |offset, record| {
            match record {
                Record::Checkpoint(checkpoint) => timeline.checkpoints.push((offset, checkpoint, false)),
                Record::Before(Author::Session, ..) => {
                    timeline.checkpoints.last_mut().into_iter().for_each(|last| last.2 = true)
                }
                Record::RestoreStart { kind, back_to } => {
                    // An undo that follows an interrupted one continues it, and one redo reverses both.
                    if kind == RestoreKind::Undo && unfinished != Some(RestoreKind::Undo) {
                        timeline.undos.push(back_to.unwrap_or(offset)..offset);
                    }
                    unfinished = Some(kind);
                }
                Record::RestoreEnd { is_complete } => {
                    let reverses_undo = unfinished.take() == Some(RestoreKind::Redo) && is_complete;
                    timeline.undos.pop_if(|_| reverses_undo);
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(timeline)
    }

    /// The checkpoints, oldest first.
    pub fn checkpoints(&self) -> Vec<ListedCheckpoint> {
        let list = |(number, (_, checkpoint, _)): (usize, &(u64, Checkpoint, bool))| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(checkpoint.time.max(0) as u64);
            let time = humantime::format_rfc3339_millis(time).to_string();
            ListedCheckpoint { number, name: checkpoint.name.clone(), time, by: checkpoint.source }
        };
        (1..).zip(&self.checkpoints).map(list).collect()
    }

    /// The range of the newest undo that has not been reversed.
    pub fn last_undo(&self) -> Option<Range> {
        self.undos.last().map(|undo| Range::SinceUndo(undo.end))
    }

    /// The newest checkpoint called `name`. A session cannot take over a name that the user has given.
    fn named(&self, name: &str) -> Option<u64> {
        let named =
            self.checkpoints.iter().filter(|(_, checkpoint, _)| checkpoint.name.as_deref() == Some(name));
        let best = named.max_by_key(|(_, checkpoint, _)| checkpoint.source != CheckpointSource::Session);
        best.map(|(offset, ..)| *offset)
    }

    /// The newest checkpoint after which something has changed. The session's own checkpoints count only if there are
    /// no others.
    fn last_with_changes(&self, journal: &Journal, max_paths: usize) -> Result<u64, JournalError> {
        let is_users = |checkpoint: &Checkpoint| checkpoint.source != CheckpointSource::Session;
        let has_users = self.checkpoints.iter().any(|(_, checkpoint, _)| is_users(checkpoint));
        let mut has_records = false;
        for (offset, checkpoint, is_followed_by_records) in self.checkpoints.iter().rev() {
            has_records |= is_followed_by_records;
            let is_undone = self.undos.iter().any(|undo| undo.start < *offset && *offset < undo.end);
            if (is_users(checkpoint) || !has_users)
                && !is_undone
                && std::mem::take(&mut has_records)
                && Changes::read(journal, Range::Since(*offset), max_paths)?.has_any()
            {
                return Ok(*offset);
            }
        }
        Ok(0)
    }
}

impl Journal {
    /// The range since `checkpoint`, which is a number, a name, `start` or `last`. `None` means the start.
    pub fn range_since(&self, checkpoint: Option<&str>, max_paths: usize) -> Result<Range, JournalError> {
        let Some(text) = checkpoint.filter(|text| ![START, "0"].contains(text)) else {
            return Ok(Range::Since(0));
        };
        let timeline = Timeline::read(self)?;
        let offset = match text.parse::<usize>() {
            _ if text == LAST => Some(timeline.last_with_changes(self, max_paths)?),
            Ok(number) => timeline.checkpoints.get(number.wrapping_sub(1)).map(|(offset, ..)| *offset),
            Err(_) => timeline.named(text),
        };
        offset.map(Range::Since).ok_or_else(|| JournalError::NoSuchCheckpoint(text.to_owned()))
    }

    /// Adds a checkpoint to the journal of a session that has ended.
    pub fn add_checkpoint(&self, checkpoint: Checkpoint) -> Result<(), JournalError> {
        let records = [Record::End(self.deadline()?), Record::Checkpoint(checkpoint)];
        Ok(self.writer()?.append(&records).context("add the checkpoint to the journal")?)
    }
}
