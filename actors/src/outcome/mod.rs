//! How a session or an exec ended, as reported to its client.

mod agent_state_note;
mod layer_note;
mod note;

use std::time::Duration;

use airlock_policy::spec::{Grant, SessionName};
use airlock_proxy::HostPattern;
use serde::{Deserialize, Serialize};

pub(crate) use self::agent_state_note::{ConflictSide, StateNote, UnsavedFiles};
pub(crate) use self::layer_note::LayerNote;
pub(crate) use self::note::{NetworkSetting, Note, Notes};
use crate::audit::SessionId;
use crate::supervision::{Reason, status};

/// The final result for a client, which prints the notes and exits with the status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The exit status.
    pub status: u8,
    /// Lines for standard error, not yet escaped.
    pub notes: Vec<String>,
    /// The command did not run, and a second attempt is likely to succeed.
    pub worth_retrying: bool,
    /// The keys of the gaps that kept the command from running because they are not accepted.
    pub unaccepted: Vec<String>,
    /// The session's id, if it ran an agent. A client at a terminal sums up that session's changes.
    pub agent_session: Option<SessionId>,
    /// Present if an operator has ended the session in order to start it again.
    pub restart: Option<Box<Restart>>,
}

/// What a session passes on to the session that restarts it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    /// The session's name.
    pub name: Option<SessionName>,
    /// How long the session was allowed to run.
    pub timeout: Option<Duration>,
    /// The paths and the ports that the operator has granted.
    pub granted: Vec<Grant>,
    /// The hosts that the operator has allowed (`true`) or denied (`false`), oldest first.
    pub hosts: Vec<(HostPattern, bool)>,
    /// The id of the agent's conversation, if the agent named one as it exited.
    pub conversation: Option<String>,
}

impl Outcome {
    /// An outcome with this status and no notes.
    pub fn silent(status: u8) -> Self {
        Self {
            status,
            notes: Vec::new(),
            worth_retrying: false,
            unaccepted: Vec::new(),
            agent_session: None,
            restart: None,
        }
    }

    /// An outcome with this status and one note.
    pub fn with_note(status: u8, note: String) -> Self {
        Self { notes: vec![note], ..Self::silent(status) }
    }

    /// The outcome for `subject`, which is "the session" or a tool.
    pub(crate) fn of(reason: &Reason, subject: &str) -> Self {
        let (status, note) = match reason {
            Reason::Exited(status) => return Self::silent(*status),
            Reason::Unenforced { lines, gap_keys } => {
                return Self {
                    notes: lines.clone(),
                    unaccepted: gap_keys.clone(),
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
                (status::REFUSED, format!("{subject} was ended because its caller disconnected"))
            }
            Reason::Failed { role, cause } => (
                status::REFUSED,
                format!("{subject} was ended because its {role:?} failed ({cause}); start it again"),
            ),
        };
        Self { worth_retrying: matches!(reason, Reason::Outdated(_)), ..Self::with_note(status, note) }
    }

    /// The outcome for a tool. If the session's command exited or timed out first, the tool's outcome is a disconnect,
    /// because the command's status is not the tool's.
    pub(crate) fn of_tool(reason: &Reason, session_is_ending: bool, tool: &str) -> Self {
        let is_interrupted = session_is_ending && matches!(reason, Reason::Exited(_) | Reason::TimedOut);
        Self::of(if is_interrupted { &Reason::Disconnected } else { reason }, tool)
    }
}
