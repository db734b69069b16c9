//! `airlock daemon`.

use airlock_actors::supervision::TreeView;
use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice};
use airlock_control::client::{Client, stop_daemon};
use airlock_control::protocol::{Reply, Request, is_done};
use airlock_daemon::access::Access;
use airlock_daemon::wing;
use airlock_daemon::wing::start_daemon as start;
use clap::Subcommand;

use super::logs::Logs;
use crate::Error;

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
                Err(airlock_daemon::Error::AlreadyRunning(state.path).into())
            }
            Self::Start { foreground: true } => {
                let brief = wing::brief(&state, &Access::read(&state)?)?;
                Ok(airlock_daemon::process::serve(&state, None, || {
                    print_notice(format_args!("listening on {}", state.socket()));
                    brief.map_or(Ok(()), |brief| wing::dial(&state, Some(brief)))
                })?)
            }
            Self::Stop { force } => Ok(stop_daemon(&state, force).map(|stopped| {
                if !stopped {
                    print_notice("no daemon was running");
                }
            })?),
            Self::Restart { force } => {
                start_and_dial(&state, |state| Ok(stop_daemon(state, force).map(drop)?))
            }
            Self::Status { json } => status(&state, json),
            Self::Install => Ok(airlock_daemon::process::service::install(&state)?),
            Self::Uninstall => Ok(airlock_daemon::process::service::uninstall(&state)?),
            Self::Logs(logs) => logs.run(&state),
            #[cfg(feature = "faults")]
            Self::Panic { role, session } => {
                let role =
                    airlock_base::Context::context(serde_json::from_value(role.into()), "read the role")?;
                Ok(Client::connect(&state)?
                    .ok_or(Error::NoDaemon)?
                    .ask(&Request::Panic { role, session }, is_done)?)
            }
        }
    }
}

/// What would keep the new daemon from starting must not cost the old one, which `make_room` stops.
fn start_and_dial(
    state: &StateDir,
    make_room: impl FnOnce(&StateDir) -> Result<(), Error>,
) -> Result<(), Error> {
    let brief = wing::brief(state, &Access::read(state)?)?;
    make_room(state)?;
    start(state)?;
    brief.map_or(Ok(()), |brief| Ok(wing::dial(state, Some(brief))?))
}

fn status(state: &StateDir, json: bool) -> Result<(), Error> {
    let pick = |reply| if let Reply::Status(status) = reply { Some(status) } else { None };
    let status = Client::connect(state)?.ok_or(Error::NoDaemon)?.ask(&Request::Status, pick)?;
    if json {
        return Ok(print_json(&status)?);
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
