//! `airlock session revoke`.

use airlock_actors::{SessionInfo, SessionState};
use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_base::paths::current_dir;
use airlock_control::protocol::{Request, Selection};
use clap::Args;

use super::lookup::{request_sessions, select_running};
use crate::commands::help::SESSION_HELP;
use crate::error::Error;

#[derive(Args)]
pub struct RevokeArgs {
    #[arg(group = "selection", help = SESSION_HELP)]
    session: Option<String>,
    /// Revoke every session whose workspace contains the current directory
    #[arg(long, group = "selection")]
    here: bool,
    /// Revoke every session
    #[arg(long, group = "selection")]
    all: bool,
    /// Leave the processes running, without network, tools or secrets
    #[arg(long)]
    keep_running: bool,
}

impl RevokeArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let sessions = match &self.session {
            Some(session) => Selection::One(session.clone()),
            None if self.here => Selection::Containing(current_dir()?),
            None if self.all => Selection::All,
            None => Selection::One(select_running(state, None)?),
        };
        let revoked =
            request_sessions(state, &Request::Revoke { sessions, keep_running: self.keep_running })?;
        if revoked.is_empty() {
            if let Some(session) = self.session {
                return Err(airlock_control::Error::NoSuchSession(session).into());
            }
            print_notice("there is no session to revoke");
        }
        for SessionInfo { id, .. } in revoked.iter().filter(|session| session.state == SessionState::Ending) {
            print_notice(format_args!(
                "{id} has lost its network, tools and secrets, and its processes were killed, but it still waits \
                 for a file system; `airlock session list` shows it until that file system responds"
            ));
        }
        for session in &revoked {
            print(format_args!("revoked {}", session.id))?;
        }
        Ok(())
    }
}
