//! The JSON Schemas of the values that several keys share. A schema describes the usual way to write a value; the
//! readers accept further spellings.

use serde_json::{Value, json};

pub fn boolean() -> Value {
    json!({"type": "boolean"})
}

pub fn text() -> Value {
    json!({"type": "string"})
}

pub fn texts() -> Value {
    one_or_list(text())
}

pub fn text_or_number() -> Value {
    json!({"type": ["string", "number"]})
}

pub fn duration() -> Value {
    json!({"type": ["string", "number"], "examples": ["90s", "1m30s"]})
}

pub fn ports() -> Value {
    one_or_list(json!({"type": "integer", "minimum": 1, "maximum": 65535}))
}

pub fn choice(choices: &[&str]) -> Value {
    json!({"enum": choices})
}

pub fn either(first: Value, second: Value) -> Value {
    json!({"anyOf": [first, second]})
}

/// One item, a list of items, or null.
pub fn one_or_list(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}, {"type": "null"}]})
}

/// A map whose keys the user chooses, or null.
pub fn map_of(value: Value) -> Value {
    json!({"type": ["object", "null"], "additionalProperties": value})
}
