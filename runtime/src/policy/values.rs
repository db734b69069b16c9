//! Single values, in the forms that people type.

use std::time::Duration;

/// Far enough for any use, and near enough for a clock to add.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `90`, `90s`, `1m30s`, `1.5h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let usable = parsed.filter(|time| !time.is_zero() && *time <= LONGEST);
    usable.ok_or_else(|| {
        format!("{text:?} is not a length of time above zero; write it like 90, 90s, 1m30s or 2h")
    })
}

pub fn parse_port(text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|port| *port != 0)
        .ok_or_else(|| format!("{text:?} is not a port; use a number from 1 to 65535"))
}

/// The name of a variable or a secret.
pub fn parse_name(text: &str) -> Result<String, String> {
    let plain = !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    plain.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not a name; use letters, digits and _"))
}
