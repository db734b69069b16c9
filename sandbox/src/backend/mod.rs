//! The backends: which exist, which work on this machine, what each leaves unenforced, and how each enforces a plan.
//!
//! | Backend      | Mechanisms                                                        |
//! |--------------|-------------------------------------------------------------------|
//! | `namespaces` | `linux::mounts`, `linux::landlock`, `linux::seccomp` and the broker|
//! | `bwrap`      | `linux::bwrap_arguments`, and otherwise as `namespaces`            |
//! | `landlock`   | `relocation`, `linux::landlock`, `linux::seccomp` and the broker  |
//! | `seatbelt`   | `relocation` and `seatbelt`                                       |

pub(crate) mod airlock_folder;
mod gap;
mod kind;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
pub(crate) mod relocation;
pub mod seatbelt;
mod selection;
mod steps;

pub use self::airlock_folder::ToolAccess;
pub use self::gap::{Gap, GapKind, Requirements};
pub use self::kind::{Backend, BackendSupport};
pub use self::selection::BackendSelection;
