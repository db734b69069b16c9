//! Tracks which quoted string of a script, JSON or TOML a position is in.

/// The state after some of a text. It starts afresh on each line, so one stray quote affects no other line.
#[derive(Clone, Copy)]
pub struct QuoteState {
    position: usize,
    /// The quote that has opened the current string.
    open: Option<u8>,
    pub is_comment: bool,
    /// Whether a `'` directly after a letter is an apostrophe.
    has_apostrophes: bool,
}

impl QuoteState {
    pub fn new(has_apostrophes: bool) -> Self {
        Self { position: 0, open: None, is_comment: false, has_apostrophes }
    }

    /// Moves forward to `end` in `text`, and returns the quote that is open there.
    pub fn advance_to(&mut self, text: &[u8], end: usize) -> Option<u8> {
        while self.position < end.min(text.len()) {
            let starts_word = self.position == 0 || text[self.position - 1].is_ascii_whitespace();
            match (text[self.position], self.open) {
                (b'\n', _) => (self.open, self.is_comment) = (None, false),
                _ if self.is_comment => {}
                (b'#', None) if starts_word => self.is_comment = true,
                (b'\\', None | Some(b'"')) if text.get(self.position + 1) != Some(&b'\n') => {
                    self.position += 1
                }
                (b'\'', None)
                    if self.has_apostrophes
                        && text[..self.position].last().is_some_and(u8::is_ascii_alphanumeric) => {}
                (quote @ (b'"' | b'\''), None) => self.open = Some(quote),
                (quote, Some(open)) if quote == open => self.open = None,
                _ => {}
            }
            self.position += 1;
        }
        self.open
    }

    /// Passes over `start..end`, which is a whole value and may have several lines.
    pub fn skip(&mut self, text: &[u8], start: usize, end: usize) {
        self.advance_to(text, start);
        self.position = self.position.max(end);
    }
}
