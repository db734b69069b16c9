//! The escape sequences that show Airlock's own text on a controller's terminal, and that take it away again.
//!
//! A session's output can start on any row of the user's terminal, so on the primary screen the emulator's rows are not
//! the terminal's. Only relative movements are used there.

use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::term::cell::{Cell, Flags};
use unicode_width::UnicodeWidthChar;

use super::cells::{characters, is_wrapped, trim_blank_cells};
use super::paint::{RESET_STYLE, default_modes, paint_cells, paint_row, style_sequence, text_if};
use super::state::Screen;

/// Black on yellow, and white on dark blue. A program can change the palette, but not these colours.
const NOTICE_STYLE: &str = "\x1b[0;38;2;0;0;0;48;2;255;215;95m";
const PANEL_STYLE: &str = "\x1b[0;38;2;255;255;255;48;2;16;32;72m";
const ASCII_CHARSET: &str = "\x1b(B\x0f";
/// An agent's parting words are searched for in this many rows above the cursor.
const LAST_ROWS: i32 = 12;

impl Screen {
    /// Covers the lowest row that the program uses with `text`, which has no control characters.
    pub fn draw_notice(&self, text: &str) -> String {
        self.on_lowest_row(|row| format!("{NOTICE_STYLE}{}{RESET_STYLE}", fit(text, row.len() - 1)))
    }

    /// The screen must not have changed since [`Self::draw_notice`].
    pub fn erase_notice(&self) -> String {
        self.on_lowest_row(paint_row)
    }

    /// Takes over the whole terminal, whatever modes the program has set.
    pub fn open_panel(&self) -> String {
        let alternate = text_if(!self.emulator.is_alternate(), "\x1b[?1049h");
        // Pasted text must stay marked, so that it is not taken for keys.
        format!(
            "\x1b[?2026l{alternate}{}\x1b[?2004h\x1b[?25l\x1b[?7l\x1b[?6l\x1b[r{ASCII_CHARSET}",
            default_modes()
        )
    }

    /// Fills the open panel with `lines`, which have no control characters.
    pub fn draw_panel(&self, lines: &[String]) -> String {
        let row = |index: usize| {
            let text = lines.get(index).map_or("", String::as_str);
            format!("\x1b[{}H{}", index + 1, fit(text, self.size().columns()))
        };
        format!("{PANEL_STYLE}\x1b[2J{}", String::from_iter((0..self.size().screen_lines()).map(row)))
    }

    /// Gives the terminal back to the program.
    pub fn close_panel(&self) -> String {
        let cleared = format!("{RESET_STYLE}{}\x1b[H\x1b[2J", default_modes());
        if self.emulator.is_alternate() {
            return cleared + &self.paint_rows() + &self.paint_state();
        }
        // Setting the margins moves the cursor, so that comes before the terminal restores its primary screen.
        format!(
            "{cleared}{}\x1b[?1049l{RESET_STYLE}{}{}",
            self.paint_margins(),
            self.restore_column(),
            self.paint_modes()
        )
    }

    /// Replaces the last line near the cursor for which `rewrite` returns a text. Returns the sequences that do so.
    pub fn rewrite_last_line(&self, mut rewrite: impl FnMut(&str) -> Option<String>) -> Option<String> {
        let grid = self.emulator.term.grid();
        let cursor = grid.cursor.point.line.0;
        let mut lines: Vec<(i32, String)> = Vec::new();
        let mut continues = false;
        for index in (cursor - LAST_ROWS).max(0)..=cursor {
            let cells = &grid[Line(index)][..];
            let text = String::from_iter(trim_blank_cells(cells).iter().flat_map(characters));
            match lines.last_mut().filter(|_| continues) {
                Some((_, line)) => *line += &text,
                None => lines.push((index, text)),
            }
            continues = is_wrapped(cells);
        }
        let mut from_the_end = lines.iter().enumerate().rev();
        let (position, text) =
            from_the_end.find_map(|(position, (_, line))| Some((position, rewrite(line)?)))?;
        let later = String::from_iter(lines[position + 1..].iter().map(|(_, line)| format!("\r\n{line}")));
        Some(format!("{RESET_STYLE}{}\r\x1b[J{text}{later}", move_rows(cursor - lines[position].0, 'A')))
    }

    /// Replaces the content of the lowest used row with the result of `paint`, and restores the cursor.
    fn on_lowest_row(&self, paint: impl FnOnce(&[Cell]) -> String) -> String {
        let grid = self.emulator.term.grid();
        let cursor = grid.cursor.point.line.0;
        let is_used = |line: &i32| !trim_blank_cells(&grid[Line(*line)][..]).is_empty();
        let lowest = (cursor..=grid.bottommost_line().0).rfind(is_used).unwrap_or(cursor);
        // A relative movement stops at a margin. A program that sets margins addresses the terminal's own rows.
        let (down, back) = match self.emulator.settings.region {
            Some(_) => (
                format!("\x1b[?6l\x1b[{}H", lowest + 1),
                self.paint_margins() + &self.paint_cursor_in_margins(),
            ),
            None => {
                (move_rows(lowest - cursor, 'B'), move_rows(lowest - cursor, 'A') + &self.restore_column())
            }
        };
        let inserts = self.emulator.term.mode().contains(TermMode::INSERT);
        let (overwrite, insert) = (text_if(inserts, "\x1b[4l"), text_if(inserts, "\x1b[4h"));
        let (row, charsets) = (paint(&grid[Line(lowest)][..]), self.paint_charsets());
        format!("{RESET_STYLE}{ASCII_CHARSET}{overwrite}{down}\r\x1b[K{row}{back}{insert}{charsets}")
    }

    /// Moves the cursor to its column in the current row, and sets its style.
    fn restore_column(&self) -> String {
        let grid = self.emulator.term.grid();
        let (point, row) = (grid.cursor.point, &grid[grid.cursor.point.line][..]);
        let mut column = point.column.0;
        let mut last_cell = String::new();
        // The only way to put a terminal in the pending-wrap state is to write the row's last cell again.
        if grid.cursor.input_needs_wrap {
            column = column.saturating_sub(row[column].flags.contains(Flags::WIDE_CHAR_SPACER).into());
            last_cell = paint_cells(&row[column..]);
        }
        format!("\x1b[{}G{last_cell}{}", column + 1, style_sequence(&grid.cursor.template))
    }
}

/// `direction` is `A` for up, and `B` for down. A terminal would take a count of 0 for 1.
fn move_rows(count: i32, direction: char) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}

/// Cuts or pads `text` to `width` cells.
fn fit(text: &str, width: usize) -> String {
    let mut free = width;
    let fits = |character: &char| {
        free.checked_sub(character.width().unwrap_or(0)).inspect(|rest| free = *rest).is_some()
    };
    let shown = String::from_iter(text.chars().take_while(fits));
    shown + &" ".repeat(free)
}
