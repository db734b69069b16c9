//! What the authorization of a call produces.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::error::CallError;

/// An authorized call. It has no effect until it is polled.
pub type Action = BoxFuture<'static, Result<Value, CallError>>;

/// The facts about a call that are collected while it is authorized. They are needed even if the call is denied.
#[derive(Default)]
pub struct CallDetails {
    /// The session, run or folder that the call is about.
    pub target: Option<String>,
    pub is_unsandboxed: bool,
    /// Whether the call only stops something or removes access.
    pub is_stop: bool,
}

/// An action whose result is already known.
pub fn ready(result: Value) -> Action {
    Box::pin(async { Ok(result) })
}

/// Adds the fields of the JSON object `extra` to the JSON object `base`.
pub fn merge(mut base: Value, extra: Value) -> Value {
    if let (Value::Object(fields), Value::Object(extra_fields)) = (&mut base, extra) {
        fields.extend(extra_fields);
    }
    base
}
