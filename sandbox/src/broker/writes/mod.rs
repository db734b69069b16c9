//! The write broker, which makes every change in the writable folders on the sandbox's behalf.
//!
//! Landlock denies the sandbox all changes in those folders, and a seccomp filter passes each system call that could
//! change a file to this module. For each call, the broker:
//!
//! 1. copies the arguments once (`call`);
//! 2. resolves the path as the caller would, to a descriptor (`lookup`);
//! 3. finds the name of that descriptor (`areas`), and judges the name by the plan's rules (`judge`);
//! 4. acts on its own descriptors (`open`, `entries`, `rename`, `attributes`), or asks the daemon to (`held`);
//! 5. records the old and the new state around that action (`journal`).
//!
//! In the overlays of the private layer, it only checks the name (`layer`), and records nothing.
//!
//! A call outside those folders continues in the kernel. If the caller changes the path meanwhile, Landlock refuses
//! the call. Landlock does not cover attributes, so the broker makes those calls itself wherever the file is.
//!
//! Each call holds a lock that all the brokers of a workspace share. Most calls hold it shared. A call whose verdict
//! depends on the state of other files, or that changes the verdicts of other files, holds it exclusively.

mod areas;
mod attributes;
mod call;
mod daemon;
mod entries;
mod folders;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod git_objects;
mod handler;
mod held;
mod journal;
mod judge;
mod layer;
mod lookup;
mod open;
mod own_files;
mod read_only;
mod rename;
mod umasks;

pub use self::call::{intercepted_calls, unimplemented_calls};
pub use self::handler::{WriteHandler, WriteWorker};
