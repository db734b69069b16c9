//! Terminal emulation: parses a program's output into a screen, and paints that screen on a real terminal.

mod cells;
mod emulator;
mod own_text;
mod paint;
mod state;
#[cfg(test)]
mod tests;

pub use self::paint::{reset, scroll_into_history};
pub use self::state::{Screen, Size};
