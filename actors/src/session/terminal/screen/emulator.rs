//! Alacritty's terminal emulator, adapted for untrusted programs and for repainting on another terminal.
//!
//! Input that Alacritty would store without limit (links, titles, mode stacks, combining marks) is bounded or withheld.
//! Settings that Alacritty does not expose are tracked here as they arrive.

use std::sync::mpsc;

use alacritty_terminal::Term;
use alacritty_terminal::event::{Event, EventListener};
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::vte::ansi::{
    Attr, CharsetIndex, ClearMode, CursorStyle, Handler, KeyboardModes, KeyboardModesApplyBehavior,
    LineClearMode, Mode, ModifyOtherKeys, NamedPrivateMode, PrivateMode, StandardCharset,
    TabulationClearMode,
};
use unicode_width::UnicodeWidthChar;

const MAX_COMBINING_MARKS: usize = 8;
const MAX_KEYBOARD_MODES: usize = 16;
const MAX_TITLE_LENGTH: usize = 256;
/// In the printed text, separates two characters between which the cursor was moved.
const CURSOR_MOVED: char = '\0';

/// Collects the responses to the program's queries, such as a request for the cursor position.
pub struct ResponseSender(pub mpsc::Sender<String>);

impl EventListener for ResponseSender {
    fn send_event(&self, event: Event) {
        if let Event::PtyWrite(response) = event {
            // The receiver lives as long as the terminal.
            self.0.send(response).ok();
        }
    }
}

/// The flags of kitty's keyboard protocol, for one of the two screens.
#[derive(Default)]
pub struct Keyboard {
    pub base: u8,
    pub pushed: Vec<u8>,
}

#[derive(Default)]
pub struct Settings {
    /// The first and last row of the scrolling region, counted from 1. `None` if the whole screen scrolls.
    pub region: Option<(usize, usize)>,
    pub cursor_style: Option<CursorStyle>,
    pub charset: CharsetIndex,
    pub title: Option<String>,
    /// The level of xterm's `modifyOtherKeys`.
    pub modify_other_keys: u8,
    /// For the primary screen and the alternate one.
    pub keyboards: [Keyboard; 2],
}

pub struct Emulator {
    pub term: Term<ResponseSender>,
    pub settings: Settings,
    /// How many more characters may be printed. Without a limit, an eight-byte escape sequence could repeat a character
    /// 65,535 times.
    pub print_budget: usize,
    /// The characters and line ends in the order printed. `None` unless a client waits for a text.
    pub printed: Option<String>,
}

impl Emulator {
    pub fn is_alternate(&self) -> bool {
        self.term.mode().contains(TermMode::ALT_SCREEN)
    }

    fn track_printed(&mut self, character: Option<char>) {
        if let Some(printed) = &mut self.printed {
            printed.extend(character);
        }
    }

    fn keyboard(&mut self) -> &mut Keyboard {
        &mut self.settings.keyboards[usize::from(self.is_alternate())]
    }

    /// Whether there is room for another combining mark. A mark is added to the cell at the cursor or to one of the two
    /// cells before it, so all three are checked.
    fn accepts_combining_mark(&self) -> bool {
        let cursor = self.term.grid().cursor.point;
        let cells = self.term.grid()[cursor.line][..=cursor.column].iter().rev().take(3);
        cells.filter_map(|cell| cell.zerowidth()).all(|marks| marks.len() < MAX_COMBINING_MARKS)
    }
}

/// Maps the older mode numbers for the alternate screen to the current one.
fn normalize_mode(mode: PrivateMode) -> PrivateMode {
    if matches!(mode.raw(), 47 | 1047) {
        NamedPrivateMode::SwapScreenAndSetRestoreCursor.into()
    } else {
        mode
    }
}

/// Implements each listed method by calling the same method of `term`. The first argument is the character, if any,
/// that the call adds to the printed text.
macro_rules! forward {
    ($track_printed:expr; $($method:ident($($argument:ident: $kind:ty),*))*) => {
        $(fn $method(&mut self, $($argument: $kind),*) {
            self.track_printed($track_printed);
            self.term.$method($($argument),*);
        })*
    };
}

