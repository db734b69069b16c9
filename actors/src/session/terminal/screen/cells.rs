//! Reads the text in the emulator's cells.

use alacritty_terminal::term::cell::{Cell, Flags};

/// The flags of a cell that only pads a wide character.
pub const SPACERS: Flags = Flags::WIDE_CHAR_SPACER.union(Flags::LEADING_WIDE_CHAR_SPACER);

/// Whether the row's line continues in the next row.
pub fn is_wrapped(row: &[Cell]) -> bool {
    row.last().is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE))
}

/// A row without the blank cells at its end.
pub fn trim_blank_cells(row: &[Cell]) -> &[Cell] {
    let blank = Cell::default();
    &row[..row.iter().rposition(|cell| *cell != blank).map_or(0, |last| last + 1)]
}

/// A cell's character and its combining marks.
pub fn characters(cell: &Cell) -> impl Iterator<Item = char> {
    let base = (!cell.flags.intersects(SPACERS)).then_some(if cell.c.is_control() { ' ' } else { cell.c });
    base.into_iter().chain(cell.zerowidth().unwrap_or_default().iter().copied())
}
