//! `airlock session allow`, `deny` and `reload`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_base::paths::real_path;
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, is_done as done};
use airlock_policy::language::{Chain, FILE_NAMES, Project, with_domain};
use airlock_policy::profile::Profiles;
use airlock_policy::reload::Origin;
use airlock_policy::trust::Review;
use airlock_policy::{language as policy, trust};
use airlock_proxy::HostPattern;
use airlock_sandbox::Layer;

use crate::Error;

fn ask<T>(
    state: &StateDir,
    session: &str,
    request: &Request,
    pick: impl FnOnce(Reply) -> Option<T>,
) -> Result<T, Error> {
    Ok(Client::connect(state)?
        .ok_or_else(|| airlock_control::Error::NoSuchSession(session.to_owned()))?
        .ask(request, pick)?)
}

/// The session's id, and how it was started.
fn origin(state: &StateDir, session: &str) -> Result<(String, Origin), Error> {
    let pick = |reply| if let Reply::Origin(id, bytes) = reply { Some((id, bytes)) } else { None };
    let (id, bytes) = ask(state, session, &Request::Origin(session.to_owned()), pick)?;
    Ok((id.to_string(), Origin::decode(&bytes)?))
}

pub fn reload(state: &StateDir, session: &str) -> Result<(), Error> {
    let (id, origin) = origin(state, session)?;
    let reloaded = origin.reload().map_err(Error::from).and_then(|(reload, waiting)| {
        ask(state, &id, &Request::Reload(id.clone(), Box::new(reload)), done).map(|()| waiting)
    });
    let waiting = reloaded.map_err(|error| Error::NotReloaded(Box::new(error)))?;
    waiting
        .iter()
        .for_each(|change| print_notice(format_args!("this needs a restart of the session: {change}")));
    Ok(print(format_args!("reloaded {id}"))?)
}

pub fn allow(state: &StateDir, session: &str, host: &HostPattern, save: bool) -> Result<(), Error> {
    let (id, origin) = origin(state, session)?;
    ask(state, &id, &Request::Decide { session: id.clone(), host: host.clone(), is_allowed: true }, done)?;
    print(format_args!("allowed {host} in {id}"))?;
    if save { save_host(&origin, host) } else { Ok(()) }
}

pub fn deny(state: &StateDir, session: &str, host: &HostPattern) -> Result<(), Error> {
    ask(
        state,
        session,
        &Request::Decide { session: session.to_owned(), host: host.clone(), is_allowed: false },
        done,
    )?;
    Ok(print(format_args!("denied {host} in {session}"))?)
}

/// Adds the host to the session's policy file. The approval moves to the new bytes, but only from bytes that
/// had it: nothing that a session wrote gets approved along the way.
fn save_host(origin: &Origin, host: &HostPattern) -> Result<(), Error> {
    let (setting, mut layers) = origin.layers()?;
    let profiles = Profiles::read(&setting)?;
    trust::require(&mut layers, &setting, &profiles)?;
    let old = layers.project.as_ref();
    let path = old.map_or_else(|| setting.workspace.join(FILE_NAMES[0]), |project| project.path.clone());
    if old.is_some_and(|project| {
        project.chain.policy.network.domains.iter().any(|domain| domain.value == *host)
    }) {
        return Ok(print(format_args!("{path} allows it already"))?);
    }
    // An approval that is only lent comes with another worktree's rules.
    if let Some(project) = old.filter(|project| !layers.is_given && project.shadows.is_some())
        && Review::new(project, &layers, &setting, &profiles)?.is_lent()
    {
        return Err(airlock_policy::Error::Unapproved(path.to_string()).into());
    }
    let files = old.map_or(&[][..], |project| &project.chain.files);
    let bytes = with_domain(&path.to_string(), files.first().map_or(&[], |(_, bytes)| bytes), host)?;
    let chain = Chain::parse(&path, bytes.clone(), Layer::Project, &setting)?;
    if chain.files.get(1..).unwrap_or_default() != files.get(1..).unwrap_or_default() {
        return Err(airlock_policy::Error::Unapproved(path.to_string()).into());
    }
    let project = Project { path: path.clone(), chain, shadows: None };
    let review = Review::new(&project, &layers, &setting, &profiles)?;
    policy::save(&if layers.is_given { real_path(&path)? } else { path.clone() }, &bytes, old.is_some())?;
    if !layers.is_given {
        review.approve()?;
    }
    Ok(print(format_args!("saved it in {path}"))?)
}
