//! What held changes need to know about git.

pub mod config;
pub mod config_lock;
pub mod harmless_config;
pub mod harmless_files;
pub mod history;
pub mod unstage;
