//! `airlock tools`.

use airlock_actors::tool_protocol::ToolInfo;
use airlock_base::output::{print_json, print_notice, print_table};
use airlock_policy::language::{Layers, PolicyFlags};
use airlock_policy::setting::Setting;
use clap::Subcommand;

use crate::{Error, tool_client};

#[derive(Subcommand)]
pub enum Tools {
    /// List this session's tools; outside a session, those that the policy declares
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// Outside a session: use this policy file
        #[arg(long, value_name = "FILE")]
        policy: Option<std::ffi::OsString>,
    },
}

impl Tools {
    pub fn run(self) -> Result<(), Error> {
        let Self::List { json, policy } = self;
        let tools = match (tool_client::is_inside_session(), policy) {
            (true, None) => tool_client::list()?,
            (true, Some(_)) => return Err(Error::InsideSession),
            (false, policy) => {
                let layers = Layers::read(&mut Setting::of_this_process()?, &PolicyFlags::naming(policy))?;
                let declared = layers.merged()?.tools;
                declared
                    .into_iter()
                    .map(|(name, tool)| ToolInfo { name, description: tool.description })
                    .collect()
            }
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
