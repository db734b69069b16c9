//! Commands that run a roost or connect to one: `login`, `logout`, `token`, `org`, `roost`, `mcp connect`, and the
//! subcommands of `wing` that use the roost's directory.
//!
//! Only the arguments are defined here. The handlers are in a separate executable, `airlock-roost`, because loading
//! their code would slow down every launch.

mod account;
mod delegate;
mod directory;
mod server;

pub use self::account::{LoginArgs, OrgCommand, TokenCommand};
pub use self::delegate::{RoostCommand, RoostHandler, exec_roost_program};
pub use self::directory::DirectoryCommand;
pub use self::server::RoostServerCommand;
