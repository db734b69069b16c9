//! The processes that build and run a sandbox.
//!
//! The daemon starts one [`helper`], which forks the *first process* of each sandbox. The first process starts the
//! command, and monitors it until every process of the sandbox has ended. There are two kinds of first process:
//!
//! - A *PID 1* runs inside the sandbox's namespaces. It builds the sandbox around itself (`linux::init`), or is started
//!   by bubblewrap (`linux::bwrap`).
//! - A *keeper* stays outside a sandbox that has no namespaces (`keeper`).

mod command;
pub(crate) mod first_process;
pub mod helper;
mod keeper;
pub(crate) mod limits;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "macos")]
mod macos;
pub(crate) mod monitor;
pub mod probe;
mod stdio;

pub use self::limits::raise_own_limits;
#[cfg(target_os = "linux")]
pub use self::linux::{bwrap, has_input_file};
pub use self::stdio::open_pty;

#[cfg(target_os = "linux")]
pub(crate) use self::monitor::{ChangeRecorder, GrantReceiver};
