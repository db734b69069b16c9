//! What the crate of the roost builds on. It changes with that crate, and is for no other.

pub use crate::access::enrolment::{self, Binding, Claim, Enrolment};
pub use crate::access::wing::HostedRelay;
pub use crate::access::{
    Access, STORED_VERSION, check_version, owner, parse_email, read as read_yaml, read_stored, write_stored,
};
pub use crate::blueprint::egress::own_egress;
pub use crate::cli::portal::trusted_server;
pub use crate::cli::roost::{Directory, Login, Org, Roost, RoostCommand, Token, parse_label};
pub use crate::cli::wing::{dial, start as start_wing};
pub use crate::control::channel;
pub use crate::control::client::Client;
pub use crate::control::protocol::{Remark, Reply, Request, VERSION};
pub use crate::daemon::serve as serve_daemon;
pub use crate::error::{Context, Error};
pub use crate::mcp::{INSTRUCTIONS, describe, message as mcp_message, respond, serve_stdio};
pub use crate::one_thread::block_on;
pub use crate::operations::tools::TOOLS;
pub use crate::operations::{Caller, check_policy_files};
pub use crate::output::{print, print_json, print_table, say};
pub use crate::policy::yaml::Node;
pub use crate::policy::{PolicyError, parse_bool, parse_duration};
pub use crate::remote::agent::{LARGEST_CALL, PING};
pub use crate::remote::portal::{entry, guard, listen, page};
pub use crate::remote::static_key::StaticKey;
pub use crate::remote::uplink::{Brief, Standing};
pub use crate::remote::{Carriage, NO_RELAY, Purpose, cipher, line, parse_fingerprint, random};
pub use crate::setting::Setting;
pub use crate::state_dir::StateDir;

/// Runs the program, with `handler` for the roost's commands.
pub fn main(handler: crate::Handler) -> std::process::ExitCode {
    crate::run(Some(handler))
}
