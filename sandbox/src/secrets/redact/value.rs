//! Finds the value that follows the name of a setting, and where that value ends.

use std::ops::Range;

use memchr::memmem;

use super::references::{DEFAULT_OPERATORS, is_reference};
use super::{Dialect, Scanner, Syntax, is_blank, is_line_end};

/// A quote that is not closed within this many bytes ends with its line.
const MAX_QUOTED_LENGTH: usize = 16 << 10;
/// The opening and the closing quote of each kind of string.
const QUOTES: [(&str, &str); 6] =
    [("\"\"\"", "\"\"\""), ("'''", "'''"), ("\"", "\""), ("'", "'"), ("\\\"", "\\\""), ("$'", "'")];

/// The value of a setting.
pub struct Value {
    /// The value without its quotes. Of a shell word with several parts, this is the first part.
    pub range: Range<usize>,
    /// The value with its quotes and all its parts.
    pub whole: Range<usize>,
    pub has_more_parts: bool,
}

impl Value {
    fn unquoted(range: Range<usize>) -> Self {
        Self { whole: range.clone(), range, has_more_parts: false }
    }
}

/// What introduces a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Introduction {
    /// `name=`, or `name` and a space.
    Assignment,
    /// `name:`. In a script, this is an HTTP header, whose value can contain spaces.
    Colon,
    /// A flag of a command, in whatever file.
    Flag,
}

