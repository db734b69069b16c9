//! The Linux half of `sys`.

#[allow(unsafe_code)]
mod calls;
pub mod mount;
mod process_set;
pub mod process_table;
pub mod seccomp_compiler;
#[allow(unsafe_code)]
mod seccomp_listener;
mod signal_queue;
pub mod this_process;

pub use self::calls::{
    bring_up_loopback, has_writers, landlock_version, map_mount_owners, owning_user_namespace,
    release_tracee, restrict_mounts, unshare_working_directory,
};
pub use self::process_set::ProcessSet;
pub use self::seccomp_listener::SeccompListener;
pub use self::signal_queue::SignalQueue;
