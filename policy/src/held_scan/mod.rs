//! Finds the files that are held because held settings refer to them, such as a script that a hook runs.
//!
//! The built-in list of held names needs no search. These files have ordinary names, so each launch reads the settings
//! that the host has, and adds a `hold:` rule for each script that they name and for each symlink among them.

mod dotfiles;
mod scan;

pub(crate) use self::dotfiles::linked_from_home;
pub use self::scan::HeldScan;
