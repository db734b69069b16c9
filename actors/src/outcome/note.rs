//! The notes that a session's user reads when the session ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, io};

use airlock_base::AbsPath;
use airlock_journal::JournalError;
use airlock_policy::spec::GIT_SSH_TOOL;
use airlock_policy::spec::Grant;
use parking_lot::Mutex;

use super::agent_state_note::StateNote;
use super::layer_note::LayerNote;

/// The most notes that one collection keeps.
const MAX_NOTES: usize = 50;
/// The most refused paths that one note names.
const MAX_NAMED_PATHS: usize = 5;

/// A key of the policy's `network` section.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkSetting {
    Domains,
    Hosts,
    LocalPorts,
    Ports,
}

/// One line of the report at the end of a session.
pub enum Note {
    /// A hidden path appeared or was replaced, and was hidden again.
    PathProtected {
        path: AbsPath,
        is_new: bool,
    },
    /// A path that the policy protects appeared, and was never protected.
    PathUnprotected(AbsPath),
    FolderNotWatched(AbsPath),
    PathScanTimedOut,
    /// The offer to review the workspace's held changes.
    HeldChanges(String),
    HoldFailed {
        path: Option<String>,
        cause: String,
    },
    /// The old state of `path` could not be recorded.
    NotJournaled {
        path: String,
        cause: String,
    },
    CheckpointFailed(JournalError),
    /// The write broker refused changes of `paths` because of `rule`.
    WritesRefused {
        tool: Option<String>,
        rule: String,
        paths: Vec<String>,
    },
    /// The session tried to change `paths`, which are in no writable folder. The policy line `rule` would allow that.
    WritesOutside {
        rule: String,
        paths: Vec<String>,
    },
    /// The session asked for this with `airlock request`, and nobody answered.
    Unanswered {
        grant: Grant,
        reason: String,
    },
    WorkspaceMoved(AbsPath),
    CpuLimit {
        seconds: u64,
    },
    MemoryLimit {
        bytes: u64,
        is_default: bool,
    },
    /// The kernel killed a process of the session, which was within its own limit.
    OutOfMemory,
    ProcessLimit {
        max: u64,
        is_default: bool,
    },
    LimitsUnknown(io::Error),
    /// The proxy refused `targets`. Adding `entries` to `setting` would allow them.
    ConnectionsRefused {
        tool: Option<String>,
        setting: NetworkSetting,
        targets: BTreeSet<String>,
        entries: BTreeSet<String>,
    },
    RouteRefused {
        host: String,
    },
    RouteHandshakeFailed {
        host: String,
    },
    MoreConnectionsRefused,
    /// The mode `observe` permitted connections that no rule allows.
    ConnectionsObserved,
    /// Why a commit or a tag got no signature.
    NotSigned(String),
    /// Why the paste key gave the agent no image.
    NotPasted(String),
    /// Why the container engine did not start, or ended before its session.
    ContainerEngineEnded(String),
    /// The entries of the workspace in which containers made changes.
    ContainerChangesDiscarded(Vec<String>),
    AgentState(StateNote),
    Layer(LayerNote),
    EndNotRecorded(io::Error),
    HistoryNotSaved(io::Error),
    /// Replaces the notes beyond [`MAX_NOTES`].
    Truncated,
}

impl From<StateNote> for Note {
    fn from(note: StateNote) -> Self {
        Self::AgentState(note)
    }
}

