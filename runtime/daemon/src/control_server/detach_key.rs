//! Finds the detach key, which is a sequence of two keys, in a client's input.
//!
//! Agents switch their terminal to kitty's keyboard protocol or to xterm's `modifyOtherKeys`, in which a key with Ctrl
//! is an escape sequence. A terminal writes such a sequence all at once, so a lone Escape is forwarded without waiting
//! for more.

use std::ops::RangeInclusive;

use airlock_actors::terminal::AttachMode;
use airlock_policy::language::{DetachKey, Keystroke};

pub const CTRL_C: u8 = 3;
/// The Control Sequence Introducer, with which the escape sequences for keys start.
const CSI: &[u8] = b"\x1b[";
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// Kitty's codes for Shift, Ctrl and the other modifier keys when they are pressed alone.
const MODIFIER_KEYS: RangeInclusive<u32> = 57441..=57454;
/// Kitty's event type for the release of a key.
const KEY_RELEASE: u32 = 3;
/// The first parameter of a `modifyOtherKeys` sequence.
const MODIFY_OTHER_KEYS: u32 = 27;
/// The modifier bits for Caps Lock and Num Lock.
const LOCK_MODIFIERS: u32 = 64 | 128;
const CONTROL_MODIFIER: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputEvent {
    /// A key press, as the byte that a plain terminal would send for it.
    Keystroke(u8),
    /// Any other key press, such as an arrow key.
    OtherKey,
    /// A key release, a modifier key, a focus change, or the terminal's response to a query.
    NotAKey,
}

pub struct DetachKeyFilter {
    /// `None` if the detach key is disabled.
    sequence: Option<[InputEvent; 2]>,
    /// A client that only watches also detaches with Ctrl+C.
    detaches_on_ctrl_c: bool,
    /// The bytes of the sequence's first key. They are held back until the next key shows whether the user detaches.
    held: Vec<u8>,
    is_in_paste: bool,
}

impl DetachKeyFilter {
    pub fn new(DetachKey(keys): DetachKey, mode: AttachMode) -> Self {
        let sequence = keys.map(|keys| keys.map(|key| InputEvent::Keystroke(key.byte())));
        Self { sequence, detaches_on_ctrl_c: mode == AttachMode::Watch, held: Vec::new(), is_in_paste: false }
    }

    /// Appends the input that is meant for the program to `forwarded`. Returns whether the user detaches.
    pub fn scan(&mut self, mut input: &[u8], forwarded: &mut Vec<u8>) -> bool {
        while !input.is_empty() {
            let (event, length) = next_event(input);
            let (bytes, rest) = input.split_at(length);
            if self.process(event, bytes, forwarded) {
                return true;
            }
            input = rest;
        }
        false
    }

    /// If the sequence's first key was the last key so far, returns its bytes, and forgets it.
    pub fn take_first_key(&mut self) -> Option<Vec<u8>> {
        (!self.held.is_empty()).then(|| std::mem::take(&mut self.held))
    }

    /// Returns whether the user detaches with this event.
    fn process(&mut self, event: InputEvent, bytes: &[u8], forwarded: &mut Vec<u8>) -> bool {
        match bytes {
            PASTE_START => self.is_in_paste = true,
            PASTE_END => self.is_in_paste = false,
            _ => {}
        }
        if self.detaches_on_ctrl_c && event == InputEvent::Keystroke(CTRL_C) {
            return true;
        }
        let sequence = if self.is_in_paste { None } else { self.sequence };
        match sequence {
            Some([first, _]) if self.held.is_empty() && event == first => self.held = bytes.to_vec(),
            Some([_, second]) if !self.held.is_empty() && event == second => return true,
            // Pressing the first key twice sends it to the program once.
            Some([first, _]) if event == first => forwarded.append(&mut self.held),
            _ if event == InputEvent::NotAKey => forwarded.extend(bytes),
            _ => {
                forwarded.append(&mut self.held);
                forwarded.extend(bytes);
            }
        }
        false
    }
}

/// The first event in `input`, which is not empty, and its length in bytes.
pub fn next_event(input: &[u8]) -> (InputEvent, usize) {
    if let Some(rest) = input.strip_prefix(CSI)
        && let Some(end) = rest.iter().position(|byte| !(b' '..=b'?').contains(byte))
        && rest[end] >= b'@'
    {
        let event = decode_sequence(&rest[..end], rest[end]).unwrap_or(InputEvent::OtherKey);
        return (event, CSI.len() + end + 1);
    }
    (InputEvent::Keystroke(input[0]), 1)
}

/// Decodes a CSI sequence. Returns `None` for a key that a plain terminal would not send as one byte.
fn decode_sequence(parameters: &[u8], final_byte: u8) -> Option<InputEvent> {
    // Semicolons separate the parameters, and colons separate the parts of one parameter.
    let number = |parameter: usize, part: usize| -> Option<u32> {
        str::from_utf8(parameters).ok()?.split(';').nth(parameter)?.split(':').nth(part)?.parse().ok()
    };
    let key_code = match final_byte {
        // Focus in, focus out, the cursor's position, and the device's attributes.
        b'I' | b'O' | b'R' | b'c' => return Some(InputEvent::NotAKey),
        b'u' => number(0, 0)?,
        b'~' if number(0, 0)? == MODIFY_OTHER_KEYS => number(2, 0)?,
        _ => return None,
    };
    if number(1, 1) == Some(KEY_RELEASE) || MODIFIER_KEYS.contains(&key_code) {
        return Some(InputEvent::NotAKey);
    }
    // The parameter is the modifier bits plus one.
    let modifiers = number(1, 0).unwrap_or(1).checked_sub(1)? & !LOCK_MODIFIERS;
    let key = Keystroke { letter: key_code.try_into().ok()?, with_control: modifiers == CONTROL_MODIFIER };
    let is_control_character = key.with_control && (b'\\'..=b'z').contains(&key.letter);
    (modifiers == 0 || is_control_character).then(|| InputEvent::Keystroke(key.byte()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Returns the forwarded input, and whether the user detached. In `typed`, `|` separates the reads.
    fn scan(typed: &str) -> (String, bool) {
        let mut filter = DetachKeyFilter::new(DetachKey::default(), AttachMode::Control);
        let mut forwarded = Vec::new();
        let detaches = typed.split('|').any(|read| filter.scan(read.as_bytes(), &mut forwarded));
        (String::from_utf8(forwarded).unwrap(), detaches)
    }

    #[test]
    fn the_detach_key_is_found_in_each_encoding_and_other_keys_pass() {
        for (typed, forwarded, detaches) in [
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
            assert_eq!(scan(typed), (forwarded.to_owned(), detaches), "{typed:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn without_the_first_key_all_input_is_forwarded_at_once(typed in "(\x1b|\x1b\\[|[0-8;:u~dé|\x03\r]){0,40}") {
            prop_assert_eq!(scan(&typed), (typed.replace('|', ""), false));
        }
    }
}
