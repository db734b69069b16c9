//! The Linux backends.
//!
//! The daemon keeps one [`helper`] process, which forks each sandbox's first process. With namespaces that is a PID 1,
//! which builds the sandbox around itself (`init`), or has bubblewrap do it (`bwrap`). Without, it is a `keeper`. Each
//! starts the command and watches over it (`monitor`).

mod broker;
pub mod bwrap;
pub mod cgroup;
mod command;
mod descendants;
mod devices;
mod filesystem;
pub mod helper;
mod id_map;
mod inherited;
mod init;
mod keeper;
mod landlock;
mod monitor;
mod mount;
mod network;
pub mod probe;
mod repair;
mod scratch;
mod seccomp;
mod stdio;
mod veil;
mod verify;

pub(crate) use devices::is_own_device;
pub use inherited::raise_own_limits;
