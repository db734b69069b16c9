//! The encodings in which programs commonly print a secret. The value in one such encoding is called a *form*.

use std::collections::BTreeSet;
use std::fmt::Write;

use airlock_policy::spec::MIN_SECRET_LEN;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

/// For each family of percent-encoders, the characters other than letters and digits that it does not encode.
const UNENCODED_SETS: [&[u8]; 15] = [
    b"",
    b"-._",
    b"-._*",
    b"-._~",
    b"-._~/",
    b"-._~*",
    b"-._~!*'()",
    b"-._@*+/",
    b"-._~!$%&'()*+,",
    b"-._~!$%&'()*+,/:;=@[\\]|",
    b"-._~!$%&()*+,/:;=?@[\\]^`{|}",
    b"-._~$&+,/:;=@",
    b"-._~$&+,;=",
    b"-._~$&+:=@",
    b"-._~!*'();/?:@&=+$,#",
];

/// For each family of JSON encoders, the characters that it writes as `\uXXXX` although JSON does not require that.
const OPTIONAL_ESCAPES: [&str; 5] =
    ["", "\u{7f}", "<>&\u{2028}\u{2029}", "<>&='\u{2028}\u{2029}", "<>&'+`\"\u{7f}"];

/// The length of `value` without its line ends. This length must be at least [`MIN_SECRET_LEN`].
pub fn length_to_match(value: &[u8]) -> usize {
    value.iter().filter(|byte| !b"\r\n".contains(byte)).count()
}

/// Each form of `value`, without line ends.
pub fn of(value: &[u8]) -> BTreeSet<Vec<u8>> {
    let lines: Vec<&[u8]> =
        value.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
    let mut forms = BTreeSet::new();
    let mut values = BTreeSet::from([value.to_vec(), lines.join(&b'\n'), lines.join(&b"\r\n"[..])]);
    // Many programs trim their input.
    let trimmed: Vec<Vec<u8>> = values.iter().map(|value| value.trim_ascii().to_vec()).collect();
    values.extend(trimmed.into_iter().filter(|value| length_to_match(value) >= MIN_SECRET_LEN));
    for value in values {
        forms.extend([hex::encode(&value), hex::encode_upper(&value)].map(String::into_bytes));
        forms.extend(base64_forms(&value));
        forms.extend(percent_forms(&value));
        forms.extend(json_forms(&value));
        forms.insert(value.into_iter().filter(|byte| !b"\r\n".contains(byte)).collect());
    }
    forms
}

/// Inside longer data, a value can start at any of the three offsets in a base64 group. The characters at either end
/// that also depend on the neighbouring bytes are left out.
fn base64_forms(value: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    [STANDARD, URL_SAFE].into_iter().flat_map(move |engine| {
        let embedded = [0usize, 1, 2].map(|offset| {
            let encoded = engine.encode([&[0; 2][..offset], value].concat()).into_bytes();
            encoded.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3).unwrap_or_default().to_vec()
        });
        embedded.into_iter().chain([engine.encode(value).into_bytes()])
    })
}

fn percent_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let encode = |is_plain: &dyn Fn(u8) -> bool, space_as_plus: bool, digits: &[u8; 16]| {
        let mut encoded = Vec::with_capacity(value.len());
        for byte in value.iter().copied() {
            match byte {
                b' ' if space_as_plus => encoded.push(b'+'),
                _ if is_plain(byte) => encoded.push(byte),
                _ => encoded.extend([b'%', digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]]),
            }
        }
        encoded
    };
    let mut forms = Vec::new();
    for digits in [b"0123456789ABCDEF", b"0123456789abcdef"] {
        forms.push(encode(&|_| false, false, digits));
        for unencoded in UNENCODED_SETS {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || unencoded.contains(&byte);
            for space_as_plus in [false, true] {
                forms.push(encode(&is_plain, space_as_plus, digits));
            }
        }
    }
    forms
}

fn json_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(value);
    let mut forms = Vec::new();
    for optional_escapes in OPTIONAL_ESCAPES {
        for is_ascii_only in [false, true] {
            for escapes_slash in [false, true] {
                for is_upper_case in [false, true] {
                    let style = JsonStyle { optional_escapes, is_ascii_only, escapes_slash, is_upper_case };
                    forms.push(style.encode(&text).into_bytes());
                }
            }
        }
    }
    forms
}

/// The choices in which JSON encoders differ.
struct JsonStyle {
    optional_escapes: &'static str,
    is_ascii_only: bool,
    escapes_slash: bool,
    /// Whether the hex digits in `\uXXXX` are in upper case.
    is_upper_case: bool,
}

impl JsonStyle {
    fn encode(&self, text: &str) -> String {
        let mut encoded = String::with_capacity(text.len());
        for character in text.chars() {
            match character {
                _ if self.optional_escapes.contains(character) => {
                    self.push_unicode_escape(&mut encoded, character)
                }
                '"' | '\\' => encoded.extend(['\\', character]),
                '/' if self.escapes_slash => encoded += "\\/",
                '\u{8}' => encoded += "\\b",
                '\u{c}' => encoded += "\\f",
                '\n' => encoded += "\\n",
                '\r' => encoded += "\\r",
                '\t' => encoded += "\\t",
                _ if character < ' ' || (self.is_ascii_only && !character.is_ascii()) => {
                    self.push_unicode_escape(&mut encoded, character);
                }
                _ => encoded.push(character),
            }
        }
        encoded
    }

    fn push_unicode_escape(&self, encoded: &mut String, character: char) {
        for unit in character.encode_utf16(&mut [0; 2]) {
            // Writing to a `String` cannot fail.
            if self.is_upper_case {
                write!(encoded, "\\u{unit:04X}").ok();
            } else {
                write!(encoded, "\\u{unit:04x}").ok();
            }
        }
    }
}
