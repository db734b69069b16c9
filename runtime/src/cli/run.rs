//! `airlock run`.

use std::ffi::OsString;
use std::time::Duration;

use airlock_actors::SessionName;
use clap::Args;

use crate::output::say;
use crate::policy::{self, PolicyFlags, Setting, parse_duration};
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
    #[command(flatten)]
    policy: PolicyFlags,
    /// The command, looked up on the sandbox's PATH, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<u8, Error> {
        let setting = Setting::of_this_process()?;
        let policy = policy::load(&setting, &self.policy)?;
        let mut spec = policy::session_spec(&policy, &setting, self.command)?;
        (spec.name, spec.sandbox.timeout) = (self.name, self.timeout);
        let outcome = launcher::run(&setting.state, spec, idle_exit()?)?;
        outcome.notes.iter().for_each(say);
        Ok(outcome.status)
    }
}

fn idle_exit() -> Result<Duration, Error> {
    let (variable, default) = IDLE_EXIT;
    let Some(text) = std::env::var_os(variable) else { return Ok(default) };
    Ok(parse_duration(&text.to_string_lossy())
        .map_err(|problem| policy::PolicyError::at(variable, problem))?)
}
