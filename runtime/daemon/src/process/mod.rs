//! The daemon's process: how it is detached from its launcher, how it runs, and how it is installed as a service.

mod detach;
mod run;
mod socket;
mod state_watch;
pub mod system_service;

pub use self::detach::serve_detached;
pub use self::run::serve;
