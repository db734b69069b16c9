//! The stand-ins for an agent's state folders, and the actor that owns them.
//!
//! An agent saves a file by renaming it within its state folder, so that folder must be writable. But the folder's
//! content decides what the agent runs the next time, with or without a sandbox. The sandbox therefore gets a stand-in
//! instead: a folder with the host's subfolders mounted in it, and with copies of the host's files. Only what the
//! profile lists is saved back to the host.

mod actor;
mod copies;
mod damaged_file;
mod error;
mod file_watch;
mod files;
mod locks;
mod manifest;
mod provider_login;
mod recovery;
mod report;
mod stand_in;

pub use self::actor::{ServeLocks, start};
pub use self::provider_login::{LoginBrowser, ProviderLogin, connect_login};
pub use self::recovery::recover_agent_state;
