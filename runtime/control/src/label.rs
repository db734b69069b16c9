//! The names of wings and organisations.

const LONGEST_NAME: usize = 63;

/// The name of a wing or an organisation. It goes into addresses as it is.
pub fn parse_label(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_fit = text.len() <= LONGEST_NAME
        && text.bytes().next().is_some_and(is_plain)
        && text.bytes().all(|byte| is_plain(byte) || b"-_.".contains(&byte));
    is_fit.then(|| text.to_owned()).ok_or_else(|| {
        format!("a name is up to {LONGEST_NAME} lower-case letters, digits, dots, dashes and underscores, and starts with a letter or a digit")
    })
}
