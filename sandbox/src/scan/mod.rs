//! Reads files and folders that a sandbox may have written, or may be writing.

pub(crate) mod git_objects;
mod listing;
mod open_folder;
mod regular_file;

pub(crate) use self::listing::is_dependency_folder;
pub use self::listing::{FolderLister, Listing, NotableEntry};
pub use self::open_folder::OpenFolder;
pub use self::regular_file::{
    open_regular, open_regular_no_symlinks, open_regular_no_symlinks_with, read_at_most,
};
