//! Makes text from a sandbox or a project safe for a log or a terminal.

use std::fmt::Write;

/// Replaces each character that could move a terminal's cursor, or reorder or hide text, with `\uXXXX`. Escaping
/// single-line JSON does not change its value.
pub fn escape_unprintable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_invisible(character) {
            // Writing to a `String` cannot fail.
            write!(escaped, "\\u{:04x}", u32::from(character)).ok();
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Quotes `word` for a command that the user can paste into a shell.
pub fn shell_quote(word: &str) -> String {
    // Quoting fails only for NUL, which is escaped first.
    shlex::try_quote(&escape_unprintable(word)).unwrap_or_default().into_owned()
}

/// Writes the bytes that are not UTF-8 as escapes, so that two different files never look the same.
pub fn escape_invalid_utf8(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Whether `character` is a zero-width character, a bidirectional control, or a line or paragraph separator.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    )
}
