//! How a session or an exec ended, as its client is told.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::supervision::Reason;

/// The exit statuses that are Airlock's own.
pub mod status {
    /// The command ran out of time.
    pub const TIMED_OUT: u8 = 124;
    /// Airlock refused or failed.
    pub const REFUSED: u8 = 125;
    /// The command cannot be executed.
    pub const NOT_EXECUTABLE: u8 = 126;
    /// There is no such command or tool.
    pub const NOT_FOUND: u8 = 127;
}

/// What the client does last: print the notes, and exit with the status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The exit status.
    pub status: u8,
    /// Lines for standard error, not yet escaped.
    pub notes: Vec<String>,
    /// Nothing ran, and asking again is likely to work.
    pub worth_retrying: bool,
    /// Nothing ran, and it would if these gaps were accepted.
    pub unaccepted: Vec<String>,
}

impl Outcome {
    /// An outcome with this status and nothing to say.
    pub fn silent(status: u8) -> Self {
        Self { status, notes: Vec::new(), worth_retrying: false, unaccepted: Vec::new() }
    }

    /// An outcome with this status and one note.
    pub fn saying(status: u8, note: String) -> Self {
        Self { notes: vec![note], ..Self::silent(status) }
    }

    /// The outcome for `subject`, which is "the session" or a tool.
    pub(crate) fn of(reason: &Reason, subject: &str) -> Self {
        let (status, note) = match reason {
            Reason::Exited(status) => return Self::silent(*status),
            Reason::Unenforced { lines, keys } => {
                return Self {
                    notes: lines.clone(),
                    unaccepted: keys.clone(),
                    ..Self::silent(status::REFUSED)
                };
            }
            Reason::Outdated(message) => (status::REFUSED, message.clone()),
            Reason::NotStarted { status, message } => (*status, message.clone()),
            Reason::TimedOut => (
                status::TIMED_OUT,
                format!("{subject} ran out of time; raise its timeout if it needs longer"),
            ),
            Reason::Revoked => {
                (status::REFUSED, "the session was revoked; `airlock daemon logs` shows when".to_owned())
            }
            Reason::Killed => {
                (status::REFUSED, "the session was killed; `airlock daemon logs` shows when".to_owned())
            }
            Reason::DaemonStopped => {
                (status::REFUSED, format!("the daemon was stopped, which ended {subject}; start it again"))
            }
            Reason::StateDirLost => (
                status::REFUSED,
                format!(
                    "the daemon's state directory was removed or moved, which ended {subject}; start it again"
                ),
            ),
            Reason::Disconnected | Reason::Finished => {
                (status::REFUSED, format!("{subject} was ended, as its caller has gone"))
            }
            Reason::Failed { role, cause } => (
                status::REFUSED,
                format!("{subject} was ended because its {role:?} failed ({cause}); start it again"),
            ),
        };
        Self { worth_retrying: matches!(reason, Reason::Outdated(_)), ..Self::saying(status, note) }
    }

    /// The outcome for a tool. If the session's own command ended first, that status is not the tool's.
    pub(crate) fn of_tool(reason: &Reason, session_is_ending: bool, tool: &str) -> Self {
        let cut_short = session_is_ending && matches!(reason, Reason::Exited(_) | Reason::TimedOut);
        Self::of(if cut_short { &Reason::Disconnected } else { reason }, tool)
    }
}

/// What a session's actors have to tell its user at the end.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<BTreeSet<String>>>);

impl Notes {
    const MOST: usize = 50;

    pub fn add(&self, note: String) {
        let mut notes = self.0.lock();
        let overflow = || "there is more; see `airlock daemon logs`".to_owned();
        let note = if notes.len() < Self::MOST { note } else { overflow() };
        notes.insert(note);
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}
