//! The messages between a sandbox's write broker and the daemon.
//!
//! The broker makes ordinary changes itself. It passes each change of a held file to the daemon, which keeps the
//! session's versions. Every path is as it was at launch. The response to a request is a [`BrokerResponse`].

use std::ffi::OsString;

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Stamp};
use airlock_journal::log::{BlobName, Marker};
use airlock_journal::store::SaveMethod;
use serde::{Deserialize, Serialize};

use crate::plan::{Hold, PathRule, WriteRules};

/// The most files that count as a sandbox's own. Its further secrets are hidden from it like the host's.
pub const MAX_OWN_FILES: usize = 100_000;

/// The daemon's response: success, or the `errno` for the session's system call.
pub type BrokerResponse = Result<(), i32>;

/// A message from the broker to the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromBroker {
    /// The first message. Its descriptors are the rules' `holding_roots` as the sandbox has them mounted, and then the
    /// sandbox's user and mount namespaces if the daemon may join them. It gets a response only if the command
    /// [waits for that](crate::launch::BrokerStart::WaitForHeldFiles).
    Start,
    /// A request that concerns held files.
    Held(HeldRequest),
    /// A request that concerns the session's journal.
    Journal(JournalRequest),
    /// Asks for a descriptor that refers to the host's file at this path, where the sandbox has a version or a
    /// placeholder. The response has no descriptor if the host has no real file there.
    FindHostFile(AbsPath),
    /// The broker has refused a change. This is sent once for each path.
    Refused {
        /// The path of the change.
        path: AbsPath,
        /// The rule that forbids the change.
        rule: PathRule,
    },
    /// The sandbox has tried to change this path, which is in no writable folder. This is sent once for each path.
    ReadOnly(AbsPath),
    /// The sandbox is about to change this file, which has or had the name of a secret, or to give the file such a name.
    /// The file must not be hidden from the sandbox.
    OwnFileChanging(FileId),
    /// The sandbox has finished changing these files, and has left them with these stamps. There is no response.
    OwnFilesClosed(Vec<(FileId, Stamp)>),
    /// Git is about to store a loose object at this path. The request fails if that is the copy of a hidden file.
    CheckGitObject(AbsPath),
    /// The broker cannot continue, for this reason. There is no response.
    Failed(String),
}

/// A request that concerns held files.
#[derive(Debug, Serialize, Deserialize)]
pub enum HeldRequest {
    /// Open the session's version of a file, and respond with the descriptor.
    Open {
        /// The file.
        file: HeldFile,
        /// The flags of `open`.
        flags: u32,
        /// The mode for a new file, with the umask applied.
        mode: u32,
        /// What the session sees at the path now.
        current: Option<Contents>,
    },
    /// Give the session's version of a file new contents.
    Replace {
        /// The file.
        file: HeldFile,
        /// The new contents.
        contents: Contents,
        /// If the contents come from a rename of another held file, that file. The daemon removes it.
        source: Option<HeldFile>,
    },
    /// Make a file that the session wrote before its name was held the session's version, and take it off the host.
    Adopt {
        /// The file.
        file: HeldFile,
        /// Its contents.
        contents: Contents,
    },
    /// Remove a file from the session's view.
    Remove(HeldFile),
    /// Remove the session's version of a file whose name is no longer held.
    RemoveVersion(AbsPath),
    /// Pass on the changes that need no review.
    Settle {
        /// A git index that is about to take effect.
        new_index: Option<AbsPath>,
    },
    /// The session is about to make its first change that could move this git directory or its refs.
    RecordRepository(AbsPath),
    /// Fail with `EXDEV` if a move would put another repository's configuration in the place of the host's.
    CheckConfigMove {
        /// The configuration file now.
        from: AbsPath,
        /// Its path after the move.
        to: AbsPath,
    },
}

/// A request that concerns the session's journal.
#[derive(Debug, Serialize, Deserialize)]
pub enum JournalRequest {
    /// The broker is about to make its first change that a journal would cover. Unless the session has no journal, the
    /// response comes with a socket, on which the daemon sends a [`JournalStart`] and then any number of [`Interrupt`]s.
    Join,
    /// Save the contents of the file whose descriptor comes with the message.
    SaveBlob(BlobName, SaveMethod),
    /// Remove a blob, because the change that it was saved for has failed.
    RemoveBlob(BlobName),
    /// The broker has refused a change, because the old state could not be recorded.
    ReportFailure {
        /// The path of the change.
        path: AbsPath,
        /// The error.
        cause: String,
    },
}

/// What a broker needs to record changes. The log's descriptor comes with the message.
#[derive(Debug, Serialize, Deserialize)]
pub struct JournalStart {
    /// The log's marker.
    pub marker: Marker,
    /// For a tool's broker, the rules of the session's own sandbox. The tool records only what those would.
    pub session_rules: Option<WriteRules>,
}

/// Asks a broker to make no change for a while. A new socket comes with the message.
///
/// The broker sends `true` on that socket once the log has the state of every file, or `false` if it cannot stop the
/// processes. When the daemon sends `()` or closes
/// the socket, the broker saves the files that are still open, continues, and closes the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interrupt {
    /// The sandbox's processes keep running.
    Checkpoint,
    /// The sandbox's processes are stopped, so that they cannot write to the files that they have open either.
    Pause,
}

/// A file whose name is held.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldFile {
    /// The file's path.
    pub path: AbsPath,
    /// How it is held.
    pub hold: Hold,
}

/// The contents of a file, as the session sees them.
#[derive(Debug, Serialize, Deserialize)]
pub enum Contents {
    /// A regular file. A descriptor from which to read it comes with the message.
    File,
    /// A symlink with this target.
    Symlink(OsString),
}

/// A request to the helper: mount a session's version of a held file in its sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VersionMount {
    /// The position, in the rules' `holding_roots`, of the root that contains the file.
    pub root_index: usize,
    /// The file's path, written as if that root were `/`.
    pub path_in_root: AbsPath,
    /// The session's version, on the host. `None` removes an earlier version's mount.
    pub version: Option<AbsPath>,
}
