//! Gets information about sessions from the daemon and from the audit log.

use airlock_actors::SessionInfo;
use airlock_base::StateDir;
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
