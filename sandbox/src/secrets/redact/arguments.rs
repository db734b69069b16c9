//! Splits a command into its arguments. The command can be inside a string, as in an alias, or be a list of strings.

use super::{Scanner, Syntax, is_line_end};

/// Storing and splitting a byte costs about as much as looking at this many.
const STEPS_PER_BYTE: usize = 10;

/// One byte of a command, after the quoting of the string around the command is undone.
#[derive(Clone, Copy)]
pub struct CommandByte {
    pub value: u8,
    /// Where it starts and ends in the file. An escape sequence takes several bytes there.
    pub start: usize,
    pub end: usize,
    /// The quote of the string around the command at this place.
    pub enclosing: Option<u8>,
}

/// An argument, with its own quotes.
pub type Argument = Vec<CommandByte>;

impl Scanner<'_> {
    /// The arguments from `start` to the end of the command.
    pub(super) fn arguments_from(&self, start: usize, enclosing: Option<u8>) -> Vec<Argument> {
        if self.syntax == Syntax::Strings
            && enclosing.is_some()
            && self.rest(start).first() == enclosing.as_ref()
        {
            return self.list_elements(start + 1);
        }
        split(self.command_bytes(start, enclosing), self.is_script() && !self.quotes.is_comment)
    }

    /// The strings that follow a program's name, in the same list or in a list called `args`.
    fn list_elements(&self, mut position: usize) -> Vec<Argument> {
        let after_separator = |start| self.skip(start, |byte| byte.is_ascii_whitespace() || byte == b',');
        position = after_separator(position);
        if let Some(key) =
            ["\"args\"", "args"].iter().find(|key| self.rest(position).starts_with(key.as_bytes()))
        {
            position =
                self.skip(position + key.len(), |byte| byte.is_ascii_whitespace() || b":=[".contains(&byte));
        }
        let mut elements = Vec::new();
        while let Some(&quote @ (b'"' | b'\'')) = self.rest(position).first() {
            let element: Argument = self.command_bytes(position + 1, Some(quote)).collect();
            position = after_separator(element.last().map_or(position + 1, |last| last.end) + 1);
            elements.push(element);
        }
        elements
    }

    /// The bytes from `position` to the end of the string that `enclosing` has opened, or to the end of the file.
    fn command_bytes(
        &self,
        mut position: usize,
        mut enclosing: Option<u8>,
    ) -> impl Iterator<Item = CommandByte> {
        let is_in_string = enclosing.is_some();
        std::iter::from_fn(move || {
            loop {
                let (value, length) = match (self.rest(position), enclosing) {
                    ([], _) => return None,
                    ([byte, ..], _) if !is_in_string => (*byte, 1),
                    ([byte, ..], _)
                        if self.syntax != Syntax::Shell
                            && (Some(*byte) == enclosing || is_line_end(*byte)) =>
                    {
                        return None;
                    }
                    // A shell joins adjacent strings, as in `'a '\''b'\'''`, until the word ends.
                    ([quote @ (b'"' | b'\''), ..], _) if enclosing.is_none_or(|open| open == *quote) => {
                        (enclosing, position) = (enclosing.xor(Some(*quote)), position + 1);
                        continue;
                    }
                    ([byte, ..], None) if byte.is_ascii_whitespace() || ends_command(*byte) => return None,
                    ([b'\\', b'n', ..], Some(b'"')) if self.syntax == Syntax::Strings => (b'\n', 2),
                    ([b'\\', byte @ (b'"' | b'\\' | b'$' | b'`'), ..], Some(b'"'))
                    | ([b'\\', byte, ..], None) => (*byte, 2),
                    ([byte, ..], _) => (*byte, 1),
                };
                position += length;
                self.steps.update(|steps| steps + STEPS_PER_BYTE);
                return Some(CommandByte { value, start: position - length, end: position, enclosing });
            }
        })
    }
}

fn ends_command(byte: u8) -> bool {
    is_line_end(byte) || b";|&<>)}".contains(&byte)
}

/// Splits `bytes` as a shell does, up to the end of the first command.
fn split(mut bytes: impl Iterator<Item = CommandByte>, strings_span_lines: bool) -> Vec<Argument> {
    let (mut arguments, mut argument) = (Vec::new(), Argument::new());
    // The bytes that will close what is open, and where in the argument the outermost one was opened.
    let (mut closers, mut opened_at) = (Vec::new(), 0);
    let (mut spans_lines, mut is_dollar) = (false, false);
    // A quote that does not close on its line can be the end of a string that began before the command.
    let mut finish = |mut argument: Argument, kept: Option<usize>| {
        argument.truncate(kept.unwrap_or(argument.len()));
        arguments.extend((!argument.is_empty()).then_some(argument));
    };
    while let Some(mut byte) = bytes.next() {
        let closer = closers.last().copied();
        let follows_dollar = std::mem::replace(&mut is_dollar, byte.value == b'$');
        if closer.is_none() && !spans_lines {
            opened_at = argument.len();
        }
        match (byte.value, closer) {
            (value, _) if is_line_end(value) && closer.is_some() && strings_span_lines => spans_lines = true,
            (value, _) if is_line_end(value) => break,
            (value, _) if Some(value) == closer => closers.truncate(closers.len() - 1),
            (_, Some(b'\'')) => {}
            (b'\\', _) => {
                let Some(escaped) = bytes.find(|next| next.value != b'\r') else { break };
                if escaped.value == b'\n' {
                    continue;
                }
                argument.push(byte);
                byte = escaped;
            }
            (b'(', _) if follows_dollar || closer != Some(b'"') => closers.push(b')'),
            (b'{', _) if follows_dollar || closer != Some(b'"') => closers.push(b'}'),
            (_, Some(b'"')) => {}
            (quote @ (b'"' | b'\'' | b'`'), _) => closers.push(quote),
            (b' ' | b'\t', None) => {
                finish(std::mem::take(&mut argument), std::mem::take(&mut spans_lines).then_some(opened_at));
                continue;
            }
            (value, None) if ends_command(value) => break,
            _ => {}
        }
        argument.push(byte);
    }
    finish(argument, (spans_lines || !closers.is_empty()).then_some(opened_at));
    arguments
}
