//! The daemon's supervisor tree. [`supervision::spec`] declares it; each actor has a module, with the resource it
//! owns, and the other modules are what actors share.

#![forbid(unsafe_code)]
// `eprintln!` blocks on a disk that hangs, and panics on one that is full; `daemon_log` does neither.
#![deny(clippy::print_stderr)]

pub mod agent_state;
pub mod audit;
mod blocking;
mod boundary;
mod cgroup;
mod channel;
mod child;
mod control;
mod daemon;
mod exec;
mod first_process;
mod network_files;
mod network_log;
mod outcome;
mod path_changes;
mod path_guard;
#[cfg_attr(not(target_os = "linux"), path = "no_path_watcher.rs")]
mod path_watcher;
mod proxy;
pub mod redact;
mod redactor;
mod refusals;
mod registry;
mod root;
mod sandbox;
mod scratch;
mod secrets;
mod session;
mod session_folder;
mod session_id;
mod spares;
mod spawner;
pub mod supervision;
pub mod terminal;
mod tool;
pub mod tool_protocol;
mod tool_socket;
mod trusted_program;

pub use blocking::unblock;
pub use channel::{Channel, Receiver, Sender, registered};
pub use control::Serve;
pub use daemon::Daemon;
pub use outcome::{Outcome, status};
pub use registry::{Admission, AdmissionError, Principal, Started};
pub use root::{Config, StateCheck};
pub use session::{FirstLook, InForce, LastWords, SessionEvent, SessionHandle, SessionInfo};
pub use spawner::HELPER_ARGUMENT;

pub use self::session_id::SessionId;
