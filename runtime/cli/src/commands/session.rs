//! `airlock session`.

use airlock_actors::SessionInfo;
use airlock_actors::terminal::TerminalInfo;
use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_base::paths::current_dir;
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, Selection};
use airlock_daemon::audit_log;
use airlock_policy::language::parse_domain;
use airlock_proxy::HostPattern;
use clap::{ArgGroup, Subcommand};

use super::amend;
use super::terminal::Errands;
use crate::Error;

#[derive(Subcommand)]
pub enum Session {
    /// List the live sessions
    #[command(alias = "ps")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// Add the ended sessions that the audit log knows
        #[arg(long)]
        all: bool,
    },
    /// Cut a session's tools, secrets and network, then end its processes
    #[command(group(ArgGroup::new("which").required(true)))]
    Revoke {
        /// An id, the start of one, or a name
        #[arg(group = "which")]
        session: Option<String>,
        /// The sessions whose workspace holds the current directory
        #[arg(long, group = "which")]
        here: bool,
        /// Every session
        #[arg(long, group = "which")]
        all: bool,
        /// Leave the processes running, with no authority
        #[arg(long)]
        keep_running: bool,
    },
    /// Let a running session reach a host
    Allow {
        /// An id, the start of one, or a name
        session: String,
        /// A name, *.name, an address or a range
        #[arg(value_parser = parse_domain)]
        host: HostPattern,
        /// Also add the host to the session's policy file
        #[arg(long)]
        save: bool,
    },
    /// Keep a running session from a host, whatever its policy says
    Deny {
        /// An id, the start of one, or a name
        session: String,
        /// A name, *.name, an address or a range
        #[arg(value_parser = parse_domain)]
        host: HostPattern,
    },
    /// Read a running session's policy again, and apply its network, secrets and tools
    Reload {
        /// An id, the start of one, or a name
        session: String,
    },
    #[command(flatten)]
    Terminal(Errands),
}

impl Session {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self {
            Self::Terminal(errand) => errand.run(&state),
            Self::List { json, all } => list(&state, json, all),
            Self::Allow { session, host, save } => amend::allow(&state, &session, &host, save),
            Self::Deny { session, host } => amend::deny(&state, &session, &host),
            Self::Reload { session } => amend::reload(&state, &session),
            Self::Revoke { session: Some(wanted), keep_running, .. } => {
                revoke(&state, Selection::One(wanted), keep_running)
            }
            Self::Revoke { here: true, keep_running, .. } => {
                revoke(&state, Selection::Around(current_dir()?), keep_running)
            }
            Self::Revoke { keep_running, .. } => revoke(&state, Selection::All, keep_running),
        }
    }
}

/// The sessions that `request` is about. With no daemon running there are none.
fn ask(state: &StateDir, request: &Request) -> Result<Vec<SessionInfo>, Error> {
    let pick = |reply| if let Reply::Sessions(sessions) = reply { Some(sessions) } else { None };
    Client::connect(state)?.map_or(Ok(Vec::new()), |daemon| Ok(daemon.ask(request, pick)?))
}

/// The live sessions, after the ended ones if `all`.
pub fn known(state: &StateDir, all: bool) -> Result<Vec<SessionInfo>, Error> {
    // The log is read first, so a session that it shows and the daemon does not has really ended.
    let mut sessions = if all { audit_log::sessions(state)? } else { Vec::new() };
    let live = ask(state, &Request::List)?;
    sessions.retain(|logged| live.iter().all(|session| session.id != logged.id));
    sessions.extend(live);
    Ok(sessions)
}

fn list(state: &StateDir, json: bool, all: bool) -> Result<(), Error> {
    let sessions = known(state, all)?;
    if json {
        return Ok(print_json(&sessions)?);
    }
    if sessions.is_empty() {
        print_notice("there are no sessions");
        return Ok(());
    }
    let header =
        ["ID", "NAME", "STATE", "TERMINAL", "BACKEND", "STARTED", "WORKSPACE", "COMMAND"].map(str::to_owned);
    let seated = |attached| if attached { "attached" } else { "detached" };
    let row =
        |SessionInfo { id, name, state, started, workspace, command, backend, gaps, terminal, .. }| {
            let terminal = match terminal {
                Some(TerminalInfo { attached, watchers: 0, .. }) => seated(attached).to_owned(),
                Some(TerminalInfo { attached, watchers, .. }) => {
                    format!("{} ({watchers} watching)", seated(attached))
                }
                None => "-".to_owned(),
            };
            let backend = if gaps.is_empty() { backend } else { format!("{backend} (gaps: {})", gaps.len()) };
            let name = name.map_or_else(|| "-".to_owned(), |name| name.as_str().to_owned());
            [
                id.to_string(),
                name,
                state,
                terminal,
                backend,
                started,
                workspace,
                command.join(" ").chars().take(80).collect(),
            ]
        };
    print_table([header].into_iter().chain(sessions.iter().cloned().map(row)))?;
    let mut waiting = sessions.iter().filter(|session| !session.waiting.is_empty());
    Ok(waiting.try_for_each(|SessionInfo { id, waiting, .. }| {
        print(format_args!("{id} waits for `airlock session allow` or `deny`: {}", waiting.join(", ")))
    })?)
}

fn revoke(state: &StateDir, sessions: Selection, keep_running: bool) -> Result<(), Error> {
    let request = Request::Revoke { sessions, keep_running };
    let revoked = ask(state, &request)?;
    match request {
        Request::Revoke { sessions: Selection::One(wanted), .. } if revoked.is_empty() => {
            return Err(airlock_control::Error::NoSuchSession(wanted).into());
        }
        _ if revoked.is_empty() => print_notice("there is no session to revoke"),
        _ => {}
    }
    for SessionInfo { id, .. } in revoked.iter().filter(|session| session.state == "ending") {
        print_notice(format_args!(
            "{id} has lost its authority and its processes were killed, but it still waits for a file system; \
             `airlock session list` shows it until that answers"
        ));
    }
    Ok(revoked.iter().try_for_each(|session| print(format_args!("revoked {}", session.id)))?)
}
