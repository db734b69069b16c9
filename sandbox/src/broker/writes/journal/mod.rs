//! Records each change in the session's journal: the old state before the change is made, and the new state after it.
//!
//! `recording` decides what a change needs saved, and `changes` and `moves` apply that to each kind of call. Writes to
//! an open file pass by the broker, so `open_files` watches for the file to be closed, and records the result.
//! `interrupts` serves the daemon's checkpoints and pauses.

mod changes;
mod interrupts;
mod moves;
mod names;
mod open_files;
mod rebuildable;
mod recording;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use airlock_base::{AbsPath, framing};
use airlock_journal::file::Place;
use airlock_journal::log::LogWriter;
use rustix::process::Pid;

use self::open_files::Sealing;
use self::recording::State;
use super::areas::Areas;
use super::daemon::Daemon;
use super::handler::WriteHandler;
use super::lookup::Entry;
use crate::plan::WriteRules;
use crate::process::ChangeRecorder;
use crate::sys::linux::this_process;
use crate::write_protocol::{FromBroker, JournalRequest, JournalStart};

/// An entry that a call changes, with its judged path.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub place: Place<'a>,
    pub path: &'a AbsPath,
}

impl<'a> Target<'a> {
    pub fn new(entry: &'a Entry, path: &'a AbsPath) -> Self {
        Self { place: entry.place(), path }
    }

    /// The file of the broker's descriptor `file`.
    pub fn of_file(file: &'a OwnedFd, path: &'a AbsPath) -> Self {
        Self { place: Place::of(file), path }
    }
}

/// A broker's way to its session's journal. It connects at the first change, so that a launch pays nothing.
#[derive(Default)]
pub struct JournalLink {
    /// The inner `None` means that the session has no journal.
    recorder: OnceLock<Option<Arc<Recorder>>>,
    joining: Mutex<()>,
}

struct Recorder {
    log: LogWriter,
    session_rules: Option<WriteRules>,
    areas: Arc<Areas>,
    daemon: Arc<Daemon>,
    /// Locked from a change's first record to its last, so that the log has the order in which changes happened.
    state: Mutex<State>,
    /// Wakes the thread that watches the open files.
    file_opened: Condvar,
    /// Wakes the calls that wait for an interrupt to end.
    interrupt_ended: Condvar,
    is_paused: AtomicBool,
    /// Whether `State::outward_links` has ever had an entry.
    has_outward_links: AtomicBool,
}

impl JournalLink {
    fn recorder(&self, handler: &WriteHandler) -> io::Result<Option<&Recorder>> {
        if self.recorder.get().is_none() {
            let _joining = self.joining.lock().unwrap_or_else(PoisonError::into_inner);
            if self.recorder.get().is_none() {
                let recorder = Recorder::join(handler)?;
                self.recorder.get_or_init(|| recorder);
            }
        }
        Ok(self.joined())
    }

    fn joined(&self) -> Option<&Recorder> {
        self.recorder.get()?.as_deref()
    }
}

impl ChangeRecorder for JournalLink {
    fn has_paused(&self, command: Pid) -> bool {
        self.joined().is_some_and(|recorder| {
            recorder.is_paused.load(Ordering::SeqCst) || !this_process::is_stopped(command)
        })
    }

    fn flush(&self, is_any_process_left: bool) {
        if let Some(recorder) = self.joined() {
            recorder.seal_all(if is_any_process_left { Sealing::Closed } else { Sealing::All });
        }
    }
}

impl Recorder {
    fn join(handler: &WriteHandler) -> io::Result<Option<Arc<Self>>> {
        let Some(interrupts) = handler.daemon.request(&FromBroker::Journal(JournalRequest::Join), &[])?
        else {
            return Ok(None);
        };
        let (JournalStart { marker, session_rules }, mut fds) = framing::receive(interrupts.as_fd())?;
        let recorder = Arc::new(Self {
            log: LogWriter::new(fds.pop().ok_or(io::ErrorKind::InvalidData)?.into(), marker),
            session_rules,
            areas: handler.areas.clone(),
            daemon: handler.daemon.clone(),
            state: Mutex::new(State::new(handler.started)),
            file_opened: Condvar::new(),
            interrupt_ended: Condvar::new(),
            is_paused: AtomicBool::new(false),
            has_outward_links: AtomicBool::new(false),
        });
        recorder.spawn(Self::watch_open_files)?;
        recorder.spawn(move |recorder| recorder.serve_interrupts(&interrupts))?;
        Ok(Some(recorder))
    }

    /// A panic on the new thread ends the sandbox.
    fn spawn(self: &Arc<Self>, run: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let recorder = self.clone();
        self.daemon.spawn_thread("airlock-journal", move |_| {
            run(&recorder);
            Ok(())
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells the user why a change of `path` is refused or not recorded.
fn report_failure(daemon: &Daemon, path: &AbsPath, error: &io::Error) {
    let report = JournalRequest::ReportFailure { path: path.clone(), cause: error.to_string() };
    // The request fails only if the daemon is gone, which ends the sandbox.
    daemon.request(&FromBroker::Journal(report), &[]).ok();
}
