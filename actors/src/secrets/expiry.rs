//! Reads a secret's expiry time from the output of its source.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use serde_json::Value;

use super::error::ReadError;
use super::values::parse_json;

/// A time in the year 5138. A timestamp in milliseconds is larger, and would otherwise seem never to expire.
const MAX_TIMESTAMP: u64 = 100_000_000_000;

/// The time at the JSON pointer `pointer`, which must be in the future.
pub fn read(text: &[u8], pointer: &str) -> Result<SystemTime, ReadError> {
    let seconds = match parse_json(text, "expires")?.pointer(pointer) {
        None => return Err(ReadError::MissingExpiry { pointer: pointer.to_owned() }),
        Some(Value::String(time)) => {
            DateTime::parse_from_rfc3339(time).ok().map(|time| time.timestamp().max(0).unsigned_abs())
        }
        Some(other) => other.as_f64().map(|seconds| seconds as u64),
    };
    let seconds = seconds
        .filter(|seconds| *seconds < MAX_TIMESTAMP)
        .ok_or_else(|| ReadError::InvalidExpiry { pointer: pointer.to_owned() })?;
    let expiry = UNIX_EPOCH + Duration::from_secs(seconds);
    if expiry <= SystemTime::now() {
        return Err(ReadError::Expired(expiry));
    }
    Ok(expiry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_a_future_time_with_a_zone_or_in_seconds() {
        let at = |value: &str| read(format!(r#"{{"at": {value}}}"#).as_bytes(), "/at");
        for value in [
            r#""2100-01-01T00:00:00Z""#,
            r#""2100-01-01T00:00:00.999999+00:00""#,
            r#""2099-12-31T16:00:00-08:00""#,
            "4102444800",
            "4102444800.5",
        ] {
            assert_eq!(at(value).unwrap(), UNIX_EPOCH + Duration::from_secs(4_102_444_800), "{value}");
        }
        for (value, problem) in [
            (r#""2100-01-01T00:00:00""#, "is not a time"),
            ("4102444800000", "is not a time"),
            ("1e300", "is not a time"),
            ("null", "is not a time"),
            ("3600", "expired at 1970-01-01T01:00:00Z"),
            ("-1", "expired at"),
            (r#""1900-01-01T00:00:00Z""#, "expired at"),
            ("}", "is not JSON"),
        ] {
            assert!(at(value).unwrap_err().to_string().contains(problem), "{value}");
        }
    }
}
