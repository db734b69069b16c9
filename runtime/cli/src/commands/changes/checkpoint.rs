//! `airlock checkpoint`.

use airlock_actors::tool_protocol::JournalCall;
use airlock_base::output::{print_json, print_notice, print_table};
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, SessionRequest};
use airlock_journal::log::{Checkpoint, CheckpointSource};
use airlock_journal::timeline::{CheckpointName, ListedCheckpoint, Timeline};
use clap::Args;

use super::selection::{SelectedSession, check_is_own_session};
use crate::commands::help::SESSION_HELP;
use crate::error::Error;
use crate::tool_client;

#[derive(Args)]
pub struct CheckpointArgs {
    #[arg(help = SESSION_HELP)]
    session: Option<String>,
    /// A name for the new checkpoint, to use with `undo --to` and `diff --since`
    #[arg(long, conflicts_with = "list")]
    name: Option<CheckpointName>,
    /// List the session's checkpoints, and make none
    #[arg(long)]
    list: bool,
    /// Print the list, or the new checkpoint, as JSON
    #[arg(long)]
    json: bool,
}

impl CheckpointArgs {
    pub fn run(self) -> Result<(), Error> {
        let checkpoints = if tool_client::is_inside_session() {
            check_is_own_session(self.session.as_deref())?;
            let call =
                if self.list { JournalCall::ListCheckpoints } else { JournalCall::AddCheckpoint(self.name) };
            tool_client::checkpoints(call)?
        } else {
            let mut session = SelectedSession::find(self.session.as_deref())?;
            if !self.list {
                add(&session, self.name)?;
                session = SelectedSession::find(Some(&session.id))?;
            }
            let timeline = session.journal.as_ref().filter(|_| self.list || self.json).map(Timeline::read);
            timeline.transpose()?.unwrap_or_default().checkpoints()
        };
        match (self.list, self.json) {
            (true, true) => print_json(&checkpoints)?,
            (true, false) => print_list(checkpoints)?,
            (false, true) => print_json(&checkpoints.last())?,
            (false, false) => {}
        }
        Ok(())
    }
}

fn add(session: &SelectedSession, name: Option<CheckpointName>) -> Result<(), Error> {
    let request = Request::Session(session.id.clone(), SessionRequest::Checkpoint(name.clone()));
    let is_done = |daemon: Client| daemon.request(&request, |reply| Some(matches!(reply, Reply::Done)));
    if Client::connect(&session.state)?.map(is_done).transpose()? == Some(true) {
        return Ok(());
    }
    let journal = session.journal.as_ref().ok_or_else(|| Error::EndedWithoutChanges(session.id.clone()))?;
    Ok(journal.add_checkpoint(Checkpoint::new(CheckpointSource::User, name))?)
}

fn print_list(checkpoints: Vec<ListedCheckpoint>) -> Result<(), Error> {
    if checkpoints.is_empty() {
        print_notice(
            "the session has no checkpoints; each prompt makes one, and so does `airlock checkpoint`",
        );
        return Ok(());
    }
    let row = |ListedCheckpoint { number, name, time, by }| {
        [number.to_string(), time, by.to_string(), name.unwrap_or_default()]
    };
    let header = ["NUMBER", "TIME", "MADE BY", "NAME"].map(str::to_owned);
    Ok(print_table([header].into_iter().chain(checkpoints.into_iter().map(row)))?)
}
