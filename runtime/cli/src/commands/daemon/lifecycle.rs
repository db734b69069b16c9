//! The subcommands of `airlock daemon`, and the handlers of those that start and stop the daemon.

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_control::client::{Client, stop_daemon};
use airlock_daemon::access::AccessPolicy;
use airlock_daemon::process::system_service;
use airlock_daemon::wing_client;
use clap::{Args, Subcommand};

use super::logs::LogsArgs;
use super::status::StatusArgs;
use crate::commands::help::examples;
use crate::error::Error;

#[derive(Subcommand)]
pub enum DaemonCommand {
    /// Start a daemon that keeps running even when it has no sessions
    Start {
        /// Run the daemon in this process instead of in the background
        #[arg(long)]
        foreground: bool,
    },
    /// Stop the daemon, unless it has sessions
    #[command(after_help = examples(&["airlock daemon stop", "airlock daemon stop --force # end all sessions"]))]
    Stop(StopArgs),
    /// Stop the daemon, unless it has sessions, and start a new one
    Restart(StopArgs),
    /// Show the daemon's process id, version and supervisor tree
    Status(StatusArgs),
    /// Show the audit log, which records what sessions did and were refused
    #[command(after_help = examples(&[
        "airlock daemon logs -f # follow new records",
        "airlock daemon logs --session work -n 50 # the last 50 records of one session",
    ]))]
    Logs(LogsArgs),
    /// Install a systemd or launchd service that runs the daemon while you are logged in
    Install,
    /// Stop and remove the systemd or launchd service
    Uninstall,
    /// Make an actor panic, to test its supervisor
    #[cfg(feature = "faults")]
    #[command(hide = true)]
    Panic { role: String, session: Option<String> },
}

impl DaemonCommand {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self {
            Self::Start { foreground: false } => start_in_background(&state, None),
            Self::Start { foreground: true } => run_in_foreground(state),
            Self::Stop(args) => args.run(&state),
            Self::Restart(args) => start_in_background(&state, Some(args)),
            Self::Status(args) => args.run(&state),
            Self::Logs(args) => args.run(&state),
            Self::Install => Ok(system_service::install(&state)?),
            Self::Uninstall => Ok(system_service::uninstall(&state)?),
            #[cfg(feature = "faults")]
            Self::Panic { role, session } => inject_panic(&state, role, session),
        }
    }
}

#[derive(Args)]
pub struct StopArgs {
    /// Stop the daemon even if it has sessions, and end them
    #[arg(long)]
    force: bool,
}

impl StopArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let was_running = stop_daemon(state, self.force)?;
        if !was_running {
            print_notice("no daemon was running");
        }
        Ok(())
    }
}

/// Starts the daemon, and the uplink if this machine is enrolled. With `stop_first`, it replaces a running daemon.
fn start_in_background(state: &StateDir, stop_first: Option<StopArgs>) -> Result<(), Error> {
    // The config is validated first, so that an error in it leaves the old daemon running.
    let uplink_config = wing_client::uplink_config(state, &AccessPolicy::read(state)?)?;
    if let Some(StopArgs { force }) = stop_first {
        stop_daemon(state, force)?;
    }
    wing_client::start_daemon(state)?;
    if uplink_config.is_some() {
        wing_client::reload_with_uplink(state, uplink_config)?;
    }
    Ok(())
}

fn run_in_foreground(state: StateDir) -> Result<(), Error> {
    if Client::connect(&state)?.is_some() {
        return Err(airlock_daemon::Error::AlreadyRunning(state.path).into());
    }
    let uplink_config = wing_client::uplink_config(&state, &AccessPolicy::read(&state)?)?;
    let on_listening = || {
        print_notice(format_args!("listening on {}", state.socket()));
        if uplink_config.is_some() { wing_client::reload_with_uplink(&state, uplink_config) } else { Ok(()) }
    };
    Ok(airlock_daemon::process::serve(&state, None, on_listening)?)
}

#[cfg(feature = "faults")]
fn inject_panic(state: &StateDir, role: String, session: Option<String>) -> Result<(), Error> {
    use airlock_base::Context;
    use airlock_control::protocol::{Request, expect_done};

    let role = serde_json::from_value(role.into()).context("read the role")?;
    let daemon = Client::connect(state)?.ok_or(Error::NoDaemon)?;
    Ok(daemon.request(&Request::Panic { role, session }, expect_done)?)
}
