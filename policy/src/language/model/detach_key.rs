//! The sequence of two keys that detaches a terminal from a session.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One key press.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keystroke {
    /// The ASCII character on the key.
    pub letter: u8,
    /// Whether Ctrl is held.
    pub with_control: bool,
}

/// The two keys that detach, or `None` if no key detaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DetachKey(pub Option<[Keystroke; 2]>);

/// This text does not describe a [`DetachKey`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid detach key; write a key with Ctrl and then another, like \"ctrl+] d\", or none"
)]
pub struct InvalidDetachKey(String);

const DEFAULT_FIRST_KEY: Keystroke = Keystroke { letter: b']', with_control: true };
const DEFAULT_SECOND_KEY: Keystroke = Keystroke { letter: b'd', with_control: false };
const CONTROL_PREFIXES: [&str; 4] = ["ctrl+", "ctrl-", "c-", "^"];

impl Keystroke {
    /// The byte that a terminal without an extended keyboard protocol sends for this key.
    pub fn byte(self) -> u8 {
        if self.with_control { self.letter & 0x1f } else { self.letter }
    }

    fn parse(text: &str) -> Option<Self> {
        let after_prefix = CONTROL_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix));
        let with_control = after_prefix.is_some();
        let &[letter] = after_prefix.unwrap_or(text).as_bytes() else { return None };
        let is_usable = if with_control {
            // With Ctrl, `i`, `j`, `m` and `[` send the same bytes as Tab, Enter and Escape.
            matches!(letter, b'a'..=b'z' | b'\\'..=b'_') && !b"ijm".contains(&letter)
        } else {
            letter.is_ascii_graphic()
        };
        is_usable.then_some(Self { letter, with_control })
    }
}

impl fmt::Display for Keystroke {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.with_control { "ctrl+" } else { "" };
        write!(out, "{prefix}{}", char::from(self.letter))
    }
}

impl Default for DetachKey {
    fn default() -> Self {
        Self(Some([DEFAULT_FIRST_KEY, DEFAULT_SECOND_KEY]))
    }
}

impl FromStr for DetachKey {
    type Err = InvalidDetachKey;

    fn from_str(text: &str) -> Result<Self, InvalidDetachKey> {
        let lowercase = text.to_lowercase();
        if lowercase == "none" {
            return Ok(Self(None));
        }
        let names = lowercase.split([' ', ',']).filter(|name| !["", "then"].contains(name));
        let keys: Option<Vec<Keystroke>> = names.map(Keystroke::parse).collect();
        match keys.as_deref() {
            Some(&[first]) if first.with_control => Ok(Self(Some([first, DEFAULT_SECOND_KEY]))),
            Some(&[first, second]) if first.with_control && first != second => {
                Ok(Self(Some([first, second])))
            }
            _ => Err(InvalidDetachKey(text.to_owned())),
        }
    }
}

impl fmt::Display for DetachKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some([first, second]) => write!(out, "{first} {second}"),
            None => out.write_str("none"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_notations_of_tmux_docker_and_stty_are_accepted() {
        let read = |text: &str| text.parse::<DetachKey>().map(|key| key.to_string());
        for (text, expected) in [
            ("C-a", "ctrl+a d"),
            ("ctrl-p,ctrl-q", "ctrl+p ctrl+q"),
            ("^\\ q", "ctrl+\\ q"),
            ("Ctrl+] then d", "ctrl+] d"),
            ("None", "none"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected));
        }
        for text in ["d", "ctrl+[", "ctrl+m", "ctrl+a ctrl+a", "ctrl+é", "F1", "ctrl+a b c", ","] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
