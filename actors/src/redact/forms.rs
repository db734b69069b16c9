//! The spellings in which programs commonly print a value.

use std::collections::BTreeSet;
use std::fmt::Write;

use airlock_policy::spec::SHORTEST_SECRET;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::length_to_match;

/// What each family of percent-encoders leaves as it is, beside letters and digits.
const LEFT_PLAIN: [&[u8]; 15] = [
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

/// What each family of JSON encoders writes as `\uXXXX`, though it need not.
const ESCAPED_ANYWAY: [&str; 5] =
    ["", "\u{7f}", "<>&\u{2028}\u{2029}", "<>&='\u{2028}\u{2029}", "<>&'+`\"\u{7f}"];

/// Each form of `value`, without line ends.
pub fn of(value: &[u8]) -> BTreeSet<Vec<u8>> {
    let lines: Vec<&[u8]> =
        value.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
    let mut forms = BTreeSet::new();
    let mut values = BTreeSet::from([value.to_vec(), lines.join(&b'\n'), lines.join(&b"\r\n"[..])]);
    // Many programs trim what they are given.
    let trimmed: Vec<Vec<u8>> = values.iter().map(|value| value.trim_ascii().to_vec()).collect();
    values.extend(trimmed.into_iter().filter(|value| length_to_match(value) >= SHORTEST_SECRET));
    for value in values {
        forms.extend([hex::encode(&value), hex::encode_upper(&value)].map(String::into_bytes));
        forms.extend(base64_forms(&value));
        forms.extend(percent_forms(&value));
        forms.extend(json_forms(&value));
        forms.insert(value.into_iter().filter(|byte| !b"\r\n".contains(byte)).collect());
    }
    forms
}

/// Inside longer data a value starts at one of three places in a group. The characters at either end that
/// also depend on its neighbours are left out.
fn base64_forms(value: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    [STANDARD, URL_SAFE].into_iter().flat_map(move |engine| {
        let inside = [0usize, 1, 2].map(|before| {
            let encoded = engine.encode([&[0; 2][..before], value].concat()).into_bytes();
            encoded.get((before * 4).div_ceil(3)..(before + value.len()) * 4 / 3).unwrap_or_default().to_vec()
        });
        inside.into_iter().chain([engine.encode(value).into_bytes()])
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
        for (plain, space_as_plus) in LEFT_PLAIN.iter().flat_map(|plain| [(plain, false), (plain, true)]) {
            forms.push(encode(
                &|byte| byte.is_ascii_alphanumeric() || plain.contains(&byte),
                space_as_plus,
                digits,
            ));
        }
    }
    forms
}

fn json_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(value);
    let styles = ESCAPED_ANYWAY
        .iter()
        .flat_map(|anyway| (0..8).map(move |bits| (anyway, [1, 2, 4].map(|bit| bits & bit != 0))));
    let encode = |(anyway, [ascii_only, slashes, upper_case]): (&&str, [bool; 3])| {
        let mut encoded = String::with_capacity(text.len());
        for letter in text.chars() {
            let short = "\"\\\u{8}\u{c}\n\r\t/"
                .find(letter)
                .filter(|_| (slashes || letter != '/') && !anyway.contains(letter));
            if let Some(place) = short {
                encoded.extend(['\\', char::from(b"\"\\bfnrt/"[place])]);
            } else if letter < ' ' || anyway.contains(letter) || (ascii_only && !letter.is_ascii()) {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    // Writing to a `String` cannot fail.
                    if upper_case {
                        write!(encoded, "\\u{unit:04X}")
                    } else {
                        write!(encoded, "\\u{unit:04x}")
                    }
                    .ok();
                }
            } else {
                encoded.push(letter);
            }
        }
        encoded.into_bytes()
    };
    styles.map(encode).collect()
}
