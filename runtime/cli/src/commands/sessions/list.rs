//! `airlock session list`.

use airlock_actors::terminal::TerminalInfo;
use airlock_actors::{PublishedInfo, RequestInfo, SessionInfo};
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_base::{StateDir, shell_quote};
use clap::Args;

use super::lookup::{all_sessions, running_sessions};
use crate::error::Error;

const HEADER: [&str; 8] = ["ID", "NAME", "STATE", "TERMINAL", "BACKEND", "STARTED", "WORKSPACE", "COMMAND"];
const MAX_COMMAND_CHARS: usize = 80;

#[derive(Args)]
pub struct ListArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Include ended sessions, from the audit log
    #[arg(long)]
    all: bool,
}

impl ListArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let sessions = if self.all { all_sessions(state)? } else { running_sessions(state)? };
        if self.json {
            return Ok(print_json(&sessions)?);
        }
        if sessions.is_empty() {
            print_notice("there are no sessions");
            return Ok(());
        }
        print_table([HEADER.map(str::to_owned)].into_iter().chain(sessions.iter().map(table_row)))?;
        for SessionInfo { id, waiting, requests, published, .. } in &sessions {
            if !waiting.is_empty() {
                print(format_args!(
                    "{id} waits for `airlock session allow` or `deny`: {}",
                    waiting.join(", ")
                ))?;
            }
            for RequestInfo { kind, value, reason } in requests {
                let option = if kind == "host" { String::new() } else { format!("--{kind} ") };
                let reason = reason.as_ref().map(|reason| format!(", saying {reason:?}")).unwrap_or_default();
                print(format_args!(
                    "{id} asks for `airlock session allow {id} {option}{}`{reason}",
                    shell_quote(value)
                ))?;
            }
            for PublishedInfo { port, host_port } in published {
                print(format_args!("{id} publishes its port {port} at localhost:{host_port}"))?;
            }
        }
        Ok(())
    }
}

fn table_row(session: &SessionInfo) -> [String; 8] {
    let backend = match session.gaps.len() {
        0 => session.backend.clone(),
        gaps => format!("{} (gaps: {gaps})", session.backend),
    };
    [
        session.id.to_string(),
        session.name.as_ref().map_or("-", |name| name.as_str()).to_owned(),
        session.state.to_string(),
        session.terminal.as_ref().map_or_else(|| "-".to_owned(), describe_terminal),
        backend,
        session.started.clone(),
        session.workspace.clone(),
        session.command.join(" ").chars().take(MAX_COMMAND_CHARS).collect(),
    ]
}

fn describe_terminal(terminal: &TerminalInfo) -> String {
    let attachment = if terminal.attached { "attached" } else { "detached" };
    match terminal.watchers {
        0 => attachment.to_owned(),
        watchers => format!("{attachment} ({watchers} watching)"),
    }
}
