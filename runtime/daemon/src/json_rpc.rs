//! Parses a message from an MCP client, and builds the JSON-RPC error for one that cannot be served.

use std::fmt::{self, Display};
use std::io::Read;

use rmcp::model::{ClientJsonRpcMessage, ErrorCode};
use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

/// How many members of a batch get an error of their own.
const MAX_BATCH_REPLIES: usize = 1000;

/// A message that cannot be served.
pub struct InvalidMessage {
    /// What is wrong, and what the client should do.
    pub reason: String,
    /// What to send back. JSON-RPC forbids a reply to a notification or a response.
    pub reply: Option<Value>,
}

/// Parses one whole message.
pub fn parse(bytes: &[u8]) -> Result<ClientJsonRpcMessage, InvalidMessage> {
    serde_json::from_slice(bytes).map_err(|_| match serde_json::from_slice::<Value>(bytes) {
        Err(error) => reject(
            bytes,
            ErrorCode::PARSE_ERROR,
            format_args!(
                "the message is not valid JSON ({error}); send UTF-8 JSON, with no half of a surrogate pair"
            ),
        ),
        Ok(Value::Array(_)) => {
            reject(bytes, ErrorCode::INVALID_REQUEST, "batches are not supported; send one request at a time")
        }
        Ok(_) => reject(
            bytes,
            ErrorCode::INVALID_REQUEST,
            "the message is not a JSON-RPC request; send an object with \"jsonrpc\": \"2.0\", a string or an \
             integer as `id`, a string as `method`, and an object as `params`",
        ),
    })
}

/// Rejects a message of over `limit` bytes. `message` is searched for its id, and not kept in memory.
pub fn too_long(message: impl Read, limit: usize) -> InvalidMessage {
    let reason = format_args!("the message is longer than {limit} bytes; send less at a time");
    reject(message, ErrorCode::INVALID_REQUEST, reason)
}

/// Builds a JSON-RPC error response. If the request's id is unknown, MCP omits the field.
pub fn error(id: Option<Value>, code: ErrorCode, message: &str) -> Value {
    let error = json!({"code": code.0, "message": message});
    match id {
        Some(id) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
        None => json!({"jsonrpc": "2.0", "error": error}),
    }
}

fn reject(message: impl Read, code: ErrorCode, reason: impl Display) -> InvalidMessage {
    let reason = reason.to_string();
    let mut envelopes = Envelopes::default();
    let is_complete = envelopes.deserialize(&mut serde_json::Deserializer::from_reader(message)).is_ok();
    let needs_reply =
        !is_complete || envelopes.all.is_empty() || envelopes.all.iter().any(Envelope::needs_reply);
    let ids = envelopes.all.into_iter().filter(Envelope::needs_reply).filter_map(|envelope| envelope.id);
    let mut replies: Vec<Value> = ids.map(|id| error(Some(id), code, &reason)).collect();
    let reply = if replies.is_empty() {
        needs_reply.then(|| error(None, code, &reason))
    } else if envelopes.is_batch {
        Some(replies.into())
    } else {
        replies.pop()
    };
    InvalidMessage { reason, reply }
}

/// The top-level keys of one message.
#[derive(Default)]
struct Envelope {
    /// The message's id, if it is valid as the id of a reply.
    id: Option<Value>,
    has_id: bool,
    has_method: bool,
    has_result_or_error: bool,
}

impl Envelope {
    fn needs_reply(&self) -> bool {
        if self.has_method { self.has_id } else { !self.has_result_or_error }
    }
}

/// Collects envelopes up to the first syntax error. It skips all other values without decoding them, so
/// invalid text or deep nesting in the arguments does not hide an id that follows.
#[derive(Default)]
struct Envelopes {
    all: Vec<Envelope>,
    is_batch: bool,
}

impl<'de> DeserializeSeed<'de> for &mut Envelopes {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, message: D) -> Result<(), D::Error> {
        message.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Envelopes {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON-RPC message")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut batch: A) -> Result<(), A::Error> {
        self.is_batch = true;
        while self.all.len() < MAX_BATCH_REPLIES && batch.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut envelope = Envelope::default();
        let result = read_envelope(&mut map, &mut envelope);
        self.all.push(envelope);
        result
    }
}

fn read_envelope<'de, A: MapAccess<'de>>(map: &mut A, envelope: &mut Envelope) -> Result<(), A::Error> {
    // A number at the end of a message that was cut short may lack digits, so an id counts only once
    // the next key or the closing brace has been read.
    let mut unconfirmed = None;
    loop {
        let key = map.next_key::<ByteBuf>()?;
        envelope.id = unconfirmed.take().or(envelope.id.take());
        let Some(key) = key else { return Ok(()) };
        if key.as_slice() == b"id" {
            envelope.has_id = true;
            match map.next_value()? {
                id @ Value::String(_) => envelope.id = Some(id),
                id => unconfirmed = id.is_number().then_some(id),
            }
        } else {
            envelope.has_method |= key.as_slice() == b"method";
            envelope.has_result_or_error |= matches!(key.as_slice(), b"result" | b"error");
            map.next_value::<IgnoredAny>()?;
        }
    }
}
