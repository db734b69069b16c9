//! From a source's text to the values that tools get. No error here quotes the text.

use std::time::SystemTime;

use airlock_base::Secret;
use airlock_policy::spec::SHORTEST_SECRET;
use serde_json::Value;

use crate::redact::length_to_match;

/// The kernel passes no variable of twice this size.
const LONGEST: usize = 64 << 10;

/// Each value of one secret, by the name that a tool asks for.
pub type Values = Vec<(String, Secret)>;

/// What one read of a source gave.
pub struct Fetched {
    pub values: Values,
    /// From this time on the values are not lent.
    pub expiry: Option<SystemTime>,
}

/// The error is worded to follow the secret's name.
pub fn split(name: &str, text: &[u8], fields: &[(String, String)]) -> Result<Values, String> {
    if fields.is_empty() {
        return Ok(vec![(name.to_owned(), checked(text)?)]);
    }
    let answer = parse_json(text, "fields")?;
    let field = |(field, pointer): &(String, String)| {
        let value = match answer.pointer(pointer) {
            Some(Value::String(text)) => checked(text.as_bytes()),
            Some(Value::Number(number)) => checked(number.to_string().as_bytes()),
            Some(_) => Err("is not text; point to a string".to_owned()),
            None => Err("is not in the answer; check the pointer".to_owned()),
        };
        Ok((
            format!("{name}.{field}"),
            value.map_err(|fault| format!("has a field {name}.{field} ({pointer}) that {fault}"))?,
        ))
    };
    fields.iter().map(field).collect()
}

/// `key` is the policy's key that needs the text to be JSON.
pub fn parse_json(text: &[u8], key: &str) -> Result<Value, String> {
    serde_json::from_slice(text).map_err(|error| {
        format!("has `{key}`, but its text is not JSON (line {}, column {})", error.line(), error.column())
    })
}

fn checked(value: &[u8]) -> Result<Secret, String> {
    match length_to_match(value) {
        0 => Err("is empty; check its source".to_owned()),
        1..SHORTEST_SECRET => Err(format!(
            "is under {SHORTEST_SECRET} bytes, too short to redact; use a longer value, or pass it as plain text"
        )),
        _ if value.len() > LONGEST => {
            Err(format!("is over {} KiB, too long for a variable; check its source", LONGEST >> 10))
        }
        _ if value.contains(&0) => {
            Err("holds a NUL byte, which no variable can; have its source encode it".to_owned())
        }
        _ => Ok(Secret::new(value)),
    }
}

pub fn without_final_line_end(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// Whatever in the output of a source that failed may have been meant as a value.
pub fn candidates(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"',".contains(byte));
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.chain(words).filter(|part| part.len() >= SHORTEST_SECRET)
}
