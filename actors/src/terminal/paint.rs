//! The escape sequences that bring a real terminal into a [`Screen`]'s state, and out of it again.

use alacritty_terminal::grid::{Cursor, Dimensions};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::{CharsetIndex, Color, CursorShape, StandardCharset};

use super::emulator::Keyboard;
use super::screen::{Screen, Size};

const PLAIN: &str = "\x1b[m";
const SPACERS: Flags = Flags::WIDE_CHAR_SPACER.union(Flags::LEADING_WIDE_CHAR_SPACER);

#[rustfmt::skip]
const STYLES: [(Flags, &str); 11] = [
    (Flags::BOLD, "1"), (Flags::DIM, "2"), (Flags::ITALIC, "3"), (Flags::UNDERLINE, "4"), (Flags::DOUBLE_UNDERLINE, "4:2"),
    (Flags::UNDERCURL, "4:3"), (Flags::DOTTED_UNDERLINE, "4:4"), (Flags::DASHED_UNDERLINE, "4:5"), (Flags::INVERSE, "7"),
    (Flags::HIDDEN, "8"), (Flags::STRIKEOUT, "9"),
];

/// Each mode, with what follows ESC to take a terminal from its default and to bring it back.
#[rustfmt::skip]
const MODES: [(TermMode, &str, &str); 13] = [
    (TermMode::SHOW_CURSOR, "[?25l", "[?25h"), (TermMode::LINE_WRAP, "[?7l", "[?7h"), (TermMode::INSERT, "[4h", "[4l"),
    (TermMode::LINE_FEED_NEW_LINE, "[20h", "[20l"), (TermMode::APP_CURSOR, "[?1h", "[?1l"), (TermMode::APP_KEYPAD, "=", ">"),
    (TermMode::MOUSE_REPORT_CLICK, "[?1000h", "[?1000l"), (TermMode::MOUSE_DRAG, "[?1002h", "[?1002l"),
    (TermMode::MOUSE_MOTION, "[?1003h", "[?1003l"), (TermMode::FOCUS_IN_OUT, "[?1004h", "[?1004l"),
    (TermMode::UTF8_MOUSE, "[?1005h", "[?1005l"), (TermMode::SGR_MOUSE, "[?1006h", "[?1006l"),
    (TermMode::BRACKETED_PASTE, "[?2004h", "[?2004l"),
];

/// For a terminal in a state that nobody knows: it ends any sequence, and takes back every setting.
pub fn reset() -> String {
    let modes: String = MODES.iter().map(|(.., back)| format!("\x1b{back}")).collect();
    let keys = "\x1b[<99u";
    format!(
        "\x18\x1b\\\x1b[?2026l{keys}\x1b[?1049l{keys}\x1b[>4m{modes}\x1b[?6l\x1b[r\x1b(B\x1b)B\x0f\x1b[0 q{PLAIN}\x1b[999H"
    )
}

/// Scrolls what a terminal shows into its history, and puts its cursor at the top.
pub fn make_room(rows: u16) -> String {
    format!("{PLAIN}\r{}\x1b[H\x1b[J", "\n".repeat(rows.into()))
}

pub fn is_wrapped(row: &[Cell]) -> bool {
    row.last().is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE))
}

/// A row without the blanks at its end.
pub fn used(row: &[Cell]) -> &[Cell] {
    let blank = Cell::default();
    &row[..row.iter().rposition(|cell| *cell != blank).map_or(0, |last| last + 1)]
}

pub fn letters(cell: &Cell) -> impl Iterator<Item = char> {
    let base = (!cell.flags.intersects(SPACERS)).then_some(if cell.c.is_control() { ' ' } else { cell.c });
    base.into_iter().chain(cell.zerowidth().unwrap_or_default().iter().copied())
}

/// `base` is 30 for the foreground, 40 for the background and 50 for the underline.
fn colour(colour: Color, base: usize) -> String {
    match colour {
        Color::Named(name) if (name as usize) < 8 => format!(";{}", base + name as usize),
        Color::Named(name) if (name as usize) < 16 => format!(";{}", base + 52 + name as usize),
        Color::Named(_) => String::new(),
        Color::Indexed(index) => format!(";{};5;{index}", base + 8),
        Color::Spec(rgb) => format!(";{};2;{};{};{}", base + 8, rgb.r, rgb.g, rgb.b),
    }
}

