//! The control characters, escape sequences and CSI sequences that a program may send to the user's terminal.
//!
//! Anything that is not listed is dropped. That includes printing, moving or resizing the window, reports of the title
//! or of the screen's content, and every mode in which a terminal parses its input differently.

/// The private modes that only affect drawing, or the way in which the terminal reports keys and the mouse.
#[rustfmt::skip]
const PRIVATE_MODES: &[u16] = &[
    // Cursor keys, scrolling, video, origin, wrapping, key repeat, the cursor, the keypad and margins.
    1, 4, 5, 6, 7, 8, 12, 25, 45, 66, 67, 69, 1045,
    // The alternate screen.
    47, 1047, 1048, 1049,
    // The mouse and the focus.
    9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016,
    // The encoding of keys.
    1034, 1035, 1036, 1037, 1039, 7727, 9001,
    // Bracketed paste, synchronized updates, grapheme clusters, reflow, and reports of the theme and the size.
    2004, 2026, 2027, 2028, 2031, 2048,
    // Sixel images.
    80, 1070, 8452,
];

/// Reports of sizes (14, 16, 18), and saving and restoring the title (22, 23).
const WINDOW_OPERATIONS: [u16; 5] = [14, 16, 18, 22, 23];

/// The bell, backspace, tab, the line ends, and the shifts between character sets.
pub fn is_allowed_control(byte: u8) -> bool {
    (0x07..=0x0f).contains(&byte)
}

/// Judges the sequence `ESC intermediates final_byte`.
pub fn is_allowed_escape(intermediates: &[u8], final_byte: u8) -> bool {
    match intermediates {
        // Moving and saving the cursor, tab stops, the keypad, single shifts, the visual bell and the full reset.
        [] => b"6789=>DEHMNOcgno".contains(&final_byte),
        // Choosing a character set.
        [b'(' | b')' | b'*' | b'+'] => b"012AB".contains(&final_byte),
        // Lines of double size, and the alignment pattern.
        [b'#'] => b"34568".contains(&final_byte),
        // Switching to UTF-8, but not away from it.
        [b'%'] => final_byte == b'G',
        _ => false,
    }
}

/// Judges the sequence `CSI body final_byte`. [`keep_allowed_modes`] judges the sequences that set private modes.
pub fn is_allowed_csi(body: &[u8], final_byte: u8) -> bool {
    let (marker, rest) = body.split_at(usize::from(matches!(body.first(), Some(b'<'..=b'?'))));
    let length = rest.iter().take_while(|byte| (b'0'..=b';').contains(byte)).count();
    let (parameters, intermediates) = rest.split_at(length);
    let first = || number(parameters.split(|byte| *byte == b';').next()?);
    let finals: &[u8] = match (marker, intermediates) {
        (b"", b"") => match final_byte {
            b't' => return first().is_some_and(|operation| WINDOW_OPERATIONS.contains(&operation)),
            // Insertion, automatic new lines, and the cursor's visibility in GNU Screen.
            b'h' | b'l' => return matches!(number(parameters), Some(4 | 20 | 34)),
            // Moving, editing, scrolling, styles, tab stops, margins, and the queries for status and attributes.
            _ => b"@ABCDEFGHIJKLMPSTXZ`abcdefgjkmnrsu",
        },
        // Selective erasing, tab stops, saved modes, and queries of status, graphics and the keyboard.
        (b"?", b"") => b"JKSWcmnrsu",
        // The keyboard's protocols, the use of Shift with the mouse, and the terminal's name and version.
        (b">", b"") => b"cmnqsu",
        (b"=", b"") => b"cu",
        (b"<", b"") => b"u",
        // Gemini's query of `modifyOtherKeys`.
        (b">", b"?") => b"m",
        // The cursor's shape, and scrolling sideways.
        (b"", b" ") => b"q@A",
        // The soft reset.
        (b"", b"!") => b"p",
        // Protecting characters from selective erasing.
        (b"", b"\"") => b"q",
        // The stacks of styles and of colours.
        (b"", b"#") => b"{}pqPQ",
        // The query of a mode, and operations on rectangles.
        (b"", b"$") => b"prtvxz{",
        (b"?", b"$") => b"p",
        (b"", b"*") => b"x",
        // Inserting and deleting columns.
        (b"", b"'") => b"}~",
        _ => b"",
    };
    finals.contains(&final_byte)
}

/// Takes the parameters of a sequence that sets, resets, saves or restores private modes, and returns those that are
/// allowed, if any.
pub fn keep_allowed_modes(parameters: &[u8]) -> Option<Vec<u8>> {
    let is_allowed = |mode: &&[u8]| number(mode).is_some_and(|mode| PRIVATE_MODES.contains(&mode));
    let modes: Vec<&[u8]> = parameters.split(|byte| *byte == b';').filter(is_allowed).collect();
    (!modes.is_empty()).then(|| modes.join(&b';'))
}

/// Parses up to five digits. Terminals disagree about the value of a longer number.
fn number(digits: &[u8]) -> Option<u16> {
    let is_plain = digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit);
    str::from_utf8(digits).ok().filter(|_| is_plain)?.parse().ok()
}
