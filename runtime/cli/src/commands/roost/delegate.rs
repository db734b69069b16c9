//! The interface between the command line and the `airlock-roost` executable.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use airlock_base::Context;

use super::account::{LoginArgs, OrgCommand, TokenCommand};
use super::directory::DirectoryCommand;
use super::server::RoostServerCommand;
use crate::error::Error;

/// The function in `airlock-roost` that runs a [`RoostCommand`].
pub type RoostHandler = fn(RoostCommand) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A parsed command that only `airlock-roost` can run.
pub enum RoostCommand {
    /// `airlock roost`.
    Roost(RoostServerCommand),
    /// `airlock login`.
    Login(LoginArgs),
    /// `airlock logout`.
    Logout,
    /// `airlock token`.
    Token(TokenCommand),
    /// `airlock org`.
    Org(OrgCommand),
    /// `airlock wing enroll`, `unenroll`, `list` or `pin`.
    Wing(DirectoryCommand),
    /// `airlock mcp connect`.
    Connect,
    /// The uplink process, which the daemon starts.
    Uplink,
}

/// Replaces this process with `airlock-roost`, and so returns only on failure. `args` excludes the program's name.
pub fn exec_roost_program(args: &[OsString]) -> Result<(), Error> {
    let program = airlock_control::uplink::roost_program()?;
    let error = Command::new(&*program).arg0("airlock").args(args).exec();
    Ok(Err(error).context(format_args!("run {program}"))?)
}
