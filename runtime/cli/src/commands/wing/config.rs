//! `airlock wing config`.

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_control::client::Client;
use airlock_daemon::{access, wing_client};
use airlock_policy::language::yaml::normalize_key;
use clap::Subcommand;

use crate::commands::help::examples;
use crate::error::Error;

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Set keys in wing.yaml, and apply them if the daemon is running
    #[command(after_help = examples(&[
        "airlock wing config set paths=~/src,~/work # where clients may start sessions",
        "airlock wing config set auth_ttl=8h hosted_relay=deny",
    ]))]
    Set {
        /// A key and its new value, such as allow_unsandboxed=true
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_assignment)]
        assignments: Vec<(String, String)>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("write it like allow_unsandboxed=true")]
struct InvalidAssignment;

fn parse_assignment(text: &str) -> Result<(String, String), InvalidAssignment> {
    let (key, value) = text.split_once('=').ok_or(InvalidAssignment)?;
    Ok((key.to_owned(), value.to_owned()))
}

impl ConfigCommand {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let Self::Set { assignments } = self;
        access::set_wing_config(state, &assignments)?;
        let reload_result = Client::connect(state)?.map_or(Ok(()), wing_client::reload);
        if assignments.iter().any(|(key, _)| normalize_key(key) == "hosted_relay") {
            print_notice("hosted_relay is read only at startup; run `airlock wing start` to apply it");
        }
        reload_result.map_err(Error::WingConfigNotApplied)
    }
}
