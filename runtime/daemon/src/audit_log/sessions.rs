//! Reconstructs past sessions from the audit log.

use airlock_actors::SessionInfo;
use airlock_actors::audit::EventKind;
use airlock_base::{Context, IoError, StateDir};

use super::reader::Reader;
use super::record::{Record, event_kind};

/// Every session in the log, oldest first. Each is marked as ended, even if it is still running.
pub fn sessions(state: &StateDir) -> Result<Vec<SessionInfo>, IoError> {
    let mut reader = Reader::new(state);
    let mut sessions = Vec::new();
    while let Some(mut record) = reader.next_record()? {
        let seq = record.remove("seq").unwrap_or_default();
        apply_record(&mut sessions, record).context(format_args!("read record {seq} of the audit log"))?;
    }
    Ok(sessions)
}

fn apply_record(sessions: &mut Vec<SessionInfo>, mut record: Record) -> serde_json::Result<()> {
    let Some(kind) = event_kind(&record) else { return Ok(()) };
    let id = record.remove("session").unwrap_or_default();
    match kind {
        EventKind::SessionStart => {
            let started = record.remove("time").unwrap_or_default();
            record.remove("event");
            record.insert("id".to_owned(), id);
            record.insert("started".to_owned(), started);
            record.insert("state".to_owned(), "ended".into());
            sessions.push(serde_json::from_value(record.into())?);
        }
        EventKind::SessionRename => {
            let name: Option<_> = serde_json::from_value(record.remove("name").unwrap_or_default())?;
            if name.is_some()
                && let Some(session) = sessions.iter_mut().rfind(|session| id == session.id.as_str())
            {
                session.name = name;
            }
        }
        EventKind::SessionEnd => {
            let status = serde_json::from_value(record.remove("status").unwrap_or_default())?;
            if let Some(session) = sessions.iter_mut().rfind(|session| id == session.id.as_str()) {
                session.status = status;
            }
        }
        _ => {}
    }
    Ok(())
}
