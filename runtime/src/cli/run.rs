//! `airlock run`.

use std::ffi::OsString;
use std::time::Duration;

use airlock_actors::{SessionName, status};
use airlock_sandbox::{AbsPath, Access};
use clap::Args;

use crate::blueprint::Blueprint;
use crate::output::say;
use crate::policy::{Layers, Policy, PolicyError, PolicyFlags, parse_duration};
use crate::profile::{Layout, Profiles};
use crate::reload::Origin;
use crate::report;
use crate::setting::Setting;
use crate::{Error, launcher, trust};

/// How long a daemon that `run` started stays without sessions, unless this variable says otherwise.
const IDLE_EXIT: (&str, Duration) = ("AIRLOCK_IDLE_EXIT", Duration::from_secs(600));
/// The most changed files that are named at the end.
const MOST_NAMED: usize = 50;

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
    /// The command, looked up on the sandbox's PATH, and its arguments. An agent's name selects its profile
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<u8, Error> {
        let mut setting = Setting::of_this_process()?;
        let mut layers = Layers::read(&mut setting, &self.policy)?;
        let profiles = Profiles::read(&setting)?;
        // Nobody is asked to approve what cannot run.
        layers.merged()?.check_enforceable()?;
        trust::require(&mut layers, &setting, &profiles)?;
        let policy = layers.merged()?;
        let argv = command_or_shell(self.command, &policy)?;
        let profile =
            profiles.select(self.policy.profile.as_deref(), argv.first().map(AsRef::as_ref), &setting)?;
        let blueprint = Blueprint::new(&policy, &setting, &profiles, profile)?;
        let mut spec = blueprint.session(argv)?;
        (spec.name, spec.sandbox.timeout) = (self.name, self.timeout);
        spec.origin = Origin::new(&self.policy, &blueprint, &spec).encode()?;

        let mut login_advice = login_advice(&blueprint);
        if trust::has_terminal() {
            if !blueprint.is_unsandboxed() {
                report::name_hidden_files(&blueprint)?;
            }
            login_advice.take().iter().for_each(say);
        }
        let outcome = launcher::run(&setting.state, spec, idle_exit()?);
        let notes = outcome.as_ref().map_or(&[][..], |outcome| &outcome.notes);
        notes.iter().for_each(say);
        name_changed_files(&blueprint, blueprint.survey().changed(), notes);
        let status = outcome?.status;
        login_advice.iter().filter(|_| (1..status::TIMED_OUT).contains(&status)).for_each(say);
        Ok(status)
    }
}

fn command_or_shell(command: Vec<OsString>, policy: &Policy) -> Result<Vec<OsString>, Error> {
    match &policy.shell {
        _ if !command.is_empty() => Ok(command),
        Some(shell) => Ok(vec![shell.value.clone().into()]),
        None => Err(Error::NoCommand),
    }
}

fn login_advice(blueprint: &Blueprint<'_>) -> Option<String> {
    let profile =
        blueprint.profile.as_ref().filter(|profile| Layout::new(profile, blueprint).lacks_login())?;
    Some(format!("found no login or API key for {}; {}", profile.name, profile.login_advice.as_ref()?))
}

/// `notes` are the daemon's, which name the protected paths that appeared.
fn name_changed_files(
    Blueprint { policy, setting, .. }: &Blueprint<'_>,
    mut changed: Vec<AbsPath>,
    notes: &[String],
) {
    changed.retain(|path| !notes.iter().any(|note| note.starts_with(&format!("{path} "))));
    // A policy file that was write-protected all along was changed by the user, as by `session allow --save`.
    let has_rule =
        |path: &AbsPath, access| policy.fs.iter().any(|rule| rule.path == *path && rule.access == access);
    changed.retain(|path| {
        !has_rule(path, Access::DenyWrite) || has_rule(path, Access::ReadWrite) || !path.is_file()
    });
    if changed.is_empty() {
        return;
    }
    // The shallowest first, so that a crowd of decoys cannot push those out.
    changed.sort_by_key(|path| path.iter().count());
    let mut names: Vec<String> = changed.iter().take(MOST_NAMED).map(|path| setting.name_of(path)).collect();
    names.extend((changed.len() > MOST_NAMED).then(|| format!("and {} more", changed.len() - MOST_NAMED)));
    say(format_args!(
        "created or changed during the session, and run or obeyed by programs outside the sandbox: {}; read them before you work here",
        names.join(", ")
    ));
}

fn idle_exit() -> Result<Duration, Error> {
    let (variable, default) = IDLE_EXIT;
    let Some(text) = std::env::var_os(variable) else { return Ok(default) };
    Ok(parse_duration(&text.to_string_lossy()).map_err(|problem| PolicyError::at(variable, problem))?)
}
