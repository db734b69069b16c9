//! Inspects git repositories without running git, which would obey files that a sandbox may have written.

mod config;
mod repository;

pub use self::config::GitConfig;
pub(crate) use self::config::user_config_files;
pub use self::repository::Repository;
pub(crate) use self::repository::{BULK_FOLDERS, dotenv_search};
