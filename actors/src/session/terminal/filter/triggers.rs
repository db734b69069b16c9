//! Changes the plain text on which some terminals, and programs between the terminal and the user, start to transfer
//! files.
//!
//! This runs on the bytes that leave for a client, because a repaint can join text that was printed in pieces.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// The announcements of trzsz, and the first headers of ZMODEM as they read without their CAN byte.
const TRIGGERS: [&str; 4] = [":TRZSZ:TRANSFER:", ":TRZSZGO:TRANSFER:", "**B0100", "**B00000000000000"];
/// No trigger is longer.
const MAX_TRIGGER_LENGTH: usize = 18;

static FINDERS: LazyLock<[Finder<'static>; 4]> = LazyLock::new(|| TRIGGERS.map(Finder::new));

#[derive(Default)]
pub struct TriggerFilter {
    /// The end of the earlier bytes, as they were before any change.
    recent: Vec<u8>,
}

impl TriggerFilter {
    /// Replaces the last byte of each trigger with `?`, so no byte has to wait for those after it.
    pub fn apply(&mut self, bytes: &mut [u8]) {
        let earlier = self.recent.len();
        let original = [&self.recent[..], bytes].concat();
        for finder in &*FINDERS {
            let mut from = 0;
            // Triggers can overlap, which `find_iter` would miss.
            while let Some(offset) = finder.find(&original[from..]) {
                if let Some(last) = (from + offset + finder.needle().len() - 1).checked_sub(earlier) {
                    bytes[last] = b'?';
                }
                from += offset + 1;
            }
        }
        self.recent = original[original.len().saturating_sub(MAX_TRIGGER_LENGTH)..].to_vec();
    }

    /// `text` with its triggers changed.
    pub fn apply_to_text(text: String) -> String {
        TRIGGERS
            .into_iter()
            .fold(text, |text, trigger| text.replace(trigger, &format!("{}?", &trigger[..trigger.len() - 1])))
    }
}