impl Scanner<'_> {
    /// The value that is assigned to `name`, which is at `word`.
    pub(super) fn value_after(&self, name: &str, word: &Range<usize>) -> Option<Value> {
        let before = &self.text[..word.start];
        if self.syntax == Syntax::Shell && before.ends_with(b"${") {
            return self.expansion_default(word.end);
        }
        // That is the key of an associative array.
        let is_subscript = self.syntax == Syntax::Shell && self.rest(word.end).starts_with(b"]=");
        let after_quote = self.skip(word.end, |byte| b"\"'".contains(&byte) || byte == b'\\');
        let after_quote = if is_subscript { word.end + 1 } else { after_quote };
        let separator = self.skip(after_quote, is_blank);
        let (is_tight, is_quoted) = (separator == word.end || is_subscript, after_quote > word.end);
        let after_space = |start| self.skip(start, |byte| byte.is_ascii_whitespace());
        let is_flag = name.starts_with('-');
        let by_equals = if is_flag { Introduction::Flag } else { Introduction::Assignment };
        match (self.rest(separator), self.syntax) {
            ([b'=', b'=' | b'~', ..], _) => None,
            ([b'=', ..], Syntax::Shell) if self.command_before(word.start) == Some(b"alias") => None,
            ([b'=', b'(', ..], Syntax::Shell) => self.array_elements(name, separator + 1),
            ([b'=', ..], Syntax::Shell) if is_tight => self.value_at(separator + 1, by_equals),
            // In a script, this is a comparison.
            ([b'=', ..], Syntax::Shell) if !self.quotes.is_comment => None,
            ([b'=' | b':', ..], Syntax::Strings) if !is_tight => self.quoted_at(after_space(separator + 1)),
            ([b'=', ..], _) => self.value_at(self.skip(separator + 1, is_blank), by_equals),
            ([b':', ..], _) => self.value_at(self.skip(separator + 1, is_blank), Introduction::Colon),
            // The next element of a list of arguments.
            ([b',', ..], _)
                if name.starts_with("--") && is_quoted && self.open_quote(separator).is_none() =>
            {
                self.quoted_at(after_space(separator + 1))
            }
            ([b'>', ..], Syntax::Lines) if before.ends_with(b"<") => Some(self.element_text(separator + 1)),
            // A header in Maven's settings.
            (rest, Syntax::Lines) if rest.starts_with(b"</name>") => {
                let next = after_space(separator + "</name>".len());
                self.rest(next).starts_with(b"<value>").then(|| self.element_text(next + "<value>".len()))
            }
            // NuGet's settings.
            (rest, Syntax::Lines) if is_quoted && rest.starts_with(b"value=") => {
                self.quoted_at(separator + "value=".len())
            }
            // Yarn's settings, but not the title of a section of git's.
            ([b'"', ..], Syntax::Lines) if separator > after_quote && !before.ends_with(b"[") => {
                self.quoted_at(separator)
            }
            _ if !is_quoted && !is_tight && self.takes_argument(name, word.start) => {
                self.argument_at(separator)
            }
            _ if !is_tight && self.dialect == Dialect::Properties && self.starts_line(word.start) => {
                self.value_at(separator, Introduction::Assignment)
            }
            _ => None,
        }
    }

    fn starts_line(&self, position: usize) -> bool {
        !self.line_before(position).iter().any(u8::is_ascii_graphic)
    }

    /// Whether a space separates `name` from its value: after a flag, and in fish's `set` and csh's `setenv`.
    fn takes_argument(&self, name: &str, start: usize) -> bool {
        name.starts_with("--")
            || (self.syntax == Syntax::Shell
                && matches!(self.command_before(start), Some(b"set" | b"setenv")))
    }

    /// The last word on the line before `start` that is not a flag.
    fn command_before(&self, start: usize) -> Option<&[u8]> {
        let line = self.line_before(start);
        let mut words = line.rsplit(|byte| is_blank(*byte)).filter(|word| !word.is_empty());
        words.find(|word| !word.starts_with(b"-"))
    }

    /// The argument of a flag, which begins at `start` or on the line that continues there.
    fn argument_at(&self, start: usize) -> Option<Value> {
        let start = self.after_continuation(start).map_or(start, |next| self.skip(next, is_blank));
        let is_argument = self.rest(start).first().is_some_and(|byte| !b"-]&|<>".contains(byte));
        is_argument.then(|| self.value_at(start, Introduction::Flag)).flatten()
    }

    /// The start of the next line, if a backslash at `position` continues the line.
    fn after_continuation(&self, position: usize) -> Option<usize> {
        let continuation =
            ["\\\n", "\\\r\n"].iter().find(|it| self.rest(position).starts_with(it.as_bytes()));
        continuation.map(|it| position + it.len())
    }

    /// The default in `${NAME:=default}`. `start` is just after the name.
    fn expansion_default(&self, start: usize) -> Option<Value> {
        let operator = DEFAULT_OPERATORS.iter().find(|operator| self.rest(start).starts_with(operator))?;
        let start = start + operator.len();
        Some(Value::unquoted(start..start + memchr::memchr(b'}', self.rest_of_line(start))?))
    }

    /// What is between the parentheses at `start`. An array with a name in lower case is a function's own.
    fn array_elements(&self, name: &str, start: usize) -> Option<Value> {
        let end = self.shell_word_end(start, Introduction::Assignment);
        let is_setting = name.to_uppercase() == name && self.text[..end].ends_with(b")");
        let elements = start + 1..end.max(start + 2) - 1;
        (is_setting && !self.text[elements.clone()].contains(&b'$')).then(|| Value::unquoted(elements))
    }

    /// The text of an XML element, with its comments and CDATA sections.
    fn element_text(&self, start: usize) -> Value {
        let (mut end, mut has_text) = (start, false);
        while end < self.text.len() && !self.rest(end).starts_with(b"-->") {
            let section = [("<!--", "-->"), ("<![CDATA[", "]]>")]
                .into_iter()
                .find(|(opening, _)| self.rest(end).starts_with(opening.as_bytes()));
            match section {
                Some((_, closing)) => {
                    let length = memmem::find(self.rest(end), closing.as_bytes());
                    end = length.map_or(self.text.len(), |length| end + length + closing.len());
                }
                None if self.rest(end).starts_with(b"</") => break,
                // That is a child element.
                None if self.text[end] == b'<' && !has_text => break,
                None => (has_text, end) = (has_text || !self.text[end].is_ascii_whitespace(), end + 1),
            }
        }
        Value::unquoted(start..end)
    }

    fn value_at(&self, start: usize, introduction: Introduction) -> Option<Value> {
        let enclosing = self.open_quote(start);
        // This quote ends the string that has the name in it, as in the prompt `"Password: "`.
        if enclosing.is_some() && self.rest(start).first() == enclosing.as_ref() {
            let follows = self.syntax == Syntax::Lines
                && self.rest(start + 1).first().is_some_and(u8::is_ascii_alphanumeric);
            let end = || self.skip(start + 1, |byte| !byte.is_ascii_whitespace() && Some(byte) != enclosing);
            return follows.then(|| Value::unquoted(start + 1..end()));
        }
        let is_colon = introduction == Introduction::Colon;
        let is_shell = self.syntax == Syntax::Shell;
        if let Some(mut value) = self.quoted_at(start) {
            if is_shell && !is_colon && enclosing.is_none() {
                let end = self.shell_word_end(value.whole.end, introduction);
                (value.has_more_parts, value.whole.end) = (end > value.whole.end, end);
            }
            return Some(value);
        }
        let range = match (self.syntax, self.rest(start)) {
            (Syntax::Lines, _) if enclosing.is_none() && introduction != Introduction::Flag => {
                self.line_value(start, is_colon)
            }
            (Syntax::Shell | Syntax::Strings, [b'{' | b'[' | b'(', ..]) => return None,
            // That is a pattern of `case`.
            (_, [b'*', b'|' | b')', ..]) if self.is_script() => return None,
            // In a script, a colon outside a string is part of an expansion or of a path list.
            (Syntax::Shell, _) if is_colon && enclosing.is_none() && self.text[start - 1] == b':' => {
                return None;
            }
            (Syntax::Shell, _) => start..self.shell_word_end(start, introduction),
            (Syntax::Lines, _) => start..self.embedded_value_end(start, introduction),
            (Syntax::Strings, _) => {
                let ends =
                    |byte| is_line_end(byte) || b"\"'\\".contains(&byte) || (!is_colon && is_blank(byte));
                let range = start..self.skip(start, |byte| !ends(byte));
                if self.text[range.clone()].iter().all(u8::is_ascii_digit) {
                    return None;
                }
                range
            }
        };
        Some(Value::unquoted(range))
    }

    /// The string that begins at `start`, if one does and is closed.
    fn quoted_at(&self, start: usize) -> Option<Value> {
        let (opening, closing) =
            QUOTES.iter().find(|(opening, _)| self.rest(start).starts_with(opening.as_bytes()))?;
        let enclosing = self.open_quote(start);
        if enclosing.is_some() && self.rest(start).first() == enclosing.as_ref() {
            return None;
        }
        let end = self.closing_quote(start + opening.len(), closing.as_bytes(), enclosing)?;
        Some(Value {
            range: start + opening.len()..end,
            whole: start..end + closing.len(),
            has_more_parts: false,
        })
    }

    /// A value that ends with its line, with the lines that continue it.
    fn line_value(&self, start: usize, is_yaml: bool) -> Range<usize> {
        let before = self.line_before(start);
        let is_in_braces = is_yaml && memchr::memrchr(b'{', before) > memchr::memrchr(b'}', before);
        let mut end = start;
        while let Some(&byte) = self.text.get(end) {
            if is_line_end(byte) || self.is_markup_at(end) || (is_in_braces && b",}".contains(&byte)) {
                break;
            }
            end = self.after_continuation(end).unwrap_or(end + 1);
        }
        let is_block =
            matches!(self.text[start..end].trim_ascii(), [b'>' | b'|'] | [b'>' | b'|', b'-' | b'+']);
        if !is_yaml || is_in_braces || !(is_block || start == end) {
            return start..end;
        }
        // In YAML, the lines that are indented further hold the value.
        let indentation = before.iter().take_while(|byte| is_blank(**byte)).count();
        loop {
            let next = self.skip(end, |byte| byte.is_ascii_whitespace());
            let line = self.rest_of_line(next);
            let is_nested =
                line.starts_with(b"- ") || line.ends_with(b":") || memmem::find(line, b": ").is_some();
            if line.is_empty() || self.line_before(next).len() <= indentation || (is_nested && !is_block) {
                return start..end;
            }
            end = self.skip(next, |byte| !is_line_end(byte));
        }
    }

    fn is_markup_at(&self, position: usize) -> bool {
        self.dialect == Dialect::Xml
            && ["-->", "</"].iter().any(|markup| self.rest(position).starts_with(markup.as_bytes()))
    }

    /// The end of a value inside another setting's value, such as a command. The rules of that text are unknown, so the
    /// value is taken to be as long as it can be.
    fn embedded_value_end(&self, start: usize, introduction: Introduction) -> usize {
        let word_end = self.shell_word_end(start, introduction);
        if is_reference(&self.text[start..word_end]) {
            return word_end;
        }
        let enclosing = self.open_quote(start);
        let is_in_single_quotes = memchr::memchr_iter(b'\'', self.line_before(start)).count() % 2 == 1;
        let mut end = start;
        while let Some(&byte) = self.text.get(end) {
            let ends_string = Some(byte) == enclosing
                || (enclosing.is_some()
                    && (self.rest(end).starts_with(b"\\\"") || (is_in_single_quotes && byte == b'\'')));
            let ends_flag = introduction == Introduction::Flag && is_blank(byte);
            if is_line_end(byte) || ends_string || ends_flag || self.is_markup_at(end) {
                break;
            }
            end += 1;
        }
        end
    }

    /// The end of the shell word that goes on at `start`.
    fn shell_word_end(&self, start: usize, introduction: Introduction) -> usize {
        let enclosing = self.open_quote(start);
        let is_in_backticks = memchr::memchr_iter(b'`', self.line_before(start)).count() % 2 == 1;
        let (mut end, mut depth) = (start, 0_usize);
        while let Some(&byte) = self.text.get(end) {
            match self.rest(end) {
                _ if is_line_end(byte) || Some(byte) == enclosing => break,
                [b'\\', next, ..]
                    if enclosing.is_some() && [Some(b'"'), enclosing].contains(&Some(*next)) =>
                {
                    break;
                }
                [b'\\', _, ..] => end = self.after_continuation(end).map_or(end + 1, |next| next - 1),
                [b'"' | b'\'', ..] => {
                    let closing = self.closing_quote(end + 1, &[byte], enclosing);
                    match closing.filter(|closing| *closing < end + self.rest_of_line(end).len()) {
                        Some(closing) => end = closing,
                        // The quote ends a string that began on an earlier line, or that is inside another.
                        None if self
                            .rest(end + 1)
                            .first()
                            .is_none_or(|next| !next.is_ascii_alphanumeric()) =>
                        {
                            break;
                        }
                        None => {}
                    }
                }
                [b'(' | b'{', ..] => depth += 1,
                [b')' | b'}', ..] if depth > 0 => depth -= 1,
                _ if depth > 0 => {}
                [b';', ..] if is_reference(&self.text[start..end]) => break,
                // A quoted header, such as `Cookie`, can have several parts.
                _ if introduction == Introduction::Colon && enclosing.is_some() => {}
                [b')' | b'}' | b';', ..] => break,
                [b'&', b'&', ..] | [b'|', b'|', ..] if self.is_script() => break,
                [b'`', ..] if is_in_backticks => break,
                _ if is_blank(byte) && introduction != Introduction::Colon => break,
                _ => {}
            }
            end += 1;
        }
        end
    }

    /// The position of the `delimiter` that ends a string. That string must end before the `enclosing` one does.
    pub(super) fn closing_quote(
        &self,
        start: usize,
        delimiter: &[u8],
        enclosing: Option<u8>,
    ) -> Option<usize> {
        let is_single_line = self.syntax != Syntax::Shell && delimiter.len() < 3;
        let mut position = start;
        while position < self.text.len().min(start + MAX_QUOTED_LENGTH) {
            // YAML doubles a quote to escape it.
            let is_doubled =
                self.syntax == Syntax::Lines && delimiter == b"'" && self.rest(position).starts_with(b"''");
            if self.rest(position).starts_with(delimiter) && !is_doubled {
                return Some(position);
            }
            let byte = self.text[position];
            if Some(byte) == enclosing || (is_single_line && is_line_end(byte)) {
                return None;
            }
            let is_escape =
                byte == b'\\' && (delimiter != b"'" || enclosing.is_some() || self.dialect == Dialect::Fish);
            position += if is_escape || is_doubled { 2 } else { 1 };
        }
        None
    }
}
