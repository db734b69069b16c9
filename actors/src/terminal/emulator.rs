//! Alacritty's terminal, fitted to a program that is not trusted and to being painted again elsewhere.
//!
//! It is not told what it would store without bound (links, titles, stacks, endless accents), and the settings that it
//! keeps to itself are noted on the way in.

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

const MOST_ACCENTS: usize = 8;
const MOST_KEYBOARD_MODES: usize = 16;
const LONGEST_TITLE: usize = 256;
/// Among the printed characters, it keeps apart those between which the cursor was moved.
const JUMP: char = '\0';

/// Where the answers to the program's questions go, such as where its cursor is.
pub struct Answers(pub mpsc::Sender<String>);

impl EventListener for Answers {
    fn send_event(&self, event: Event) {
        if let Event::PtyWrite(answer) = event {
            // The receiver lives as long as the terminal.
            self.0.send(answer).ok();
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
    /// The first and last row that scroll, from 1, unless all do.
    pub region: Option<(usize, usize)>,
    pub cursor_style: Option<CursorStyle>,
    pub charset: CharsetIndex,
    pub title: Option<String>,
    /// The level of xterm's `modifyOtherKeys`.
    pub other_keys: u8,
    /// For the primary screen and the alternate one.
    pub keyboards: [Keyboard; 2],
}

pub struct Emulator {
    pub term: Term<Answers>,
    pub settings: Settings,
    /// How many more characters may be printed. Eight bytes can ask for 65,535 repeats.
    pub allowance: usize,
    /// The characters and line ends as they come, if that is wanted.
    pub printed: Option<String>,
}

impl Emulator {
    pub fn is_alternate(&self) -> bool {
        self.term.mode().contains(TermMode::ALT_SCREEN)
    }

    fn mark(&mut self, letter: Option<char>) {
        self.printed.iter_mut().for_each(|printed| printed.extend(letter));
    }

    fn keyboard(&mut self) -> &mut Keyboard {
        &mut self.settings.keyboards[usize::from(self.is_alternate())]
    }

    /// An accent lands on one of the three cells up to the cursor.
    fn has_room_for_accent(&self) -> bool {
        let cursor = self.term.grid().cursor.point;
        let cells = self.term.grid()[cursor.line][..=cursor.column].iter().rev().take(3);
        cells.filter_map(|cell| cell.zerowidth()).all(|accents| accents.len() < MOST_ACCENTS)
    }
}

/// Older names for the alternate screen.
fn modern(mode: PrivateMode) -> PrivateMode {
    if matches!(mode.raw(), 47 | 1047) {
        NamedPrivateMode::SwapScreenAndSetRestoreCursor.into()
    } else {
        mode
    }
}

macro_rules! pass_on {
    ($mark:expr; $($method:ident($($argument:ident: $kind:ty),*))*) => {
        $(fn $method(&mut self, $($argument: $kind),*) {
            self.mark($mark);
            self.term.$method($($argument),*);
        })*
    };
}

impl Handler for Emulator {
    pass_on! {
        Some(JUMP);
        goto(line: i32, column: usize) goto_line(line: i32) goto_col(column: usize)
        move_up(count: usize) move_down(count: usize) move_forward(count: usize) move_backward(count: usize)
        move_down_and_cr(count: usize) move_up_and_cr(count: usize) backspace() carriage_return() newline()
        reverse_index() restore_cursor_position()
        put_tab(count: u16) move_backward_tabs(count: u16) move_forward_tabs(count: u16)
    }

    pass_on! {
        None;
        save_cursor_position()
        set_horizontal_tabstop() clear_tabs(mode: TabulationClearMode)
        scroll_up(count: usize) scroll_down(count: usize) insert_blank_lines(count: usize) delete_lines(count: usize)
        insert_blank(count: usize) erase_chars(count: usize) delete_chars(count: usize)
        clear_line(mode: LineClearMode) clear_screen(mode: ClearMode) decaln()
        terminal_attribute(attribute: Attr) configure_charset(index: CharsetIndex, charset: StandardCharset)
        set_mode(mode: Mode) unset_mode(mode: Mode) set_keypad_application_mode() unset_keypad_application_mode()
        identify_terminal(kind: Option<char>) device_status(kind: usize) text_area_size_chars()
        report_mode(mode: Mode) report_private_mode(mode: PrivateMode)
    }

    fn input(&mut self, letter: char) {
        if self.allowance == 0 || (letter.width() == Some(0) && !self.has_room_for_accent()) {
            return;
        }
        self.allowance -= 1;
        self.mark(Some(letter));
        self.term.input(letter);
    }

    fn linefeed(&mut self) {
        // The return before it is part of the line's end.
        self.printed.iter_mut().for_each(|printed| printed.truncate(printed.trim_end_matches(JUMP).len()));
        self.mark(Some('\n'));
        self.term.linefeed();
    }

    fn set_private_mode(&mut self, mode: PrivateMode) {
        self.term.set_private_mode(modern(mode));
    }

    fn unset_private_mode(&mut self, mode: PrivateMode) {
        self.term.unset_private_mode(modern(mode));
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
        let plain =
            |title: String| title.chars().filter(|letter| !letter.is_control()).take(LONGEST_TITLE).collect();
        self.settings.title = title.map(plain);
    }

    fn set_modify_other_keys(&mut self, mode: ModifyOtherKeys) {
        self.settings.other_keys = mode as u8;
    }

    fn push_keyboard_mode(&mut self, mode: KeyboardModes) {
        let pushed = &mut self.keyboard().pushed;
        pushed.push(mode.bits());
        pushed.drain(..pushed.len().saturating_sub(MOST_KEYBOARD_MODES));
    }

    fn pop_keyboard_modes(&mut self, count: u16) {
        let keyboard = self.keyboard();
        match keyboard.pushed.len().checked_sub(count.into()) {
            Some(left) => keyboard.pushed.truncate(left),
            None => *keyboard = Keyboard::default(),
        }
    }

    fn set_keyboard_mode(&mut self, mode: KeyboardModes, how: KeyboardModesApplyBehavior) {
        let Keyboard { base, pushed } = self.keyboard();
        let flags = pushed.last_mut().unwrap_or(base);
        *flags = match how {
            KeyboardModesApplyBehavior::Replace => mode.bits(),
            KeyboardModesApplyBehavior::Union => *flags | mode.bits(),
            KeyboardModesApplyBehavior::Difference => *flags & !mode.bits(),
        };
    }
}
