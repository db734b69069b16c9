//! The sandbox: path rules become a [`Plan`], and a backend makes the kernel enforce that plan.
//!
//! Everything here is synchronous. Each module depends only on the modules above it in this table.
//!
//! | Module      | Contents                                                                              |
//! |-------------|---------------------------------------------------------------------------------------|
//! | [`sys`]     | System calls, for Linux and for macOS. The only module with `unsafe` code.            |
//! | `held_names`, `hold_reason` | The built-in list of held names, and why a file is held.            |
//! | `secret_names`, `tool_folders` | The names of files with secrets, and where tools keep their state. |
//! | `scan`      | Reading folders that a sandbox can write: listings and git objects.                   |
//! | [`secrets`] | Finds the files that are secrets by their kind, and makes copies without the secrets. |
//! | `plan`      | [`FsPolicy`] to [`Plan`], as plain values. Nothing on the host is changed.            |
//! | `backend`   | The backends, their gaps, and their mechanisms: mounts, Landlock, seccomp, Seatbelt.  |
//! | [`launch`]  | The messages between the daemon, the helper and a sandbox's first process.            |
//! | [`write_protocol`] | The messages between the write broker and the daemon.                         |
//! | [`placeholder`] | How to recognize the placeholder of a held file.                                 |
//! | `broker`    | Serves the system calls that a seccomp filter intercepts, such as writes. Linux only. |
//! | [`process`] | The programs that call all of the above: the helper, PID 1, the keeper and the probe. |
//! | [`containers`] | A session's container engine, in a sandbox of its own.                            |

mod backend;
#[cfg(target_os = "linux")]
mod broker;
pub mod containers;
mod error;
mod held_names;
mod hold_reason;
pub mod launch;
pub mod placeholder;
mod plan;
pub mod process;
mod scan;
mod secret_names;
pub mod secrets;
pub mod sys;
mod tool_folders;
pub mod write_protocol;

#[cfg(all(target_os = "linux", any(test, feature = "fuzz")))]
pub use self::broker::FuzzedTree;

/// The facilities that have one interface, and separate implementations for Linux and macOS.
pub mod platform {
    pub use crate::process::limits::cgroup;
    pub use crate::sys::os::{SignalQueue, this_process};
}

pub use self::backend::{Backend, BackendSelection, BackendSupport, Gap, GapKind, Requirements, seatbelt};
pub use self::held_names::{HeldSettings, TEMPORARY_PREFIX, held_paths_starting_with};
pub use self::hold_reason::HoldReason;
pub use self::plan::{
    Access, EntryKind, FolderWatcher, FsPolicy, GrantError, GrantPlanner, Guard, GuardRecord, GuardScanner,
    GuardedPath, Hold, HostFacts, Layer, LayerPolicy, LayerRules, LayerStorage, LiveMask, MaskChange,
    MaskEntries, MaskUpdate, Mount, MountKind, NeedsRestart, Origin, OtherCheckouts, OverlayMode, PathAccess,
    PathDecision, PathRule, Pattern, PatternError, Plan, PlanError, PlannedGrant, ScanScope, Source, Stub,
    Verdict, View, Visibility, WriteGrant, WriteRules, is_git_folder_name,
};
pub use self::process::limits::{DefaultLimits, Resources};
pub use self::process::probe;
pub use self::scan::{
    FolderLister, Listing, NotableEntry, OpenFolder, open_regular, open_regular_no_symlinks,
    open_regular_no_symlinks_with, read_at_most,
};
pub use self::secret_names::may_have_kind;
pub use self::tool_folders::ToolFolders;
