//! `airlock exec`.

use std::ffi::OsString;

use airlock_actors::status;
use clap::Args;

use crate::error::Error;
use crate::tool_client;

#[derive(Args)]
pub struct ExecArgs {
    /// The tool's name, followed by its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "TOOL")]
    argv: Vec<OsString>,
}

impl ExecArgs {
    /// Returns the tool's exit status.
    pub fn run(self) -> Result<u8, Error> {
        let Some((tool, args)) = self.argv.split_first() else { return Ok(status::REFUSED) };
        tool_client::exec(tool, args)
    }
}
