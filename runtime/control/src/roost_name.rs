//! Validates the names that wings and organisations have on a roost.

const MAX_NAME_LEN: usize = 63;

/// The text is not a valid name for a wing or an organisation.
#[derive(Debug, thiserror::Error)]
#[error(
    "a name is up to {MAX_NAME_LEN} lower-case letters, digits, dots, dashes and underscores, \
     and starts with a letter or a digit"
)]
pub struct InvalidRoostName;

/// Validates the name of a wing or an organisation. A valid name can be put in a URL without escaping.
pub fn parse_roost_name(text: &str) -> Result<String, InvalidRoostName> {
    let is_letter_or_digit = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_valid = text.len() <= MAX_NAME_LEN
        && text.bytes().next().is_some_and(is_letter_or_digit)
        && text.bytes().all(|byte| is_letter_or_digit(byte) || b"-_.".contains(&byte));
    if is_valid { Ok(text.to_owned()) } else { Err(InvalidRoostName) }
}
