//! The sandbox: path rules become a [`Plan`], and a backend has the kernel enforce it.
//!
//! Everything here is synchronous. [`FsPolicy`] and [`Plan`] are plain values; [`process`] holds the
//! code that runs in the helper and as each sandbox's first process, and [`platform`] the part of it that differs by system.

mod backend;
mod dotenv;
mod git_objects;
mod guard_scan;
mod host;
pub mod launch;
#[cfg(target_os = "linux")]
pub mod linux;
mod listing;
#[cfg(target_os = "macos")]
pub mod macos;
mod mount_table;
mod open_folder;
mod own_devices;
mod plan;
pub mod probe;
pub mod process;
mod regular_file;
mod relocation;
mod resources;
mod rule;
pub mod seatbelt;
mod setup_error;
#[allow(unsafe_code)]
pub mod sys;
mod view;

pub use backend::{Ability, Backend, Choice, Gap, GapKind, Needs};
pub use dotenv::{DotEnv, is_dotenv_name};
pub use guard_scan::{GuardScanner, Guarded, Scope, Watches};
pub use host::Host;
#[cfg(target_os = "linux")]
pub use linux as platform;
pub use listing::{Listing, Search};
#[cfg(target_os = "macos")]
pub use macos as platform;
pub use open_folder::OpenFolder;
pub use plan::{Answer, Guard, Mount, MountKind, Plan, PlanError, Protection, Stub};
pub use regular_file::{open_exact, open_exact_for, open_regular, read_at_most};
pub use resources::Resources;
pub use rule::{Access, FsPolicy, Layer, PathRule, Source};
pub use view::{View, Visibility};
