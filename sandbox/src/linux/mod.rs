//! The Linux namespace backend.
//!
//! The daemon keeps one [`helper`] process. For each sandbox the helper forks a PID 1, which builds the
//! sandbox around itself (`init`), starts the command and watches over it (`monitor`).

mod command;
mod devices;
mod filesystem;
pub mod helper;
mod id_map;
mod inherited;
mod init;
mod landlock;
mod monitor;
mod mount;
mod network;
mod repair;
mod scratch;
mod seccomp;
mod stdio;
mod veil;
mod verify;

pub(crate) use devices::is_own_device;
pub use inherited::raise_own_limits;
