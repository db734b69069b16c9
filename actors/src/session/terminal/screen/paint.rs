//! The escape sequences that bring a real terminal into a [`Screen`]'s state, and out of it again.

use alacritty_terminal::grid::{Cursor, Dimensions};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::{CharsetIndex, Color, CursorShape, StandardCharset};

use super::cells::{SPACERS, characters, is_wrapped, trim_blank_cells};
use super::emulator::Keyboard;
use super::state::{Screen, Size};

pub(super) const RESET_STYLE: &str = "\x1b[m";

/// Each style flag, with its SGR parameter.
const STYLES: [(Flags, &str); 11] = [
    (Flags::BOLD, "1"),
    (Flags::DIM, "2"),
    (Flags::ITALIC, "3"),
    (Flags::UNDERLINE, "4"),
    (Flags::DOUBLE_UNDERLINE, "4:2"),
    (Flags::UNDERCURL, "4:3"),
    (Flags::DOTTED_UNDERLINE, "4:4"),
    (Flags::DASHED_UNDERLINE, "4:5"),
    (Flags::INVERSE, "7"),
    (Flags::HIDDEN, "8"),
    (Flags::STRIKEOUT, "9"),
];

/// Each mode, with the sequence (after ESC) that changes it from its default, and the sequence that restores it.
const MODES: [(TermMode, &str, &str); 13] = [
    (TermMode::SHOW_CURSOR, "[?25l", "[?25h"),
    (TermMode::LINE_WRAP, "[?7l", "[?7h"),
    (TermMode::INSERT, "[4h", "[4l"),
    (TermMode::LINE_FEED_NEW_LINE, "[20h", "[20l"),
    (TermMode::APP_CURSOR, "[?1h", "[?1l"),
    (TermMode::APP_KEYPAD, "=", ">"),
    (TermMode::MOUSE_REPORT_CLICK, "[?1000h", "[?1000l"),
    (TermMode::MOUSE_DRAG, "[?1002h", "[?1002l"),
    (TermMode::MOUSE_MOTION, "[?1003h", "[?1003l"),
    (TermMode::FOCUS_IN_OUT, "[?1004h", "[?1004l"),
    (TermMode::UTF8_MOUSE, "[?1005h", "[?1005l"),
    (TermMode::SGR_MOUSE, "[?1006h", "[?1006l"),
    (TermMode::BRACKETED_PASTE, "[?2004h", "[?2004l"),
];

/// Restores the default of each of the [`MODES`].
pub(super) fn default_modes() -> String {
    MODES.iter().map(|(.., unset)| format!("\x1b{unset}")).collect()
}

/// Resets a terminal whose state is unknown: ends any incomplete sequence, and restores every setting.
pub fn reset() -> String {
    let modes = default_modes();
    let pop_keyboard_modes = "\x1b[<99u";
    [
        // Cancel an incomplete sequence, and end a synchronized update.
        "\x18\x1b\\\x1b[?2026l",
        // Leave the alternate screen. Each screen has its own stack of keyboard modes.
        pop_keyboard_modes,
        "\x1b[?1049l",
        pop_keyboard_modes,
        // Turn off `modifyOtherKeys`.
        "\x1b[>4m",
        modes.as_str(),
        // Reset the origin mode, the scrolling region, the character sets and the cursor's shape.
        "\x1b[?6l\x1b[r\x1b(B\x1b)B\x0f\x1b[0 q",
        RESET_STYLE,
        // Move to the last row.
        "\x1b[999H",
    ]
    .concat()
}

/// Scrolls what a terminal shows into its history, and puts its cursor at the top.
pub fn scroll_into_history(rows: u16) -> String {
    format!("{RESET_STYLE}\r{}\x1b[H\x1b[J", "\n".repeat(rows.into()))
}

/// The SGR parameters for a colour. `base` is 30 for the foreground, 40 for the background and 50 for the underline.
fn colour_parameters(colour: Color, base: usize) -> String {
    match colour {
        Color::Named(name) if (name as usize) < 8 => format!(";{}", base + name as usize),
        Color::Named(name) if (name as usize) < 16 => format!(";{}", base + 52 + name as usize),
        Color::Named(_) => String::new(),
        Color::Indexed(index) => format!(";{};5;{index}", base + 8),
        Color::Spec(rgb) => format!(";{};2;{};{};{}", base + 8, rgb.r, rgb.g, rgb.b),
    }
}

fn style_of(cell: &Cell) -> (Color, Color, Flags, Option<Color>) {
    (cell.fg, cell.bg, cell.flags - SPACERS - Flags::WRAPLINE - Flags::WIDE_CHAR, cell.underline_color())
}

pub(super) fn style_sequence(cell: &Cell) -> String {
    let styles =
        STYLES.iter().filter(|(flag, _)| cell.flags.contains(*flag)).map(|(_, code)| format!(";{code}"));
    let colours = [(Some(cell.fg), 30), (Some(cell.bg), 40), (cell.underline_color(), 50)];
    let colours = colours.into_iter().filter_map(|(value, base)| Some(colour_parameters(value?, base)));
    format!("\x1b[0{}m", styles.chain(colours).collect::<String>())
}

