//! One record of the audit log, and the kind of event that it describes.

use airlock_actors::audit::EventKind;
use serde_json::{Map, Value};

/// One line of the log. It is untyped, because any version of Airlock may have written it.
pub type Record = Map<String, Value>;

/// The value of a record's text field, or `-` if the record has no such text field.
pub fn field_text<'a>(record: &'a Record, field: &str) -> &'a str {
    record.get(field).and_then(Value::as_str).unwrap_or("-")
}

/// The kind of a record's event, or `None` if the record has no event that this version of Airlock knows.
pub fn event_kind(record: &Record) -> Option<EventKind> {
    field_text(record, "event").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_is_missing_or_not_known_has_no_kind() {
        let kind = |json| event_kind(&serde_json::from_str(json).unwrap());
        assert_eq!(kind(r#"{"event": "net.deny"}"#), Some(EventKind::NetDeny));
        for json in [r#"{"event": "net.later"}"#, r#"{"event": 1}"#, "{}"] {
            assert_eq!(kind(json), None);
        }
    }
}