impl From<LayerNote> for Note {
    fn from(note: LayerNote) -> Self {
        Self::Layer(note)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RAISE_ADVICE: &str = "raise it if the work needs more";
        const CHECK_ADVICE: &str = "check it if you did not expect that";
        match self {
            Self::PathProtected { path, is_new } => {
                let change = if *is_new { "appeared" } else { "was replaced" };
                write!(
                    out,
                    "{path} {change} during the session and was unprotected until Airlock hid it; \
                     {CHECK_ADVICE}"
                )
            }
            Self::PathUnprotected(path) => {
                write!(out, "{path} appeared during the session, unprotected; {CHECK_ADVICE}")
            }
            Self::FolderNotWatched(folder) => write!(
                out,
                "{folder}, and perhaps other folders, could not be watched, so a new file to hide there stayed \
                 readable; the next session hides it"
            ),
            Self::PathScanTimedOut => out.write_str(
                "a file system does not answer, so the workspace was not checked for new protected files",
            ),
            Self::HeldChanges(reminder) => out.write_str(reminder),
            Self::HoldFailed { path: Some(path), cause } => {
                write!(out, "cannot hold the change of {path}: {cause}")
            }
            Self::HoldFailed { path: None, cause } => write!(out, "cannot hold a change: {cause}"),
            Self::NotJournaled { path, cause } => write!(
                out,
                "the session was refused a change of {path}, and perhaps others, because the old state could not \
                 be saved for undo: {cause}; if the disk is full, `airlock clean --all` frees the journals' space"
            ),
            Self::CheckpointFailed(error) => write!(out, "a prompt has no checkpoint: {error}"),
            Self::WritesRefused { tool, rule, paths } => {
                let who = tool.as_ref().map_or("the session".to_owned(), |tool| format!("the tool {tool}"));
                write!(out, "{who} was refused a change of {} by the rule {rule}", first_paths(paths))
            }
            Self::WritesOutside { rule, paths } => write!(
                out,
                "the session could not change {}; to allow that, add to the policy: fs: [{rule:?}]",
                first_paths(paths)
            ),
            Self::Unanswered { grant, reason } => {
                write!(out, "nobody answered the session's request for {grant}, whose reason was {reason:?}")
            }
            Self::ContainerEngineEnded(cause) => out.write_str(cause),
            Self::ContainerChangesDiscarded(names) => write!(
                out,
                "what containers wrote to the workspace was discarded: {}; to keep such files, have the container \
                 write them to /tmp or to a volume",
                first_paths(names)
            ),
            Self::WorkspaceMoved(path) => write!(out, "the workspace was moved to {path} during the session"),
            Self::CpuLimit { seconds } => {
                write!(out, "the limit resources.cpu killed a process after {seconds} s; {RAISE_ADVICE}")
            }
            Self::MemoryLimit { bytes, is_default } => {
                let default = if *is_default { "default " } else { "" };
                write!(
                    out,
                    "the {default}limit resources.memory killed a process at {} MiB; {RAISE_ADVICE}",
                    bytes >> 20
                )
            }
            Self::OutOfMemory => out.write_str(
                "the machine ran out of memory, and the kernel killed a process of the session; run less at once",
            ),
            Self::ProcessLimit { max, is_default } => {
                let default = if *is_default { "default " } else { "" };
                write!(
                    out,
                    "the {default}limit resources.max_pids refused a process or thread beyond {max}; {RAISE_ADVICE}"
                )
            }
            Self::LimitsUnknown(error) => {
                write!(out, "cannot determine whether the session reached a limit: {error}")
            }
            Self::ConnectionsRefused { tool, setting, targets, entries } => {
                let (targets, entries) = (comma_separated(targets), comma_separated(entries));
                // The tool for git over SSH has the session's hosts and local ports.
                match tool.as_ref().filter(|tool| *tool != GIT_SSH_TOOL) {
                    Some(tool) => write!(
                        out,
                        "the tool {tool} was refused {targets}; to allow that, add to that tool's policy: "
                    )?,
                    None => {
                        write!(out, "the session was refused {targets}; to allow that, add to the policy: ")?
                    }
                }
                match setting {
                    NetworkSetting::Domains => write!(out, "network: {{domains: [{entries}]}}"),
                    NetworkSetting::Hosts => write!(out, "network: {{hosts: {{{entries}}}}}"),
                    NetworkSetting::LocalPorts => write!(out, "network: {{local_ports: [{entries}]}}"),
                    NetworkSetting::Ports => write!(out, "network: {{ports: [{entries}]}}"),
                }
            }
            Self::RouteRefused { host } => write!(
                out,
                "the route to {host} refused requests; `airlock daemon logs` shows their methods and paths"
            ),
            Self::RouteHandshakeFailed { host } => write!(
                out,
                "a client of the route to {host} did not complete TLS; it must use https://, and trust \
                 $SSL_CERT_FILE"
            ),
            Self::MoreConnectionsRefused => out.write_str(
                "the session was refused more hosts than are listed; `airlock daemon logs` shows them",
            ),
            Self::ConnectionsObserved => out.write_str(
                "the session reached hosts that no rule allows, as it was only observed; `airlock learn` \
                 lists them",
            ),
            Self::NotSigned(cause) => write!(out, "a commit or a tag was not signed with your key: {cause}"),
            Self::NotPasted(cause) => write!(out, "no image was pasted: {cause}"),
            Self::AgentState(note) => note.fmt(out),
            Self::Layer(note) => note.fmt(out),
            Self::HistoryNotSaved(error) => write!(out, "the last screen is not stored: {}", error),
            Self::EndNotRecorded(error) => write!(out, "the end of the session is not recorded yet: {error}"),
            Self::Truncated => out.write_str("more notes were left out; see `airlock daemon logs`"),
        }
    }
}

fn first_paths(paths: &[String]) -> String {
    let more = if paths.len() > MAX_NAMED_PATHS { " and more" } else { "" };
    paths[..paths.len().min(MAX_NAMED_PATHS)].join(", ") + more
}

fn comma_separated(items: &BTreeSet<String>) -> String {
    Vec::from_iter(items.iter().map(String::as_str)).join(", ")
}

/// Collects notes from a session's actors and from their blocking threads. Clones share one collection.
///
/// The notes are keyed by their text, which sorts them and removes duplicates.
#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<BTreeMap<String, Note>>>);

impl Notes {
    pub fn add(&self, note: impl Into<Note>) {
        let mut notes = self.0.lock();
        // A session can cause any number of notes, and must not be able to keep its held changes from being named.
        let note = match note.into() {
            note if notes.len() < MAX_NOTES || matches!(note, Note::HeldChanges(_)) => note,
            _ => Note::Truncated,
        };
        notes.insert(note.to_string(), note);
    }

    pub fn extend(&self, notes: impl IntoIterator<Item = impl Into<Note>>) {
        notes.into_iter().for_each(|note| self.add(note));
    }

    pub fn take(&self) -> Vec<Note> {
        std::mem::take(&mut *self.0.lock()).into_values().collect()
    }
}
