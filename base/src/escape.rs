//! Makes text from a sandbox or a project safe for a log or a terminal.

use std::fmt::Write;

/// Writes as `\uXXXX` each character that could move a terminal's cursor, or reorder or hide text. The
/// result of escaping JSON is the same JSON.
pub fn escape_unprintable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let invisible = matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if letter.is_control() || invisible {
            // Writing to a `String` cannot fail.
            write!(escaped, "\\u{:04x}", u32::from(letter)).ok();
        } else {
            escaped.push(letter);
        }
    }
    escaped
}
