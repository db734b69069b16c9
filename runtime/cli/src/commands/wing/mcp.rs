//! `airlock mcp`.

use airlock_daemon::access::parse_client_name;
use clap::{Args, Subcommand};

use crate::commands::help::examples;
use crate::error::Error;

#[derive(Subcommand)]
pub enum McpCommand {
    /// Run an MCP server on standard input and output, for the sessions on this machine
    #[command(after_help = examples(&[
        "airlock mcp stdio # the command to give to your MCP client",
        "airlock mcp stdio --client reviewer # with that client's grants in clients.yaml",
    ]))]
    Stdio(StdioArgs),
    /// Run an MCP server on standard input and output, which connects directly to your wings
    Connect,
}

#[derive(Args)]
pub struct StdioArgs {
    /// Act as this client from clients.yaml, instead of as the wing's owner
    #[arg(long, value_name = "NAME", value_parser = parse_client_name)]
    client: Option<String>,
    /// Start sessions without a sandbox (needs allow_unsandboxed in wing.yaml)
    #[arg(long)]
    unsandboxed: bool,
}

impl StdioArgs {
    pub fn run(self) -> Result<(), Error> {
        Ok(airlock_daemon::mcp::serve(self.client, self.unsandboxed)?)
    }
}
