//! Finds the detach key in what is typed.
//!
//! Agents switch their terminal to kitty's keyboard protocol or to xterm's `modifyOtherKeys`, in which a key with Ctrl is an
//! escape sequence. A terminal writes such a sequence at once, so nothing is held back to see whether one follows.

use airlock_policy::language::{DetachKey, Key};

const INTERRUPT: u8 = 3;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// Kitty's numbers for Shift, Ctrl and their like, pressed by themselves.
const MODIFIER_KEYS: std::ops::RangeInclusive<u32> = 57441..=57454;
/// Caps Lock and Num Lock among the modifiers.
const LOCKS: u32 = 64 | 128;
const CONTROL: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stroke {
    /// By what a plain terminal would send for it.
    Key(u8),
    Other,
    /// A release, a modifier, or the terminal's answer to a question.
    NoKey,
}

pub struct Keys {
    wanted: Option<[Stroke; 2]>,
    /// Ctrl+C detaches too.
    is_watching: bool,
    /// The first key as it came, until the next shows what it meant.
    held: Vec<u8>,
    is_pasting: bool,
}

impl Keys {
    pub fn new(DetachKey(keys): DetachKey, is_watching: bool) -> Self {
        let wanted = keys.map(|keys| keys.map(|key| Stroke::Key(key.byte())));
        Self { wanted, is_watching, held: Vec::new(), is_pasting: false }
    }

    /// Adds what is for the program to `passed`, and says whether the user detaches.
    pub fn sift(&mut self, mut typed: &[u8], passed: &mut Vec<u8>) -> bool {
        let mut detaches = false;
        while !typed.is_empty() && !detaches {
            let (stroke, unit);
            (stroke, (unit, typed)) = next_stroke(typed);
            self.is_pasting = unit == PASTE_START || (self.is_pasting && unit != PASTE_END);
            match self.wanted.filter(|_| !self.is_pasting) {
                _ if self.is_watching && stroke == Stroke::Key(INTERRUPT) => detaches = true,
                Some([first, _]) if self.held.is_empty() && stroke == first => self.held = unit.to_vec(),
                Some([_, second]) if !self.held.is_empty() && stroke == second => detaches = true,
                Some([first, _]) if stroke == first => passed.append(&mut self.held),
                _ if stroke == Stroke::NoKey => passed.extend(unit),
                _ => passed.extend(self.held.drain(..).chain(unit.iter().copied())),
            }
        }
        detaches
    }
}

fn next_stroke(typed: &[u8]) -> (Stroke, (&[u8], &[u8])) {
    let end = typed
        .strip_prefix(b"\x1b[")
        .and_then(|rest| rest.iter().position(|byte| !(b' '..=b'?').contains(byte)));
    match end.filter(|end| typed[2 + end] >= b'@') {
        Some(end) => {
            (decode(&typed[2..2 + end], typed[2 + end]).unwrap_or(Stroke::Other), typed.split_at(end + 3))
        }
        None => (Stroke::Key(typed[0]), typed.split_at(1)),
    }
}

fn decode(parameters: &[u8], last: u8) -> Option<Stroke> {
    let number = |field: usize, part: usize| -> Option<u32> {
        str::from_utf8(parameters).ok()?.split(';').nth(field)?.split(':').nth(part)?.parse().ok()
    };
    let code = match last {
        b'I' | b'O' | b'R' | b'c' => return Some(Stroke::NoKey),
        b'u' => number(0, 0)?,
        b'~' if number(0, 0)? == 27 => number(2, 0)?,
        _ => return None,
    };
    if number(1, 1) == Some(3) || MODIFIER_KEYS.contains(&code) {
        return Some(Stroke::NoKey);
    }
    let modifiers = number(1, 0).unwrap_or(1).checked_sub(1)? & !LOCKS;
    let key = Key { letter: code.try_into().ok()?, with_control: modifiers == CONTROL };
    (modifiers == 0 || (key.with_control && (b'\\'..=b'z').contains(&key.letter)))
        .then(|| Stroke::Key(key.byte()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `|` stands between reads.
    fn sift(typed: &str) -> (String, bool) {
        let (mut keys, mut passed) = (Keys::new(DetachKey::default(), false), Vec::new());
        let detaches = typed.split('|').any(|read| keys.sift(read.as_bytes(), &mut passed));
        (String::from_utf8(passed).unwrap(), detaches)
    }

    #[test]
    fn the_detach_key_is_found_in_each_encoding_and_other_keys_pass() {
        for (typed, passed, detaches) in [
            ("ls\x1d|dmore", "ls", true),
            ("\x1b[93;5u|d", "", true),
            ("\x1b[27;5;93~d", "", true),
            ("\x1b[93;133u|\x1b[93;5:3u|\x1b[57442;1:3u|\x1b[100;129u", "\x1b[93;5:3u\x1b[57442;1:3u", true),
            ("\x1d\x1dd", "\x1dd", false),
            ("\x1d|x|d", "\x1dxd", false),
            ("\x1d\x1b[Ad", "\x1d\x1b[Ad", false),
            ("\x1b[93;7ud", "\x1b[93;7ud", false),
            ("\x1b[200~\x1dd\x1b[201~\x1dd", "\x1b[200~\x1dd\x1b[201~", true),
        ] {
            assert_eq!(sift(typed), (passed.to_owned(), detaches), "{typed:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn without_the_first_key_all_passes_at_once(typed in "(\x1b|\x1b\\[|[0-8;:u~dé|\x03\r]){0,40}") {
            prop_assert_eq!(sift(&typed), (typed.replace('|', ""), false));
        }
    }
}
