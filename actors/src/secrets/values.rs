//! Extracts and validates the values in the output of a secret's source.

use std::time::SystemTime;

use airlock_base::Secret;
use airlock_policy::spec::MIN_SECRET_LEN;
use serde_json::Value;

use super::error::{ReadError, ValueError};
use crate::redact::length_to_match;

/// Half of the kernel's limit on the size of a variable.
const MAX_VALUE_LENGTH: usize = 64 << 10;

/// Each value of one secret, by the name that a tool asks for.
pub type Values = Vec<(String, Secret)>;

/// The result of reading a source once.
pub struct Fetched {
    pub values: Values,
    /// From this time on, tools do not get the values.
    pub expiry: Option<SystemTime>,
}

/// Splits `text` into one value for each of `fields` (a name and a JSON pointer). Without fields, `text` is the value.
pub fn split(name: &str, text: &[u8], fields: &[(String, String)]) -> Result<Values, ReadError> {
    if fields.is_empty() {
        return Ok(vec![(name.to_owned(), validate(text)?)]);
    }
    let document = parse_json(text, "fields")?;
    let mut values = Values::new();
    for (field, pointer) in fields {
        let name = format!("{name}.{field}");
        let value = match document.pointer(pointer) {
            Some(Value::String(text)) => validate(text.as_bytes()),
            Some(Value::Number(number)) => validate(number.to_string().as_bytes()),
            Some(_) => Err(ValueError::NotText),
            None => Err(ValueError::Missing),
        };
        match value {
            Ok(value) => values.push((name, value)),
            Err(source) => return Err(ReadError::Field { name, pointer: pointer.clone(), source }),
        }
    }
    Ok(values)
}

/// `key` is the key of the policy that requires the text to be JSON.
pub fn parse_json(text: &[u8], key: &'static str) -> Result<Value, ReadError> {
    serde_json::from_slice(text).map_err(|error| ReadError::NotJson {
        key,
        line: error.line(),
        column: error.column(),
    })
}

fn validate(value: &[u8]) -> Result<Secret, ValueError> {
    match length_to_match(value) {
        0 => Err(ValueError::Empty),
        1..MIN_SECRET_LEN => Err(ValueError::TooShort),
        _ if value.len() > MAX_VALUE_LENGTH => Err(ValueError::TooLong { max_length: MAX_VALUE_LENGTH }),
        _ if value.contains(&0) => Err(ValueError::ContainsNul),
        _ => Ok(Secret::new(value)),
    }
}

pub fn without_final_line_end(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// The lines and words in a failed source's output that could be secret values.
pub fn candidates(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"',".contains(byte));
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.chain(words).filter(|part| part.len() >= MIN_SECRET_LEN)
}
