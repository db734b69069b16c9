//! `airlock tools list`.

use std::ffi::OsString;

use airlock_actors::tool_protocol::ToolInfo;
use airlock_base::output::{print_json, print_notice, print_table};
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, PolicyFlags};
use clap::Subcommand;

use crate::commands::help::examples;
use crate::error::Error;
use crate::tool_client;

#[derive(Subcommand)]
pub enum ToolsCommand {
    /// List this session's tools or, outside a session, the tools that the policy declares
    #[command(after_help = examples(&["airlock tools list", "airlock tools list --policy ci.yaml --json"]))]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// Use this policy file instead of the project's (only outside a session)
        #[arg(long, value_name = "FILE")]
        policy: Option<OsString>,
    },
}

impl ToolsCommand {
    pub fn run(self) -> Result<(), Error> {
        let Self::List { json, policy } = self;
        let tools = if !tool_client::is_inside_session() {
            declared_tools(policy)?
        } else if policy.is_none() {
            tool_client::list()?
        } else {
            return Err(Error::InsideSession);
        };
        if json {
            return Ok(print_json(&tools)?);
        }
        if tools.is_empty() {
            print_notice("there are no tools; a policy declares them under `tools`");
        }
        Ok(print_table(tools.into_iter().map(|tool| [tool.name, tool.description]))?)
    }
}

fn declared_tools(policy_file: Option<OsString>) -> Result<Vec<ToolInfo>, Error> {
    let mut context = LaunchContext::current()?;
    let policy = Layers::read(&mut context, &PolicyFlags::with_policy(policy_file))?.merged()?;
    Ok(policy
        .tools
        .into_iter()
        .map(|(name, tool)| ToolInfo { name, description: tool.description })
        .collect())
}
