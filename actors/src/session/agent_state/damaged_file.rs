//! Recognizes a file that a killed agent or a full disk has left damaged.

use serde::de::IgnoredAny;

/// Whether `bytes` contain only whitespace and NUL bytes, or an empty JSON value.
pub fn is_blank(bytes: &[u8]) -> bool {
    let mut content = bytes.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != 0).copied();
    matches!(&content.by_ref().take(5).collect::<Vec<_>>()[..], b"" | b"{}" | b"[]" | b"null")
}

/// Whether `new` is an emptied or partly written version of `good`.
pub fn is_damaged(new: &[u8], good: &[u8]) -> bool {
    if is_blank(new) {
        return !is_blank(good);
    }
    let is_truncated = good.len() > new.len() && good.starts_with(new) && !new.ends_with(b"\n");
    (is_truncated || (is_structured(good) && is_json(good))) && !is_json(new)
}

/// Whether `bytes` begin a JSON object or list, and do not end it.
pub fn is_unfinished(bytes: &[u8]) -> bool {
    is_structured(bytes) && serde_json::from_slice::<IgnoredAny>(bytes).is_err_and(|error| error.is_eof())
}

fn is_structured(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['))
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_truncation_of_a_json_file_is_damage() {
        let (good, new) = (br#"{"token": "old"}"#, br#"{"token": "new", "list": [1, {}]}"#);
        assert!(!is_damaged(new, good) && !is_unfinished(new));
        assert!((0..new.len()).all(|end| is_damaged(&new[..end], good)));
        assert!((1..new.len()).all(|end| is_unfinished(&new[..end])));
    }

    #[test]
    fn a_shorter_text_is_damage_only_if_it_is_empty_or_cut_within_a_line() {
        for damaged in ["", " \n", "\0\0\0\0\0\0", "{ }\n", "one\ntw"] {
            assert!(is_damaged(damaged.as_bytes(), b"one\ntwo\n"), "{damaged:?}");
        }
        for intact in ["one\n", "x", "one\ntwo\nthree"] {
            assert!(!is_damaged(intact.as_bytes(), b"one\ntwo\n"), "{intact:?}");
        }
        assert!(!is_damaged(b"", b"{}") && !is_damaged(b"1", b"10"));
    }
}
