//! The two keys that detach a terminal.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A key that has an ASCII character on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub letter: u8,
    pub with_control: bool,
}

/// `None` inside: no key detaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DetachKey(pub Option<[Key; 2]>);

const SECOND: Key = Key { letter: b'd', with_control: false };

impl Default for DetachKey {
    fn default() -> Self {
        Self(Some([Key { letter: b']', with_control: true }, SECOND]))
    }
}

impl Key {
    /// What a plain terminal sends for it.
    pub fn byte(self) -> u8 {
        if self.with_control { self.letter & 0x1f } else { self.letter }
    }

    fn parse(word: &str) -> Option<Self> {
        let controlled = ["ctrl+", "ctrl-", "c-", "^"].iter().find_map(|start| word.strip_prefix(start));
        match (controlled, controlled.unwrap_or(word).as_bytes()) {
            // Ctrl with these is Tab, Enter or Escape.
            (Some(_), [b'i' | b'j' | b'm' | b'[']) => None,
            (Some(_), &[letter @ (b'a'..=b'z' | b'\\'..=b'_')]) => Some(Self { letter, with_control: true }),
            (None, &[letter @ b'!'..=b'~']) => Some(Self { letter, with_control: false }),
            _ => None,
        }
    }
}

impl FromStr for DetachKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let words = lower.split([' ', ',']).filter(|word| !["", "then"].contains(word));
        match words.map(Key::parse).collect::<Option<Vec<_>>>().as_deref() {
            _ if lower == "none" => Ok(Self(None)),
            Some(&[first]) if first.with_control => Ok(Self(Some([first, SECOND]))),
            Some(&[first, second]) if first.with_control && first != second => {
                Ok(Self(Some([first, second])))
            }
            _ => Err(format!(
                "{text:?} cannot detach; write a key with Ctrl and then another, like \"ctrl+] d\", or none"
            )),
        }
    }
}

impl fmt::Display for DetachKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show =
            |key: Key| format!("{}{}", if key.with_control { "ctrl+" } else { "" }, char::from(key.letter));
        out.write_str(&self.0.map_or_else(|| "none".to_owned(), |keys| keys.map(show).join(" ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_written_as_for_tmux_docker_or_stty() {
        let read = |text: &str| text.parse::<DetachKey>().map(|key| key.to_string());
        for (text, meant) in [
            ("C-a", "ctrl+a d"),
            ("ctrl-p,ctrl-q", "ctrl+p ctrl+q"),
            ("^\\ q", "ctrl+\\ q"),
            ("Ctrl+] then d", "ctrl+] d"),
            ("None", "none"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant));
        }
        for text in ["d", "ctrl+[", "ctrl+m", "ctrl+a ctrl+a", "ctrl+é", "F1", "ctrl+a b c", ","] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
