//! `airlock daemon status`.

use airlock_actors::supervision::TreeView;
use airlock_base::output::{print, print_json};
use airlock_base::{IoError, StateDir};
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, Status};
use clap::Args;

use crate::error::Error;

#[derive(Args)]
pub struct StatusArgs {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let status = fetch_daemon_status(Client::connect(state)?.ok_or(Error::NoDaemon)?)?;
        if self.json {
            return Ok(print_json(&status)?);
        }
        print(format_args!(
            "pid {}, version {}, protocol {}, sessions {}",
            status.pid, status.version, status.protocol, status.sessions
        ))?;
        Ok(print_tree(&status.tree, "", "")?)
    }
}

pub fn fetch_daemon_status(daemon: Client) -> Result<Status, airlock_control::Error> {
    daemon.request(&Request::Status, |reply| match reply {
        Reply::Status(status) => Some(status),
        _ => None,
    })
}

/// Prints `actor` after `prefix`, and then each of its descendants after `indent`.
fn print_tree(actor: &TreeView, prefix: &str, indent: &str) -> Result<(), IoError> {
    print(format_args!("{prefix}{:?} {}", actor.role, actor.label))?;
    for (index, child) in actor.children.iter().enumerate() {
        let is_last = index + 1 == actor.children.len();
        let (branch, continuation) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        print_tree(child, &format!("{indent}{branch}"), &format!("{indent}{continuation}"))?;
    }
    Ok(())
}
