//! Reads when a secret expires from its source's text. No error here quotes the text.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use serde_json::Value;

use super::values::parse_json;

/// In the year 5138. A count of milliseconds is above this, and would otherwise seem never to expire.
const LATEST_SECONDS: u64 = 100_000_000_000;

/// The time at `pointer`, which must be in the future. The error is worded to follow the secret's name.
pub fn read(text: &[u8], pointer: &str) -> Result<SystemTime, String> {
    let seconds = match parse_json(text, "expires")?.pointer(pointer) {
        None => {
            return Err(format!(
                "has no expiry at {pointer}; check the pointer, or remove `expires` if the secret never expires"
            ));
        }
        Some(Value::String(time)) => {
            DateTime::parse_from_rfc3339(time).ok().map(|time| time.timestamp().max(0).unsigned_abs())
        }
        Some(other) => other.as_f64().map(|seconds| seconds as u64),
    };
    let seconds = seconds.filter(|seconds| *seconds < LATEST_SECONDS).ok_or_else(|| {
        format!(
            "has an expiry ({pointer}) that is not a time; point to one like 2030-01-31T12:00:00Z, or to seconds since 1970"
        )
    })?;
    let expiry = UNIX_EPOCH + Duration::from_secs(seconds);
    if expiry <= SystemTime::now() {
        let when = humantime::format_rfc3339_seconds(expiry);
        return Err(format!("expired at {when}; log in to its source again, or check this machine's clock"));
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
            assert_eq!(at(value), Ok(UNIX_EPOCH + Duration::from_secs(4_102_444_800)), "{value}");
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
            assert!(at(value).unwrap_err().contains(problem), "{value}");
        }
    }
}
