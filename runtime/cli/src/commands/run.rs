//! `airlock run`.

use std::ffi::OsString;
use std::time::Duration;

use airlock_actors::status;
use airlock_base::Context;
use airlock_base::output::print_notice;
use airlock_base::paths::current_dir;
use airlock_control::client::Knock;
use airlock_control::order::Order;
use airlock_policy::blueprint::Blueprint;
use airlock_policy::language::{Layers, Policy, PolicyError, PolicyFlags, parse_duration, value_of};
use airlock_policy::profile::{Layout, Profiles};
use airlock_policy::setting::{Process, Setting};
use airlock_policy::spec::{SessionName, Tie};
use airlock_policy::trust;
use clap::Args;

use super::remote::Remote;
use crate::{Error, launcher};

/// How long a daemon that `run` started stays without sessions, unless this variable says otherwise.
const IDLE_EXIT: (&str, Duration) = ("AIRLOCK_IDLE_EXIT", Duration::from_secs(600));

#[derive(Args)]
pub struct Run {
    /// A name for the session, to use in place of its id
    #[arg(long)]
    name: Option<SessionName>,
    /// End the session after this long: 90, 90s, 1m30s, 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Start it in a terminal of its own, print its id, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Keep it running when this terminal closes; `airlock attach` returns to it
    #[arg(long, overrides_with = "keep")]
    keep: bool,
    /// Start from this folder, in place of the current one
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<OsString>,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    policy: PolicyFlags,
    /// The command, looked up on the sandbox's PATH, and its arguments. An agent's name selects its profile
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

impl Run {
    pub fn tie(&self) -> Tie {
        match (self.detach, self.keep) {
            (true, _) => Tie::Detached,
            (_, true) => Tie::Kept,
            _ => Tie::Launcher,
        }
    }

    pub fn run(self) -> Result<u8, Error> {
        let (mut setting, tie) = (Setting::of_this_process()?, self.tie());
        let knock = Knock::at(&setting.state);
        if let Some(folder) = &self.cwd {
            let folder = setting
                .path(folder.as_ref(), &setting.cwd)
                .map_err(|problem| PolicyError::at("--cwd", problem))?;
            std::env::set_current_dir(&*folder).context(format_args!("enter {folder}"))?;
            setting = Setting::new(setting.spelled_home, current_dir()?, setting.env, setting.state)?;
        }
        let mut layers = Layers::read(&mut setting, &self.policy)?;
        let profiles = Profiles::read(&setting)?;
        // Nobody is asked to approve what cannot run.
        layers.merged()?;
        trust::require(&mut layers, &setting, &profiles)?;
        let policy = layers.merged()?;
        let argv = command_or_shell(self.command, &policy, &setting, tie)?;
        let profile =
            profiles.select(self.policy.profile.as_deref(), argv.first().map(AsRef::as_ref), &setting)?;
        let blueprint = Blueprint::new(&policy, &setting, &profiles, profile)?;
        let mut order = Order::new(&blueprint, &self.policy, argv, Process::this()?, tie)?;
        (order.spec.name, order.spec.sandbox.timeout) = (self.name, self.timeout);

        let mut login_advice = login_advice(&blueprint);
        if trust::has_terminal() {
            if !blueprint.is_unsandboxed() {
                crate::first_run::name_hidden_files(&blueprint)?;
            }
            login_advice.take().iter().for_each(print_notice);
        }
        let changes = order.changes.clone();
        let outcome = launcher::run(&setting.state, knock, order, value_of(&policy.detach_key), idle_exit()?)
            .inspect_err(|error| {
                let may_have_run = matches!(error, Error::Control(airlock_control::Error::LostDaemon(_)))
                    || error.as_io().is_some();
                may_have_run.then(|| changes.note(&[])).flatten().iter().for_each(print_notice)
            })?;
        outcome.notes.iter().for_each(print_notice);
        login_advice
            .iter()
            .filter(|_| (1..status::TIMED_OUT).contains(&outcome.status))
            .for_each(print_notice);
        Ok(outcome.status)
    }
}

fn command_or_shell(
    command: Vec<OsString>,
    policy: &Policy,
    setting: &Setting,
    tie: Tie,
) -> Result<Vec<OsString>, Error> {
    match &policy.shell {
        _ if !command.is_empty() => Ok(command),
        Some(shell) => Ok(vec![shell.value.clone().into()]),
        None if tie != Tie::Launcher => Ok(vec![setting.variable("SHELL").unwrap_or("sh".as_ref()).into()]),
        None => Err(Error::NoCommand),
    }
}

fn login_advice(blueprint: &Blueprint<'_>) -> Option<String> {
    let profile =
        blueprint.profile.as_ref().filter(|profile| Layout::new(profile, blueprint).lacks_login())?;
    Some(format!("found no login or API key for {}; {}", profile.name, profile.login_advice.as_ref()?))
}

fn idle_exit() -> Result<Duration, Error> {
    let (variable, default) = IDLE_EXIT;
    let Some(text) = std::env::var_os(variable) else { return Ok(default) };
    Ok(parse_duration(&text.to_string_lossy()).map_err(|problem| PolicyError::at(variable, problem))?)
}