/// Paints cells. The result expects the default style, and restores it at the end.
pub(super) fn paint_cells(cells: &[Cell]) -> String {
    let (default_style, mut painted) = (style_of(&Cell::default()), String::new());
    let mut current = default_style;
    for cell in cells.iter().filter(|cell| !cell.flags.intersects(SPACERS)) {
        let style = style_of(cell);
        if style != current {
            current = style;
            painted += &style_sequence(cell);
        }
        painted.extend(characters(cell));
    }
    if current == default_style { painted } else { painted + RESET_STYLE }
}

/// Paints one row. A full row is not followed by an erase, which would remove its last character.
pub(super) fn paint_row(row: &[Cell]) -> String {
    let shown = trim_blank_cells(row);
    paint_cells(shown) + if shown.len() < row.len() { "\x1b[K" } else { "" }
}

fn move_cursor(line: i32, column: usize) -> String {
    format!("\x1b[{};{}H", line + 1, column + 1)
}

/// For the character sets G0 and G1, whether the set is not ASCII.
fn non_ascii_charsets(cursor: &Cursor<Cell>) -> [bool; 2] {
    [CharsetIndex::G0, CharsetIndex::G1].map(|index| cursor.charsets[index] != StandardCharset::Ascii)
}

pub(super) fn text_if(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

impl Keyboard {
    fn enter(&self) -> String {
        let pushes = self.pushed.iter().map(|flags| format!("\x1b[>{flags}u"));
        (self.base != 0).then(|| format!("\x1b[={}u", self.base)).into_iter().chain(pushes).collect()
    }

    fn leave(&self) -> String {
        "\x1b[<u".repeat(self.pushed.len()) + text_if(self.base != 0, "\x1b[=0u")
    }
}

impl Screen {
    /// Everything that a new controller's terminal needs before it gets the program's next bytes.
    pub fn paint_for_controller(&mut self) -> Vec<u8> {
        (scroll_into_history(self.size().rows) + &self.paint()).into_bytes()
    }

    /// The sequences that reproduce the history, screens, cursor and modes on a blank terminal of the same size.
    pub fn paint(&mut self) -> String {
        let mut painted = self.with_primary_screen(|primary| primary.paint_rows())
            + &self.emulator.settings.keyboards[0].enter();
        if self.emulator.is_alternate() {
            painted += &self.with_primary_screen(|primary| primary.paint_cursor(0));
            painted += &format!("\x1b[?1049h{RESET_STYLE}\x1b[H\x1b[J{}", self.paint_rows());
            painted += &self.emulator.settings.keyboards[1].enter();
        }
        let settings = &self.emulator.settings;
        painted += &self.paint_state();
        painted.extend(
            (settings.modify_other_keys > 0).then(|| format!("\x1b[>4;{}m", settings.modify_other_keys)),
        );
        painted.extend(settings.title.iter().map(|title| format!("\x1b]2;{title}\x07")));
        painted.extend(settings.cursor_style.map(|style| {
            // The code of a blinking cursor is one less than the code of the steady cursor of the same shape.
            let steady: u8 = match style.shape {
                CursorShape::Underline => 4,
                CursorShape::Beam => 6,
                _ => 2,
            };
            format!("\x1b[{} q", if style.blinking { steady - 1 } else { steady })
        }));
        painted
    }

    /// The saved cursor, the margins, the cursor and the modes.
    pub(super) fn paint_state(&self) -> String {
        let saved = &self.emulator.term.grid().saved_cursor;
        let (position, style) =
            (move_cursor(saved.point.line.0, saved.point.column.0), style_sequence(&saved.template));
        format!("{position}{style}\x1b7{RESET_STYLE}")
            + &self.paint_margins()
            + &self.paint_cursor_in_margins()
            + &self.paint_modes()
    }

    /// The scrolling region and the origin mode. Setting either moves the cursor.
    pub(super) fn paint_margins(&self) -> String {
        let region = self.emulator.settings.region.map(|(top, bottom)| format!("\x1b[{top};{bottom}r"));
        region.unwrap_or_default() + text_if(self.emulator.term.mode().contains(TermMode::ORIGIN), "\x1b[?6h")
    }

    pub(super) fn paint_cursor_in_margins(&self) -> String {
        let is_relative = self.emulator.term.mode().contains(TermMode::ORIGIN);
        self.paint_cursor(
            self.emulator.settings.region.filter(|_| is_relative).map_or(0, |(top, _)| top as i32 - 1),
        )
    }

    pub(super) fn paint_charsets(&self) -> String {
        let [is_g0_special, is_g1_special] = non_ascii_charsets(&self.emulator.term.grid().cursor);
        let uses_g1 = self.emulator.settings.charset == CharsetIndex::G1;
        [text_if(is_g0_special, "\x1b(0"), text_if(is_g1_special, "\x1b)0"), text_if(uses_g1, "\x0e")]
            .concat()
    }

    /// The character sets, and the modes that differ from their defaults.
    pub(super) fn paint_modes(&self) -> String {
        self.paint_charsets() + &String::from_iter(self.changed_modes().map(|(set, _)| format!("\x1b{set}")))
    }

    /// Restores the defaults of the settings that the program has changed, and of no others.
    pub fn undo_settings(&self) -> String {
        let (cursor, settings) = (&self.emulator.term.grid().cursor, &self.emulator.settings);
        let has_margins = settings.region.is_some() || self.emulator.term.mode().contains(TermMode::ORIGIN);
        let mut painted = text_if(has_margins, "\x1b[?6l\x1b[r\x1b[999H").to_owned();
        if self.emulator.is_alternate() {
            painted += &(settings.keyboards[1].leave() + "\x1b[?1049l");
        }
        painted += &settings.keyboards[0].leave();
        painted.extend(self.changed_modes().map(|(_, unset)| format!("\x1b{unset}")));
        painted += text_if(
            non_ascii_charsets(cursor) != [false; 2] || settings.charset != CharsetIndex::G0,
            "\x1b(B\x1b)B\x0f",
        );
        painted += text_if(settings.modify_other_keys > 0, "\x1b[>4m");
        painted += text_if(settings.cursor_style.is_some(), "\x1b[0 q");
        painted + text_if(style_of(&cursor.template) != style_of(&Cell::default()), RESET_STYLE)
    }

    /// Moves to the start of the first row below all that the primary screen shows.
    pub fn move_below_text(&mut self) -> String {
        self.with_primary_screen(|primary| {
            let grid = primary.emulator.term.grid();
            let rest = grid.cursor.point.line.0..=grid.bottommost_line().0;
            let last = rest.rev().find(|line| !trim_blank_cells(&grid[Line(*line)][..]).is_empty());
            let rows = last.map_or(0, |last| last - grid.cursor.point.line.0 + 1);
            format!("\r{}", "\n".repeat(rows as usize))
        })
    }

    /// The rows near the cursor that fit a terminal of `size`, and the sequence that places the cursor. Nothing in the
    /// result changes a mode or sends a query.
    pub fn view(&self, size: Size) -> (Vec<String>, String) {
        let grid = self.emulator.term.grid();
        let (cursor, width) = (grid.cursor.point, grid.columns().min(size.columns()));
        let height = grid.screen_lines().min(size.screen_lines()) as i32;
        let top = (cursor.line.0 + 1 - height).max(0);
        let clipped = |line: i32| {
            let mut cells = grid[Line(line)][..][..width].to_vec();
            // Half of a wide character cannot be shown.
            if let Some(last) = cells.last_mut().filter(|cell| cell.flags.contains(Flags::WIDE_CHAR)) {
                *last = Cell::default();
            }
            paint_row(&cells)
        };
        let is_shown = self.emulator.term.mode().contains(TermMode::SHOW_CURSOR);
        let cursor_sequence = move_cursor(cursor.line.0 - top, cursor.column.0)
            + if is_shown { "\x1b[?25h" } else { "\x1b[?25l" };
        ((top..top + height).map(clipped).collect(), cursor_sequence)
    }

    /// Paints every row. A wrapped row gets no line break, so that the terminal treats the rows as one line.
    pub(super) fn paint_rows(&self) -> String {
        let (grid, mut painted) = (self.emulator.term.grid(), String::new());
        for line in grid.topmost_line().0..=grid.bottommost_line().0 {
            let cells = &grid[Line(line)][..];
            painted += &paint_row(cells);
            if line < grid.bottommost_line().0 {
                let next = trim_blank_cells(&grid[Line(line + 1)][..]).first();
                let has_gap =
                    cells.last().is_some_and(|cell| cell.flags.contains(Flags::LEADING_WIDE_CHAR_SPACER));
                let continues = is_wrapped(cells)
                    && next.is_some_and(|next| !has_gap || next.flags.contains(Flags::WIDE_CHAR));
                painted += text_if(!continues, "\r\n");
            }
        }
        painted
    }

    /// Places the cursor and sets its style. Positions count from the row `top`.
    fn paint_cursor(&self, top: i32) -> String {
        let grid = self.emulator.term.grid();
        let Cursor { point, template, input_needs_wrap, .. } = &grid.cursor;
        if !input_needs_wrap {
            return move_cursor(point.line.0 - top, point.column.0) + &style_sequence(template);
        }
        // The only way to put a terminal in the pending-wrap state is to write the row's last cell again.
        let row = &grid[point.line][..];
        let start =
            point.column.0.saturating_sub(row[point.column.0].flags.contains(Flags::WIDE_CHAR_SPACER).into());
        move_cursor(point.line.0 - top, start) + &paint_cells(&row[start..]) + &style_sequence(template)
    }

    fn changed_modes(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let changed = *self.emulator.term.mode() ^ TermMode::default();
        MODES
            .into_iter()
            .filter(move |(mode, ..)| changed.contains(*mode))
            .map(|(_, set, unset)| (set, unset))
    }
}
