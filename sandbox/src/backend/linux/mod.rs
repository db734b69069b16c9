//! The kernel mechanisms with which the Linux backends enforce a plan.

pub mod bwrap_arguments;
pub mod capabilities;
pub mod landlock;
pub mod mounts;
pub mod preconditions;
pub mod seccomp;
