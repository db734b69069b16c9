//! Inspects, opens and copies files that a session controls. Nothing here follows a symlink.

mod copy;
mod place;
mod status;
mod tree;

pub use self::copy::{copy_contents, reflink};
pub use self::place::{Place, with_owner_access};
pub use self::status::{FileId, Kind, Stamp, Status, now};
pub use self::tree::Tree;
