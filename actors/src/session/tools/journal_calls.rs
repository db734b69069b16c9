//! Serves `airlock diff` and `airlock checkpoint` inside a session.
//!
//! The caller is untrusted and the work is the daemon's, so a session gets one call at a time, of a bounded size.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::{AbsPath, Context};
use airlock_journal::JournalError;
use airlock_journal::changes::{Changes, Diff, Format};
use airlock_journal::log::{Checkpoint, CheckpointSource};
use airlock_journal::store::Journal;
use airlock_journal::timeline::Timeline;
use airlock_sandbox::platform::this_process;
use tokio::sync::Mutex;

use crate::async_io::unblock;
use crate::exec::tool_protocol::{JournalCall, ToolReply};
use crate::outcome::Outcome;
use crate::sandbox::journal::{MAX_PATHS_IN_DAEMON, SessionJournal};

const MAX_CHECKPOINTS: usize = 10_000;
const MAX_DIFF_SIZE: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("this session has made {MAX_CHECKPOINTS} checkpoints, which is the limit")]
    TooManyCheckpoints,
}

pub struct JournalCalls {
    journal: Arc<SessionJournal>,
    /// The number of checkpoints that the session has made. It is locked during each call.
    checkpoints: Mutex<usize>,
}

impl JournalCalls {
    pub fn new(journal: Arc<SessionJournal>) -> Self {
        Self { journal, checkpoints: Mutex::new(0) }
    }

    /// Returns the reply, and the descriptor that goes with it.
    pub async fn serve(&self, call: JournalCall) -> (ToolReply, Option<OwnedFd>) {
        let result = self.run(call).await;
        result.unwrap_or_else(|error| (ToolReply::Ended(Outcome::with_note(1, error.to_string())), None))
    }

    async fn run(&self, call: JournalCall) -> Result<(ToolReply, Option<OwnedFd>), CallError> {
        let mut made = self.checkpoints.lock().await;
        if let JournalCall::AddCheckpoint(name) = &call {
            *made = Some(*made + 1)
                .filter(|made| *made <= MAX_CHECKPOINTS)
                .ok_or(CallError::TooManyCheckpoints)?;
            self.journal
                .clone()
                .add_checkpoint(Checkpoint::new(CheckpointSource::Session, name.clone()))
                .await?;
        }
        let session = self.journal.clone();
        let reply = unblock(move || {
            let journal = session.open_to_read()?;
            if let JournalCall::Diff { since, paths, format } = call {
                return write_diff(&journal, since.as_deref(), &paths, format);
            }
            let mut listed = Timeline::read(&journal)?.checkpoints();
            if matches!(call, JournalCall::AddCheckpoint(_)) {
                listed =
                    Vec::from_iter(listed.into_iter().rfind(|last| last.by == CheckpointSource::Session));
            }
            Ok((ToolReply::Checkpoints(listed), None))
        });
        Ok(reply.await?)
    }
}

fn write_diff(
    journal: &Journal,
    since: Option<&str>,
    paths: &[AbsPath],
    format: Format,
) -> Result<(ToolReply, Option<OwnedFd>), JournalError> {
    let changes =
        Changes::read(journal, journal.range_since(since, MAX_PATHS_IN_DAEMON)?, MAX_PATHS_IN_DAEMON)?;
    let mut file = File::from(this_process::anonymous_file().context("make a file for the diff")?);
    let mut out = Limited { inner: BufWriter::new(&file), room: MAX_DIFF_SIZE };
    let notes = Diff::new(&changes, paths)?.render(format, &mut out)?;
    out.flush().context("write the diff")?;
    drop(out);
    file.rewind().context("write the diff")?;
    Ok((ToolReply::Diff(notes), Some(file.into())))
}

/// A writer that fails once it has no room left.
struct Limited<W> {
    inner: W,
    room: usize,
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let too_large = || io::Error::other("inside a session a diff is limited to 64 MiB; name fewer paths");
        self.room = self.room.checked_sub(bytes.len()).ok_or_else(too_large)?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
