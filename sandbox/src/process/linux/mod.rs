//! The helper and the first processes on Linux.
//!
//! The `namespaces` backend runs `init`. The `bwrap` backend runs `bwrap`. The `landlock` and `none` backends run
//! `keeper`.

mod broker_setup;
pub mod bwrap;
mod confine;
mod helper;
mod id_map;
mod init;
mod keeper;
pub mod network;
mod streams;

pub use self::helper::Helper;
pub use self::id_map::IdMaps;
pub use self::streams::has_input_file;