impl Handler for Emulator {
    forward! {
        Some(CURSOR_MOVED);
        goto(line: i32, column: usize) goto_line(line: i32) goto_col(column: usize)
        move_up(count: usize) move_down(count: usize) move_forward(count: usize) move_backward(count: usize)
        move_down_and_cr(count: usize) move_up_and_cr(count: usize) backspace() carriage_return() newline()
        reverse_index() restore_cursor_position()
        put_tab(count: u16) move_backward_tabs(count: u16) move_forward_tabs(count: u16)
    }

    forward! {
        None;
        save_cursor_position()
        set_horizontal_tabstop() clear_tabs(mode: TabulationClearMode)
        scroll_up(count: usize) scroll_down(count: usize)
        insert_blank_lines(count: usize) delete_lines(count: usize)
        insert_blank(count: usize) erase_chars(count: usize) delete_chars(count: usize)
        clear_line(mode: LineClearMode) clear_screen(mode: ClearMode) decaln()
        terminal_attribute(attribute: Attr) configure_charset(index: CharsetIndex, charset: StandardCharset)
        set_mode(mode: Mode) unset_mode(mode: Mode)
        set_keypad_application_mode() unset_keypad_application_mode()
        identify_terminal(kind: Option<char>) device_status(kind: usize) text_area_size_chars()
        report_mode(mode: Mode) report_private_mode(mode: PrivateMode)
    }

    fn input(&mut self, character: char) {
        if self.print_budget == 0 || (character.width() == Some(0) && !self.accepts_combining_mark()) {
            return;
        }
        self.print_budget -= 1;
        self.track_printed(Some(character));
        self.term.input(character);
    }

    fn linefeed(&mut self) {
        // A carriage return just before a line feed is part of the line end, not a cursor movement.
        if let Some(printed) = &mut self.printed {
            printed.truncate(printed.trim_end_matches(CURSOR_MOVED).len());
        }
        self.track_printed(Some('\n'));
        self.term.linefeed();
    }

    fn set_private_mode(&mut self, mode: PrivateMode) {
        self.term.set_private_mode(normalize_mode(mode));
    }

    fn unset_private_mode(&mut self, mode: PrivateMode) {
        self.term.unset_private_mode(normalize_mode(mode));
    }

    fn reset_state(&mut self) {
        self.settings = Settings::default();
        self.term.reset_state();
    }

    fn set_scrolling_region(&mut self, top: usize, bottom: Option<usize>) {
        let rows = self.term.screen_lines();
        let bottom = bottom.map_or(rows, |bottom| bottom.min(rows));
        if top < bottom {
            self.settings.region = Some((top, bottom)).filter(|region| *region != (1, rows));
            self.term.set_scrolling_region(top, Some(bottom));
        }
    }

    fn set_active_charset(&mut self, index: CharsetIndex) {
        self.settings.charset = index;
        self.term.set_active_charset(index);
    }

    fn set_cursor_style(&mut self, style: Option<CursorStyle>) {
        self.settings.cursor_style = style;
    }

    fn set_title(&mut self, title: Option<String>) {
        let sanitize = |title: String| {
            title.chars().filter(|character| !character.is_control()).take(MAX_TITLE_LENGTH).collect()
        };
        self.settings.title = title.map(sanitize);
    }

    fn set_modify_other_keys(&mut self, mode: ModifyOtherKeys) {
        self.settings.modify_other_keys = mode as u8;
    }

    fn push_keyboard_mode(&mut self, mode: KeyboardModes) {
        let pushed = &mut self.keyboard().pushed;
        pushed.push(mode.bits());
        pushed.drain(..pushed.len().saturating_sub(MAX_KEYBOARD_MODES));
    }

    fn pop_keyboard_modes(&mut self, count: u16) {
        let keyboard = self.keyboard();
        match keyboard.pushed.len().checked_sub(count.into()) {
            Some(remaining) => keyboard.pushed.truncate(remaining),
            None => *keyboard = Keyboard::default(),
        }
    }

    fn set_keyboard_mode(&mut self, mode: KeyboardModes, behavior: KeyboardModesApplyBehavior) {
        let Keyboard { base, pushed } = self.keyboard();
        let flags = pushed.last_mut().unwrap_or(base);
        *flags = match behavior {
            KeyboardModesApplyBehavior::Replace => mode.bits(),
            KeyboardModesApplyBehavior::Union => *flags | mode.bits(),
            KeyboardModesApplyBehavior::Difference => *flags & !mode.bits(),
        };
    }
}
