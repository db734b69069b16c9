//! Single values, in the forms that people type.

use std::time::Duration;

use super::error::unknown;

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

/// `true`, `yes` or `on`, and their opposites, in any case.
pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(unknown("value", text, ["true", "false"])),
    }
}

/// One of `words`, in any case.
pub fn parse_choice(kind: &str, text: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let found = words.iter().find(|word| word.eq_ignore_ascii_case(text));
    found.copied().ok_or_else(|| unknown(kind, text, words.iter().copied()))
}

/// `2G`, `2GB`, `2 GiB`, `1.5g` or a number of bytes. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text
        .split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()));
    let power = match unit.trim().to_lowercase().as_bytes() {
        [] | [b'b'] => Some(0),
        [scale] | [scale, b'b' | b'i'] | [scale, b'i', b'b'] => {
            (1..).zip(b"kmgt").find_map(|(power, known)| (known == scale).then_some(power))
        }
        _ => None,
    };
    let bytes = number.parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power));
    let usable = bytes.filter(|bytes| (*bytes == 0.0 || *bytes >= 1.0) && *bytes < i64::MAX as f64);
    usable
        .map(|bytes| bytes as u64)
        .ok_or_else(|| format!("{text:?} is not a size; write it like 512MB, 2GB or 2 GiB"))
}