fn look(cell: &Cell) -> (Color, Color, Flags, Option<Color>) {
    (cell.fg, cell.bg, cell.flags - SPACERS - Flags::WRAPLINE - Flags::WIDE_CHAR, cell.underline_color())
}

fn pen(cell: &Cell) -> String {
    let styles =
        STYLES.iter().filter(|(flag, _)| cell.flags.contains(*flag)).map(|(_, code)| format!(";{code}"));
    let colours = [(Some(cell.fg), 30), (Some(cell.bg), 40), (cell.underline_color(), 50)];
    let colours = colours.into_iter().filter_map(|(given, base)| Some(colour(given?, base)));
    format!("\x1b[0{}m", styles.chain(colours).collect::<String>())
}

/// Starts and ends with a plain pen.
fn cells(cells: &[Cell]) -> String {
    let (plain, mut painted) = (look(&Cell::default()), String::new());
    let mut current = plain;
    for cell in cells.iter().filter(|cell| !cell.flags.intersects(SPACERS)) {
        if std::mem::replace(&mut current, look(cell)) != current {
            painted += &pen(cell);
        }
        painted.extend(letters(cell));
    }
    if current == plain { painted } else { painted + PLAIN }
}

/// At the last column, erasing would take the character just written.
fn row(row: &[Cell]) -> String {
    let shown = used(row);
    cells(shown) + if shown.len() < row.len() { "\x1b[K" } else { "" }
}

fn go_to(line: i32, column: usize) -> String {
    format!("\x1b[{};{}H", line + 1, column + 1)
}

fn charsets(cursor: &Cursor<Cell>) -> [bool; 2] {
    [CharsetIndex::G0, CharsetIndex::G1].map(|index| cursor.charsets[index] != StandardCharset::Ascii)
}

