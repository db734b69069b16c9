//! The Linux backends.
//!
//! The daemon keeps one helper process, which forks each sandbox's first process. With namespaces that is a PID 1,
//! which builds the sandbox around itself (`init`), or has bubblewrap do it (`bwrap`). Without, it is a `keeper`. Each
//! starts the command and watches over it.

mod broker;
pub mod bwrap;
pub mod cgroup;
mod descendants;
mod devices;
mod filesystem;
pub(crate) mod helper;
mod id_map;
mod init;
mod keeper;
mod landlock;
mod mount;
mod network;
mod premises;
mod repair;
mod scratch;
mod seccomp;
mod seccomp_table;
mod signal_queue;
mod streams;
pub mod this_process;
mod veil;
mod verify;

pub(crate) use descendants::Family;
pub use signal_queue::SignalQueue;
pub use streams::has_input_file;
