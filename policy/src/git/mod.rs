//! Inspects git repositories without running git, which would obey files that a sandbox may have written.

mod repository;

pub use airlock_held::GitConfig;

pub use self::repository::Repository;
pub(crate) use self::repository::{held_scan, user_config_files, workspace_search};
