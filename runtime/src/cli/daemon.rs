//! `airlock daemon`.

use airlock_actors::supervision::TreeView;
use clap::Subcommand;

use super::logs::Logs;
use super::wing;
use crate::Error;
use crate::access::Access;
use crate::control::client::{Client, stop_daemon};
use crate::control::protocol::{Reply, Request};
use crate::output::{print, print_json, say};
use crate::state_dir::StateDir;

#[derive(Subcommand)]
pub enum Daemon {
    /// Start a daemon that stays up when idle
    Start {
        /// Run it in this process
        #[arg(long)]
        foreground: bool,
    },
    /// Stop the daemon, if it has no sessions
    Stop {
        /// End its sessions too
        #[arg(long)]
        force: bool,
    },
    /// Stop the daemon, if it has no sessions, and start a new one
    Restart {
        /// End its sessions too
        #[arg(long)]
        force: bool,
    },
    /// Show the daemon and its live supervisor tree
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Have systemd or launchd run the daemon whenever you are logged in
    Install,
    /// Undo that
    Uninstall,
    /// Show the audit log
    Logs(Logs),
    /// Make an actor panic
    #[cfg(feature = "faults")]
    #[command(hide = true)]
    Panic { role: String, session: Option<String> },
}

impl Daemon {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self {
            Self::Start { foreground: false } => start_and_dial(&state, |_| Ok(())),
            Self::Start { foreground: true } if Client::connect(&state)?.is_some() => {
                Err(Error::AlreadyRunning(state.path))
            }
            Self::Start { foreground: true } => {
                let brief = wing::brief(&state, &Access::read(&state)?)?;
                crate::daemon::serve(&state, None, || {
                    say(format_args!("listening on {}", state.socket()));
                    brief.map_or(Ok(()), |brief| wing::dial(&state, Some(brief)))
                })
            }
            Self::Stop { force } => stop_daemon(&state, force).map(|stopped| {
                if !stopped {
                    say("no daemon was running");
                }
            }),
            Self::Restart { force } => start_and_dial(&state, |state| stop_daemon(state, force).map(drop)),
            Self::Status { json } => status(&state, json),
            Self::Install => crate::daemon::service::install(&state),
            Self::Uninstall => crate::daemon::service::uninstall(&state),
            Self::Logs(logs) => logs.run(&state),
            #[cfg(feature = "faults")]
            Self::Panic { role, session } => {
                let role = crate::Context::context(serde_json::from_value(role.into()), "read the role")?;
                Client::connect(&state)?
                    .ok_or(Error::NoDaemon)?
                    .ask(&Request::Panic { role, session }, is_done)
            }
        }
    }
}

pub fn is_done(reply: Reply) -> Option<()> {
    matches!(reply, Reply::Done).then_some(())
}

/// What would keep the new daemon from starting must not cost the old one, which `make_room` stops.
fn start_and_dial(
    state: &StateDir,
    make_room: impl FnOnce(&StateDir) -> Result<(), Error>,
) -> Result<(), Error> {
    let brief = wing::brief(state, &Access::read(state)?)?;
    make_room(state)?;
    start(state)?;
    brief.map_or(Ok(()), |brief| wing::dial(state, Some(brief)))
}

pub fn start(state: &StateDir) -> Result<(), Error> {
    Client::connect_or_start(state, None)?.ask(&Request::StayUp, is_done)
}

fn status(state: &StateDir, json: bool) -> Result<(), Error> {
    let pick = |reply| if let Reply::Status(status) = reply { Some(status) } else { None };
    let status = Client::connect(state)?.ok_or(Error::NoDaemon)?.ask(&Request::Status, pick)?;
    if json {
        return print_json(&status);
    }
    print(format_args!(
        "pid {}, version {}, protocol {}, sessions {}",
        status.pid, status.version, status.protocol, status.sessions
    ))?;
    print_tree(&status.tree, "", "")
}

fn print_tree(actor: &TreeView, own_prefix: &str, indent: &str) -> Result<(), Error> {
    print(format_args!("{own_prefix}{:?} {}", actor.role, actor.label))?;
    actor.children.iter().enumerate().try_for_each(|(index, child)| {
        let (branch, stem) =
            if index + 1 == actor.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        print_tree(child, &format!("{indent}{branch}"), &format!("{indent}{stem}"))
    })
}
