//! `airlock request`, with which a session asks its operator for access.

use airlock_policy::language::parse_domain;
use airlock_policy::spec::Grant;
use airlock_proxy::HostPattern;
use clap::{ArgGroup, Args};

use super::grant_args::GrantArgs;
use crate::error::Error;
use crate::tool_client;

#[derive(Args)]
#[command(group(ArgGroup::new("access").required(true)))]
pub struct RequestArgs {
    /// A host to reach
    #[arg(value_parser = parse_domain, group = "access")]
    host: Option<HostPattern>,
    #[command(flatten)]
    access: GrantArgs,
    /// Why it is needed, in a sentence for the user
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

impl RequestArgs {
    /// Returns the exit status, which is 0 only if the session has the access.
    pub fn run(self) -> Result<u8, Error> {
        let grant = self.access.grant()?.or(self.host.map(Grant::Host));
        tool_client::request(
            grant.ok_or_else(|| Error::Usage("name a host, a path or a port".to_owned()))?,
            self.reason,
        )
    }
}