fn text_if(is_wanted: bool, text: &str) -> &str {
    if is_wanted { text } else { "" }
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
    /// History, screens, cursor and modes, for a blank terminal of the same size.
    pub fn paint(&mut self) -> String {
        let mut painted =
            self.on_primary(|primary| primary.rows()) + &self.emulator.settings.keyboards[0].enter();
        if self.emulator.is_alternate() {
            painted += &self.on_primary(|primary| primary.cursor(0));
            painted += &format!("\x1b[?1049h{PLAIN}\x1b[H\x1b[J{}", self.rows());
            painted += &self.emulator.settings.keyboards[1].enter();
        }
        let (grid, settings) = (self.emulator.term.grid(), &self.emulator.settings);
        let saved = &grid.saved_cursor;
        painted += &format!(
            "{}{}\x1b7{PLAIN}",
            go_to(saved.point.line.0, saved.point.column.0),
            pen(&saved.template)
        );
        let is_relative = self.emulator.term.mode().contains(TermMode::ORIGIN);
        painted.extend(settings.region.map(|(top, bottom)| format!("\x1b[{top};{bottom}r")));
        painted += text_if(is_relative, "\x1b[?6h");
        painted += &self.cursor(settings.region.filter(|_| is_relative).map_or(0, |(top, _)| top as i32 - 1));
        let [first, second] = charsets(&grid.cursor);
        painted.extend(
            [(first, "\x1b(0"), (second, "\x1b)0"), (settings.charset == CharsetIndex::G1, "\x0e")]
                .map(|(is_set, text)| text_if(is_set, text)),
        );
        painted.extend(self.changed_modes().map(|(away, _)| format!("\x1b{away}")));
        painted.extend((settings.other_keys > 0).then(|| format!("\x1b[>4;{}m", settings.other_keys)));
        painted.extend(settings.title.iter().map(|title| format!("\x1b]2;{title}\x07")));
        painted.extend(settings.cursor_style.map(|style| {
            let steady = match style.shape {
                CursorShape::Underline => 4,
                CursorShape::Beam => 6,
                _ => 2,
            };
            format!("\x1b[{} q", steady - u8::from(style.blinking))
        }));
        painted
    }

    /// Takes back what the program has set, and only that.
    pub fn unpaint(&self) -> String {
        let (cursor, settings) = (&self.emulator.term.grid().cursor, &self.emulator.settings);
        let has_margins = settings.region.is_some() || self.emulator.term.mode().contains(TermMode::ORIGIN);
        let mut painted = text_if(has_margins, "\x1b[?6l\x1b[r\x1b[999H").to_owned();
        if self.emulator.is_alternate() {
            painted += &(settings.keyboards[1].leave() + "\x1b[?1049l");
        }
        painted += &settings.keyboards[0].leave();
        painted.extend(self.changed_modes().map(|(_, back)| format!("\x1b{back}")));
        painted += text_if(
            charsets(cursor) != [false; 2] || settings.charset != CharsetIndex::G0,
            "\x1b(B\x1b)B\x0f",
        );
        painted += text_if(settings.other_keys > 0, "\x1b[>4m");
        painted += text_if(settings.cursor_style.is_some(), "\x1b[0 q");
        painted + text_if(look(&cursor.template) != look(&Cell::default()), PLAIN)
    }

    /// Moves to the start of the first row below all that the primary screen shows.
    pub fn step_below(&mut self) -> String {
        self.on_primary(|primary| {
            let grid = primary.emulator.term.grid();
            let rest = grid.cursor.point.line.0..=grid.bottommost_line().0;
            let last = rest.rev().find(|line| !used(&grid[Line(*line)][..]).is_empty());
            let rows = last.map_or(0, |last| last - grid.cursor.point.line.0 + 1);
            format!("\r{}", "\n".repeat(rows as usize))
        })
    }

    /// The rows that a terminal of this size can show, near the cursor, and then where its cursor goes. Nothing in them
    /// changes a mode or asks a question.
    pub fn view(&self, size: Size) -> (Vec<String>, String) {
        let grid = self.emulator.term.grid();
        let (cursor, width) = (grid.cursor.point, grid.columns().min(size.columns()));
        let height = grid.screen_lines().min(size.screen_lines()) as i32;
        let top = (cursor.line.0 + 1 - height).max(0);
        let clipped = |line: i32| {
            let mut cells = grid[Line(line)][..][..width].to_vec();
            cells
                .last_mut()
                .filter(|cell| cell.flags.contains(Flags::WIDE_CHAR))
                .into_iter()
                .for_each(|cell| *cell = Cell::default());
            row(&cells)
        };
        let is_shown = self.emulator.term.mode().contains(TermMode::SHOW_CURSOR);
        let place =
            go_to(cursor.line.0 - top, cursor.column.0) + if is_shown { "\x1b[?25h" } else { "\x1b[?25l" };
        ((top..top + height).map(clipped).collect(), place)
    }

    /// A wrapped row runs into the next by itself, so that the terminal knows them as one line.
    fn rows(&self) -> String {
        let (grid, mut painted) = (self.emulator.term.grid(), String::new());
        for line in grid.topmost_line().0..=grid.bottommost_line().0 {
            let cells = &grid[Line(line)][..];
            painted += &row(cells);
            if line < grid.bottommost_line().0 {
                let next = used(&grid[Line(line + 1)][..]).first();
                let has_gap =
                    cells.last().is_some_and(|cell| cell.flags.contains(Flags::LEADING_WIDE_CHAR_SPACER));
                let runs_on = is_wrapped(cells)
                    && next.is_some_and(|next| !has_gap || next.flags.contains(Flags::WIDE_CHAR));
                painted += text_if(!runs_on, "\r\n");
            }
        }
        painted
    }

    /// `top` is the row that positions count from.
    fn cursor(&self, top: i32) -> String {
        let grid = self.emulator.term.grid();
        let Cursor { point, template, input_needs_wrap, .. } = &grid.cursor;
        if !input_needs_wrap {
            return go_to(point.line.0 - top, point.column.0) + &pen(template);
        }
        // Only writing the last cell again leaves a terminal about to wrap.
        let row = &grid[point.line][..];
        let start =
            point.column.0.saturating_sub(row[point.column.0].flags.contains(Flags::WIDE_CHAR_SPACER).into());
        go_to(point.line.0 - top, start) + &cells(&row[start..]) + &pen(template)
    }

    fn changed_modes(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let changed = *self.emulator.term.mode() ^ TermMode::default();
        MODES
            .into_iter()
            .filter(move |(mode, ..)| changed.contains(*mode))
            .map(|(_, away, back)| (away, back))
    }
}
