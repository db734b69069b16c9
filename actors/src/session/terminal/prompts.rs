//! Recognises the keystrokes with which a user sends a prompt to an agent, or a command to a shell.
//!
//! That is Enter after some text. Enter alone only confirms a dialog, and a line break in pasted text sends nothing.

use alacritty_terminal::vte::{Params, Parser, Perform};

const PASTE_START: u16 = 200;
const PASTE_END: u16 = 201;
/// The values that the kitty keyboard protocol uses.
const KEY_ENTER: u16 = 13;
const NO_MODIFIERS: u16 = 1;
const LOCK_MODIFIERS: u16 = 64 | 128;
const EVENT_RELEASE: u16 = 3;

#[derive(Default)]
pub struct PromptDetector {
    parser: Parser,
    line: Line,
}

#[derive(Default)]
struct Line {
    has_text: bool,
    is_pasting: bool,
    is_sent: bool,
}

impl PromptDetector {
    /// Takes the next input. Returns whether it sends a prompt.
    pub fn sends_prompt(&mut self, input: &[u8]) -> bool {
        // Only pasted text is split within a sequence. Elsewhere, the Escape key would seem to start one.
        if !self.line.is_pasting {
            self.parser = Parser::new();
        }
        self.parser.advance(&mut self.line, input);
        std::mem::take(&mut self.line.is_sent)
    }
}

impl Line {
    fn press_enter(&mut self) {
        if !self.is_pasting {
            self.is_sent |= std::mem::take(&mut self.has_text);
        }
    }
}

impl Perform for Line {
    fn print(&mut self, _: char) {
        self.has_text = true;
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, b'\r' | b'\n') {
            self.press_enter();
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let value =
            |index: usize, part: usize| params.iter().nth(index).and_then(|parts| parts.get(part)).copied();
        let modifiers = value(1, 0).unwrap_or(NO_MODIFIERS).saturating_sub(NO_MODIFIERS) & !LOCK_MODIFIERS;
        match (action, value(0, 0)) {
            _ if !intermediates.is_empty() || value(1, 1) == Some(EVENT_RELEASE) => {}
            ('~', Some(PASTE_START)) => self.is_pasting = true,
            ('~', Some(PASTE_END)) => self.is_pasting = false,
            ('u', Some(KEY_ENTER)) if modifiers == 0 => self.press_enter(),
            // The Up key recalls an earlier prompt.
            ('A', _) | ('u', Some(32..=126 | 128..0xe000)) => self.has_text = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enter_after_text_sends_a_prompt() {
        let cases: [(&[&str], usize); 12] = [
            (&["fix it\r"], 1),
            (&["f", "\r", "g", "\n"], 2),
            (&["\r", "\r"], 0),
            (&["\x1b[B", "\r"], 0),
            (&["\x1b[A", "\r"], 1),
            (&["\x1b[?62;4c", "\x1b]11;rgb:00/00/00\x1b\\", "\x1b[I", "\r"], 0),
            (&["\x1b[200~one\rtwo\r\x1b[201~"], 0),
            (&["\x1b[200~one\r", "two\x1b[2", "01~", "\r"], 1),
            (&["\x1b", "P", "\r"], 1),
            (&["\x1b[97u", "\x1b[13;2u"], 0),
            (&["\x1b[97u", "\x1b[13;129:1u", "b", "\x1b[13;1:3u"], 1),
            (&["é", "\x1b[13u"], 1),
        ];
        for (inputs, expected) in cases {
            let mut detector = PromptDetector::default();
            let sent = inputs.iter().filter(|input| detector.sends_prompt(input.as_bytes())).count();
            assert_eq!(sent, expected, "{inputs:?}");
        }
    }
}
