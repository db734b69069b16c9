//! The rules that Airlock adds by itself: the built-in bases `default`, `strict` and `none`.

pub(crate) mod environment;
pub(crate) mod files;
pub(crate) mod home_paths;
pub(crate) mod tool_folders;

pub use self::files::hidden_paths;
pub use self::home_paths::home_locations;
