//! Finds the session that a user means by an id, a name, or the start of an id.

use airlock_actors::{SessionHandle, SessionInfo};

use crate::Error;

/// `sessions` is oldest first; of several with one name, the latest is meant.
pub fn find<'a>(sessions: &'a [SessionInfo], wanted: &str) -> Result<&'a SessionInfo, Error> {
    let by_id = sessions.iter().find(|session| session.id.as_str() == wanted);
    let by_name =
        || sessions.iter().rfind(|session| session.name.as_ref().is_some_and(|name| name.as_str() == wanted));
    if let Some(session) = by_id.or_else(by_name) {
        return Ok(session);
    }
    let mut by_prefix =
        sessions.iter().filter(|session| !wanted.is_empty() && session.id.as_str().starts_with(wanted));
    match (by_prefix.next(), by_prefix.next()) {
        (Some(session), None) => Ok(session),
        (Some(_), Some(_)) => Err(Error::AmbiguousSession(wanted.to_owned())),
        (None, _) => Err(Error::NoSuchSession(wanted.to_owned())),
    }
}

/// The same, in the daemon.
pub fn pick(sessions: Vec<SessionHandle>, wanted: &str) -> Result<SessionHandle, Error> {
    let known: Vec<_> = sessions.iter().map(SessionHandle::info).collect();
    let id = &find(&known, wanted)?.id;
    let found = sessions.into_iter().zip(&known).find(|(_, info)| info.id == *id);
    found.map(|(session, _)| session).ok_or_else(|| Error::NoSuchSession(wanted.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_beats_a_name_which_beats_a_prefix() {
        let sessions = [("ab12", "cd34"), ("ab99", "cd"), ("cd34", "x")].map(|(id, name)| {
            let fields = serde_json::json!({
                "id": id, "name": name, "command": [], "workspace": "", "backend": "", "state": "", "started": "",
            });
            serde_json::from_value::<SessionInfo>(fields).unwrap()
        });
        let id_of = |wanted| find(&sessions, wanted).map(|session| session.id.to_string());
        assert_eq!(["cd34", "cd", "ab1"].map(|wanted| id_of(wanted).unwrap()), ["cd34", "ab99", "ab12"]);
        assert!(matches!(id_of("ab"), Err(Error::AmbiguousSession(_))));
        assert!(matches!(id_of(""), Err(Error::NoSuchSession(_))));
    }
}
