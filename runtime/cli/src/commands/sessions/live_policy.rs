//! `airlock session allow`, `deny` and `reload`, which change the policy of a running session.

use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_base::paths::real_path;
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, expect_done};
use airlock_policy::edit::with_domain;
use airlock_policy::language::{FILE_NAMES, LoadedPolicy, ProjectPolicy, parse_domain};
use airlock_policy::profile::Profiles;
use airlock_policy::reload::ReloadState;
use airlock_policy::trust::{self, Review};
use airlock_proxy::HostPattern;
use airlock_sandbox::Layer;
use clap::Args;

use crate::commands::help::SESSION_HELP;
use crate::error::Error;

const HOST_HELP: &str = "A host name, a wildcard such as *.example.org, an IP address, or an address range";

#[derive(Args)]
pub struct AllowArgs {
    #[arg(help = SESSION_HELP)]
    session: String,
    #[arg(value_parser = parse_domain, help = HOST_HELP)]
    host: HostPattern,
    /// Also add the host to the session's policy file
    #[arg(long)]
    save: bool,
}

impl AllowArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let (id, reload_state) = fetch_reload_state(state, &self.session)?;
        let request = Request::SetHostRule { session: id.clone(), host: self.host.clone(), is_allowed: true };
        connect(state, &id)?.request(&request, expect_done)?;
        print(format_args!("allowed {} in {id}", self.host))?;
        if self.save {
            add_host_to_policy_file(&reload_state, &self.host)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct DenyArgs {
    #[arg(help = SESSION_HELP)]
    session: String,
    #[arg(value_parser = parse_domain, help = HOST_HELP)]
    host: HostPattern,
}

impl DenyArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let Self { session, host } = self;
        let request =
            Request::SetHostRule { session: session.clone(), host: host.clone(), is_allowed: false };
        connect(state, &session)?.request(&request, expect_done)?;
        Ok(print(format_args!("denied {host} in {session}"))?)
    }
}

#[derive(Args)]
pub struct ReloadArgs {
    #[arg(help = SESSION_HELP)]
    session: String,
}

impl ReloadArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let (id, reload_state) = fetch_reload_state(state, &self.session)?;
        reload(state, &id, reload_state).map_err(|error| Error::ReloadFailed(Box::new(error)))?;
        Ok(print(format_args!("reloaded {id}"))?)
    }
}

/// Reads the policy files again and sends the result to the daemon. Lists the changes that cannot be applied.
fn reload(state: &StateDir, id: &str, reload_state: ReloadState) -> Result<(), Error> {
    let (update, unapplied_changes) = reload_state.reload()?;
    connect(state, id)?.request(&Request::Reload(id.to_owned(), Box::new(update)), expect_done)?;
    for change in unapplied_changes {
        print_notice(format_args!("this needs a restart of the session: {change}"));
    }
    Ok(())
}

/// Connects to the daemon for a request about `session`. If no daemon is running, the session does not exist.
fn connect(state: &StateDir, session: &str) -> Result<Client, airlock_control::Error> {
    Client::connect(state)?.ok_or_else(|| airlock_control::Error::NoSuchSession(session.to_owned()))
}

/// Returns the session's full id, and the flags and environment that it was started with.
fn fetch_reload_state(state: &StateDir, session: &str) -> Result<(String, ReloadState), Error> {
    let request = Request::ReloadState(session.to_owned());
    let (id, encoded) = connect(state, session)?.request(&request, |reply| match reply {
        Reply::ReloadState(id, encoded) => Some((id, encoded)),
        _ => None,
    })?;
    Ok((id.to_string(), ReloadState::decode(&encoded)?))
}

/// Adds `host` to the session's policy file, and approves the new contents.
///
/// The old contents must already be approved. Otherwise this would also approve whatever a session had written there.
fn add_host_to_policy_file(reload_state: &ReloadState, host: &HostPattern) -> Result<(), Error> {
    let (context, mut layers) = reload_state.read_layers()?;
    let profiles = Profiles::read(&context)?;
    trust::require(&mut layers, &context, &profiles)?;
    let is_from_policy_flag = layers.is_explicit;
    let existing = layers.project.as_ref();
    let path = existing.map_or_else(|| context.workspace.join(FILE_NAMES[0]), |project| project.path.clone());
    let unapproved = || Error::from(airlock_policy::Error::Unapproved(path.to_string()));

    if let Some(project) = existing {
        if project.loaded.policy.network.domains.iter().any(|domain| domain.value == *host) {
            return Ok(print(format_args!("{path} allows it already"))?);
        }
        // This policy overrides one in a parent folder, and was approved only in a different worktree. Such an approval
        // also applies that worktree's restrictions, which would be lost if the policy were approved here.
        if !is_from_policy_flag
            && project.shadows.is_some()
            && Review::new(project, &layers, &context, &profiles)?.is_approved_in_other_worktree()
        {
            return Err(unapproved());
        }
    }

    // The first file of a chain is the policy itself, and the others are its base files.
    let old_files = existing.map_or(&[][..], |project| &project.loaded.files);
    let old_contents = old_files.first().map_or(&[][..], |file| &file.bytes);
    let new_contents = with_domain(&path.to_string(), old_contents, host)?;
    let chain = LoadedPolicy::parse(&path, new_contents.clone(), Layer::Project, &context)?;
    let base_files_changed =
        chain.files.get(1..).unwrap_or_default() != old_files.get(1..).unwrap_or_default();
    if base_files_changed {
        return Err(unapproved());
    }

    let updated = ProjectPolicy { path: path.clone(), loaded: chain, shadows: None };
    let review = Review::new(&updated, &layers, &context, &profiles)?;
    if is_from_policy_flag {
        // A file that the user names with `--policy` needs no approval, and may be a symlink.
        airlock_policy::edit::save(&real_path(&path)?, &new_contents, existing.is_some())?;
    } else {
        airlock_policy::edit::save(&path, &new_contents, existing.is_some())?;
        review.approve()?;
    }
    Ok(print(format_args!("saved it in {path}"))?)
}
