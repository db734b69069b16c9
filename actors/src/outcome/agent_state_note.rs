//! The notes about saving an agent's state.

use std::{fmt, io};

use airlock_base::AbsPath;

/// One of the two sides that changed the same file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConflictSide {
    Session,
    /// The host, or another session.
    Other,
}

/// Where the files of a stand-in are, after some of them could not be saved.
#[derive(Clone)]
pub enum UnsavedFiles {
    /// The files stay in this folder, and the agent's next launch saves them.
    Retried(AbsPath),
    /// The files are in this folder, for the user to recover.
    Kept(AbsPath),
}

/// A note for the user about saving an agent's state.
pub enum StateNote {
    /// Both sides changed `path`. The earlier change, by `overwritten`, is kept in `backup`.
    Conflict {
        path: AbsPath,
        overwritten: ConflictSide,
        backup: AbsPath,
    },
    /// The session left `path` damaged. Its version is kept in `backup`, unless it is blank.
    Damaged {
        path: AbsPath,
        backup: Option<AbsPath>,
    },
    /// The entry was discarded.
    Refused(AbsPath),
    /// The entry was saved only to the workspace's private layer.
    OnlyInLayer(AbsPath),
    LoginsWithheld {
        path: AbsPath,
        names: Vec<String>,
    },
    /// The session's change to the login in this file is not known to be for the host's account.
    OtherAccount(AbsPath),
    /// The field is the cause, with the next step.
    LoginPageNotOpened(String),
    SettingsWithheld {
        path: AbsPath,
        keys: Vec<String>,
    },
    /// The session's copy of this settings file lost most of its keys.
    KeysLost(AbsPath),
    NotSaved {
        path: AbsPath,
        error: io::Error,
        files: UnsavedFiles,
    },
    StandInLost(AbsPath),
    StandInNotRemoved {
        root: AbsPath,
        error: io::Error,
    },
    LocksNotReleased {
        folder: AbsPath,
        error: io::Error,
    },
    /// The agent renewed its login under a lock that the host could not see.
    UnsharedLock,
    RecoveryScanFailed(io::Error),
    RecoveryFailed {
        root: AbsPath,
        error: io::Error,
    },
    /// A note about a stand-in that an earlier session left unsaved.
    OfEarlierSession {
        session: String,
        note: Box<StateNote>,
    },
}

impl fmt::Display for StateNote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict { path, overwritten: ConflictSide::Session, backup } => write!(
                out,
                "{path} was changed again after the session changed it; the later change wins, and the \
                 session's is in {backup}"
            ),
            Self::Conflict { path, overwritten: ConflictSide::Other, backup } => write!(
                out,
                "{path} had been changed outside the session too; the session's later change wins, and the \
                 earlier one is in {backup}"
            ),
            Self::Damaged { path, backup } => {
                write!(
                    out,
                    "the session left {path} empty, blanked or half-written, so the last good \
                     version is kept; if you meant to log out or to empty it, do that outside the sandbox"
                )?;
                match backup {
                    Some(backup) => write!(out, "; the session's is in {backup}"),
                    None => Ok(()),
                }
            }
            Self::Refused(path) => write!(
                out,
                "{path} was not kept, as a later run outside the sandbox could act on it; if you want it, \
                 create it there"
            ),
            Self::OnlyInLayer(path) => write!(
                out,
                "{path} was not kept on the host, as a run outside the sandbox could act on it; only later \
                 sessions in this workspace have it"
            ),
            Self::LoginsWithheld { path, names } => write!(
                out,
                "these logins in {path} were not kept, as they are not known to be harmless: {}; if you want \
                 them, log in outside the sandbox",
                names.join(", ")
            ),
            Self::OtherAccount(path) => write!(
                out,
                "the session's login was not saved to {path}, as it is not known to be for the account that \
                 you were logged in to; to change accounts, log in outside the sandbox"
            ),
            Self::LoginPageNotOpened(cause) => write!(out, "the agent's login page was not opened: {cause}"),
            Self::SettingsWithheld { path, keys } => write!(
                out,
                "these changes to {path} were not kept, as they are not known to be harmless: {}; \
                 if you want them, make them outside the sandbox",
                keys.join(", ")
            ),
            Self::KeysLost(path) => {
                write!(out, "the session's copy of {path} lost most of its keys; the host's file keeps them")
            }
            Self::NotSaved { path, error, files } => {
                write!(out, "the session's changes to {path} were not saved ({error}); ")?;
                match files {
                    UnsavedFiles::Retried(folder) => write!(
                        out,
                        "the agent's next launch saves them, and until then its files are in {folder}"
                    ),
                    UnsavedFiles::Kept(folder) => write!(out, "its files are in {folder}"),
                }
            }
            Self::StandInLost(root) => write!(
                out,
                "{root} was removed or moved during the session, so the agent's new history and \
                 files are not saved; if you move it back, the agent's next launch saves them"
            ),
            Self::StandInNotRemoved { root, error } => write!(out, "cannot remove {root}: {error}"),
            Self::LocksNotReleased { folder, error } => {
                write!(out, "cannot release the agent's locks in {folder}: {error}")
            }
            Self::UnsharedLock => out.write_str(
                "the agent renewed its login under a lock that only this session saw, as seccomp cannot pass \
                 calls to Airlock here; if the host or another session renewed it at that moment, \
                 log in again",
            ),
            Self::RecoveryScanFailed(error) => {
                write!(out, "cannot look for agent state that earlier sessions left unsaved: {error}")
            }
            Self::RecoveryFailed { root, error } => write!(
                out,
                "cannot save the agent's state in {root} ({error}); take what you need from it, and remove it"
            ),
            Self::OfEarlierSession { session, note } => {
                write!(out, "from the earlier session {session}: {note}")
            }
        }
    }
}
