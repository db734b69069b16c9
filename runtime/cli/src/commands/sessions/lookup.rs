//! Gets information about sessions from the daemon and from the audit log.

use airlock_actors::SessionInfo;
use airlock_base::paths::current_dir;
use airlock_base::{AbsPath, StateDir};
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request};
use airlock_control::session_match;
use airlock_daemon::audit_log;

use crate::error::Error;

/// Sends a request whose reply is a list of sessions. The list is empty if no daemon is running.
pub fn request_sessions(state: &StateDir, request: &Request) -> Result<Vec<SessionInfo>, Error> {
    let Some(daemon) = Client::connect(state)? else { return Ok(Vec::new()) };
    let sessions = daemon.request(request, |reply| match reply {
        Reply::Sessions(sessions) => Some(sessions),
        _ => None,
    })?;
    Ok(sessions)
}

pub fn running_sessions(state: &StateDir) -> Result<Vec<SessionInfo>, Error> {
    request_sessions(state, &Request::List)
}

/// The ended sessions in the audit log, followed by the running sessions.
pub fn all_sessions(state: &StateDir) -> Result<Vec<SessionInfo>, Error> {
    // The log is read first, so a session that is in the log but not in the daemon's list has certainly ended.
    let mut sessions = audit_log::sessions(state)?;
    let running = running_sessions(state)?;
    sessions.retain(|logged| running.iter().all(|session| session.id != logged.id));
    sessions.extend(running);
    Ok(sessions)
}

/// Finds a session in the audit log by its name, its id, or the start of its id.
pub fn find_logged_session(state: &StateDir, session: &str) -> Result<SessionInfo, Error> {
    let sessions = audit_log::sessions(state)?;
    Ok(session_match::find(&sessions, session)?.clone())
}

/// The running session whose workspace contains `folder`. It is an error if there are several.
pub fn running_here(state: &StateDir, folder: &AbsPath) -> Result<Option<SessionInfo>, Error> {
    let mut running = running_sessions(state)?;
    running.retain(|session| folder.starts_with(&session.workspace));
    if running.len() > 1 {
        return Err(Error::SeveralSessions(Vec::from_iter(running.iter().map(label)).join(", ")));
    }
    Ok(running.pop())
}

/// The running session of the current workspace, or else its latest.
fn session_here(state: &StateDir) -> Result<Option<SessionInfo>, Error> {
    let cwd = current_dir()?;
    match running_here(state, &cwd)? {
        Some(session) => Ok(Some(session)),
        None => {
            Ok(audit_log::sessions(state)?.into_iter().rfind(|session| cwd.starts_with(&session.workspace)))
        }
    }
}

/// What the user has typed for `SESSION`, or else the id of [`session_here`].
pub fn select(state: &StateDir, session: Option<String>) -> Result<String, Error> {
    match session {
        Some(session) => Ok(session),
        None => Ok(session_here(state)?.ok_or(Error::NoSessionHere)?.id.to_string()),
    }
}

/// Like [`select`], for a command that needs a running session.
pub fn select_running(state: &StateDir, session: Option<String>) -> Result<String, Error> {
    match session {
        Some(session) => Ok(session),
        None => Ok(running_here(state, &current_dir()?)?.ok_or(Error::NoRunningSessionHere)?.id.to_string()),
    }
}

/// The session's id, with its name or its program.
pub fn label(session: &SessionInfo) -> String {
    let name =
        session.name.as_ref().map(|name| name.as_str()).or(session.command.first().map(String::as_str));
    format!("{} ({})", session.id, name.unwrap_or_default())
}
