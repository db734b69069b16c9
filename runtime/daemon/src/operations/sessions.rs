//! Finds the sessions that a caller may see, and describes them.

use airlock_actors::{SessionHandle, SessionInfo, unblock};
use airlock_control::session_match;
use airlock_sandbox::Backend;
use serde_json::{Value, json};

use super::action::{CallDetails, merge};
use super::context::{CallContext, Permissions};
use super::denial::{Denial, NotFound, PathError};
use crate::access::{Rights, SharedPaths};

impl CallContext {
    /// The sessions that the caller may see, including those that have ended recently.
    pub(super) async fn visible_sessions(
        &self,
        permissions: &Permissions,
    ) -> Result<Vec<SessionHandle>, Denial> {
        // A client's session without a terminal is a turn of an agent run, which has its own tools and grants.
        let is_turn = |session: SessionInfo| session.client.is_some() && session.terminal.is_none();
        let mut sessions = self.visible_sessions_and_turns(permissions).await?;
        sessions.retain(|session| self.is_portal_user() || !is_turn(session.info()));
        Ok(sessions)
    }

    /// Like [`Self::visible_sessions`], but with the turns of agent runs.
    pub(super) async fn visible_sessions_and_turns(
        &self,
        permissions: &Permissions,
    ) -> Result<Vec<SessionHandle>, Denial> {
        let mut sessions = self.services.daemon.sessions_with_ended().await;
        sessions.retain(|session| self.may_see(&permissions.rights, &session.info()));
        let Some(member) = permissions.rights.member.clone() else { return Ok(sessions) };
        // A member also loses sight of a session once its folder is closed to that member.
        let context = self.clone();
        let policy = permissions.policy.clone();
        unblock(move || {
            let paths = SharedPaths::resolve(&policy.wing, &context.host_launch_context()?)
                .map_err(PathError::from)?;
            sessions.retain(|session| paths.root_for(session.launch_workspace(), &member).is_some());
            Ok(sessions)
        })
        .await
    }

    fn may_see(&self, rights: &Rights, session: &SessionInfo) -> bool {
        session.owner == rights.principal.owner || (self.is_portal_user() && rights.member.is_none())
    }
}

/// Finds a session by its id, the start of its id, or its name, and makes it the call's target. A session that the
/// caller may not see gives the same error as one that does not exist.
pub fn find_session(
    visible: Vec<SessionHandle>,
    selector: &str,
    details: &mut CallDetails,
) -> Result<SessionHandle, Denial> {
    let session = session_match::find_handle(visible, selector).map_err(|error| match error {
        airlock_control::Error::NoSuchSession(_) => NotFound::Session(selector.to_owned()),
        other => NotFound::AmbiguousSession(other),
    })?;
    details.target = Some(session.info().id.to_string());
    details.is_unsandboxed |= is_unsandboxed(&session);
    Ok(session)
}

pub fn is_unsandboxed(session: &SessionHandle) -> bool {
    session.info().backend == Backend::None.label()
}

/// Everything about a session, for a caller that may read it.
pub fn describe(session: &SessionHandle) -> Value {
    let mut description = merge(identify(session), json!(session.info()));
    description["notes"] = json!(session.outcome().map(|outcome| outcome.notes).unwrap_or_default());
    description
}

/// Only a session's id, name and state, for a caller that might lack the grant to read it.
pub fn identify(session: &SessionHandle) -> Value {
    let SessionInfo { id, name, state, .. } = session.info();
    json!({"session": id, "name": name, "state": state})
}
