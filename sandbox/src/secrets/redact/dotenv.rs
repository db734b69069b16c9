//! Reduces a `.env` file to its names.
//!
//! Programs disagree on what a valid value is, and a parser drops the names of the lines that it rejects. So values are
//! only skipped here.

use super::names::looks_random;
use super::{HIDDEN_NOTICE, is_word_byte};

/// The names of a `.env` file, each with an empty value.
pub fn dotenv_names(text: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(text);
    let mut copy = HIDDEN_NOTICE.to_owned();
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    while let Some(line) = lines.next() {
        let Some((name, value)) = line.split_once('=') else { continue };
        let (name, value) = (name.trim().trim_start_matches("export ").trim_start(), value.trim());
        if !name.bytes().all(is_word_byte) {
            continue;
        }
        // The last line of an unquoted key in Base64 reads as a name without a value.
        let is_base64 = value.bytes().all(|byte| byte == b'=') && name.to_uppercase() != name;
        if !name.is_empty() && !is_base64 && !looks_random(name.as_bytes()) {
            copy.extend([name, "=\n"]);
        }
        if let Some(quote) = value.bytes().next().filter(|byte| b"\"'`".contains(byte))
            && !has_closing_quote(&value[1..], quote)
        {
            lines.find(|line| has_closing_quote(line, quote));
        }
    }
    copy.into_bytes()
}

fn has_closing_quote(line: &str, quote: u8) -> bool {
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        if byte == quote {
            return true;
        } else if byte == b'\\' && quote == b'"' {
            bytes.next();
        }
    }
    false
}
