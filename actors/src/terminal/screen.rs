//! What a terminal would show, given all that the program has printed.

use std::sync::mpsc;
use std::time::Duration;

use alacritty_terminal::Term;
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line;
use alacritty_terminal::term::Config;
use alacritty_terminal::term::cell::Flags;
use alacritty_terminal::vte::ansi::{Processor, Timeout};
use serde::{Deserialize, Serialize};

use super::emulator::{Answers, Emulator, Settings};
use super::paint::{is_wrapped, letters, used};

/// How many rows are kept once they have scrolled off the screen.
const HISTORY: usize = 2000;

/// A terminal's size in cells. One that does not know its size gives zeros.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// Its width.
    pub cols: u16,
    /// Its height.
    pub rows: u16,
}

impl Size {
    /// For a terminal that nobody has seen yet.
    pub const USUAL: Self = Self { cols: 80, rows: 24 };

    /// `None` for zeros.
    pub fn known(self) -> Option<Self> {
        (self.cols > 0 && self.rows > 0).then_some(self)
    }

    /// The program can set its pty to any size, so this bounds the emulator's memory.
    fn bounded(self) -> Self {
        let Self { cols, rows } = self.known().unwrap_or(Self::USUAL);
        Self { cols: cols.clamp(2, 1000), rows: rows.min(500) }
    }
}

impl Dimensions for Size {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.rows.into()
    }

    fn columns(&self) -> usize {
        self.cols.into()
    }
}

/// Nothing is drawn here, so no update needs to be held back until it is complete.
#[derive(Default)]
struct AtOnce;

impl Timeout for AtOnce {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

pub struct Screen {
    pub(super) emulator: Emulator,
    /// It reserves 2 MiB, so only a screen that is being written has one.
    parser: Option<Processor<AtOnce>>,
    answers: mpsc::Receiver<String>,
    size: Size,
}

impl Screen {
    pub fn new(size: Size) -> Self {
        let (size, (sender, answers)) = (size.bounded(), mpsc::channel());
        let term =
            Term::new(Config { scrolling_history: HISTORY, ..Config::default() }, &size, Answers(sender));
        let emulator = Emulator { term, settings: Settings::default(), allowance: 0, printed: None };
        Self { emulator, parser: None, answers, size }
    }

    /// Returns what a terminal would answer.
    pub fn feed(&mut self, output: &[u8]) -> String {
        self.emulator.allowance = output.len() + self.size.columns() * self.size.screen_lines() * 4;
        self.parser.get_or_insert_with(Processor::new).advance(&mut self.emulator, output);
        self.answers.try_iter().collect()
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Says whether that was a change.
    pub fn resize(&mut self, size: Size) -> bool {
        let is_new = std::mem::replace(&mut self.size, size.bounded()) != self.size;
        if is_new {
            self.emulator.term.resize(self.size);
            self.emulator.settings.region = None;
        }
        is_new
    }

    /// The lines, with wrapped rows joined, and without blanks at their ends or at the bottom.
    pub fn text(&self, with_history: bool) -> String {
        let (grid, mut text) = (self.emulator.term.grid(), String::new());
        for line in if with_history { grid.topmost_line().0 } else { 0 }..=grid.bottommost_line().0 {
            let cells = &grid[Line(line)][..];
            for cell in used(cells) {
                text.extend(
                    letters(cell).map(|letter| if cell.flags.contains(Flags::HIDDEN) { ' ' } else { letter }),
                );
            }
            if !is_wrapped(cells) {
                text.truncate(text.trim_end_matches(' ').len());
                text.push('\n');
            }
        }
        text.truncate(text.trim_end().len());
        text
    }

    pub fn forget_history(&mut self) {
        self.parser = None;
        if self.emulator.is_alternate() {
            return self.on_primary(Self::forget_history);
        }
        let grid = self.emulator.term.grid_mut();
        grid.clear_history();
        grid.truncate();
    }

    /// Does something with the primary screen in front.
    pub(super) fn on_primary<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if !self.emulator.is_alternate() {
            return work(self);
        }
        // Going back to the alternate screen clears it.
        let alternate = self.emulator.term.grid().clone();
        self.emulator.term.swap_alt();
        let done = work(self);
        self.emulator.term.swap_alt();
        *self.emulator.term.grid_mut() = alternate;
        done
    }
}
