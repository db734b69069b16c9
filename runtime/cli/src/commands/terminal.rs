//! `airlock attach`, and the commands of `airlock session` that are about a terminal.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use airlock_actors::SessionInfo;
use airlock_actors::terminal::{Condition, Seating, Waited};
use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice};
use airlock_control::client::Client;
use airlock_control::protocol::{Errand, Reply, Request};
use airlock_control::session_match;
use airlock_daemon::audit_log;
use airlock_policy::language::{Layers, parse_duration, value_of};
use airlock_policy::setting::Setting;
use airlock_policy::spec::SessionName;
use clap::{Args, Subcommand};
use serde_json::json;

use super::remote::Remote;
use crate::{Error, launcher};

#[derive(Args)]
pub struct Attach {
    /// An id, the start of one, or a name
    session: String,
    /// Only watch; Ctrl+C stops that
    #[arg(long, conflicts_with = "takeover")]
    read_only: bool,
    /// Take the place of the terminal that controls the session
    #[arg(long)]
    takeover: bool,
    #[command(flatten)]
    pub remote: Remote,
}

impl Attach {
    pub fn run(self) -> Result<u8, Error> {
        let setting = Setting::of_this_process()?;
        let key = value_of(&Layers::read_users(&setting)?.policy.detach_key);
        let seating = match (self.read_only, self.takeover) {
            (true, _) => Seating::Watch,
            (_, true) => Seating::TakeOver,
            _ => Seating::Control,
        };
        let attach = |daemon| launcher::attach(daemon, &self.session, seating, key);
        let Some(outcome) = Client::connect(&setting.state)?.map(attach).transpose()?.flatten() else {
            return Err(Error::Over(logged(&setting.state, &self.session)?.id));
        };
        outcome.notes.iter().for_each(print_notice);
        Ok(outcome.status)
    }
}

#[derive(Subcommand)]
pub enum Errands {
    /// Print the text of a session's terminal, with its history
    Read {
        /// An id, the start of one, or a name
        session: String,
        /// Only what is on the screen
        #[arg(long)]
        screen: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Type into a session's terminal
    Send {
        /// An id, the start of one, or a name
        session: String,
        /// The bytes to type, as they are
        #[arg(required_unless_present = "enter")]
        text: Option<OsString>,
        /// Press Enter afterwards
        #[arg(long)]
        enter: bool,
    },
    /// Wait for a text or a pause in a session's terminal, or else for its end
    Wait {
        /// An id, the start of one, or a name
        session: String,
        /// Until the terminal or its history holds this
        #[arg(long, value_name = "TEXT")]
        contains: Option<String>,
        /// Until nothing has been printed for this long
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        idle: Option<Duration>,
        /// Give up after this long
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Give a session another name
    Rename {
        /// An id, the start of one, or a name
        session: String,
        /// The new name
        name: SessionName,
    },
    /// End a session
    Kill {
        /// An id, the start of one, or a name
        session: String,
    },
}

impl Errands {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let (as_json, kills) =
            (matches!(self, Self::Read { json: true, .. }), matches!(self, Self::Kill { .. }));
        let is_for_end = matches!(self, Self::Wait { contains: None, idle: None, .. });
        let (session, errand) = match self {
            Self::Read { session, screen, .. } => (session, Errand::Read { with_history: !screen }),
            Self::Send { session, text, enter } => {
                (session, Errand::Send { text: text.unwrap_or_default().into_vec(), enter })
            }
            Self::Wait { session, contains, idle, timeout } => {
                (session, Errand::Wait(Condition { contains, idle }, timeout))
            }
            Self::Rename { session, name } => (session, Errand::Rename(name)),
            Self::Kill { session } => (session, Errand::Kill),
        };
        let request = Request::For(session.clone(), errand);
        match Client::connect(state)?.map_or(Ok(Reply::NoSuchSession), |daemon| daemon.ask(&request, Some))? {
            Reply::NoSuchSession if is_for_end => print_end(&logged(state, &session)?),
            Reply::NoSuchSession => Err(Error::Over(logged(state, &session)?.id)),
            Reply::Text(info, text) if as_json => Ok(print_json(&json!({"session": info, "text": text}))?),
            Reply::Text(_, text) => Ok(text.lines().try_for_each(print)?),
            Reply::Waited(_, Waited::TimedOut, _) => Err(Error::WaitedInVain(session)),
            Reply::Waited(info, Waited::Ended, _) => Err(Error::EndedFirst(info.id)),
            Reply::Killed(id, notes) => {
                notes.iter().for_each(print_notice);
                Ok(print(format_args!("killed {id}"))?)
            }
            Reply::Waited(info, Waited::Met, Some(outcome)) if is_for_end || kills => {
                outcome.notes.iter().for_each(print_notice);
                print_end(&info)
            }
            _ => Ok(()),
        }
    }
}

/// A session that the daemon does not know.
fn logged(state: &StateDir, wanted: &str) -> Result<SessionInfo, Error> {
    Ok(session_match::find(&audit_log::sessions(state)?, wanted).cloned()?)
}

fn print_end(SessionInfo { id, status, .. }: &SessionInfo) -> Result<(), Error> {
    Ok(print(format_args!(
        "{id} ended{}",
        status.map(|status| format!(" with status {status}")).unwrap_or_default()
    ))?)
}
