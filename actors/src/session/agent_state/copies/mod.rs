//! Each kind of file that a stand-in has a copy of: how the copy is made, and how its changes are saved.

mod entries;
mod log_copy;
mod login;
mod plain_file;
mod settings;

pub use self::entries::Entries;
pub use self::login::Login;
pub use self::settings::Settings;
