//! Parses a `.env` file.
//!
//! `dotenvy` is not used, because it expands `${NAME}` from the environment of this process. A session could then write
//! a file that puts any of the user's variables into a URL. Here, only earlier variables of the same file are expanded.

use std::collections::BTreeMap;

const MAX_LINES: usize = 5000;
const MAX_VALUE_LENGTH: usize = 4096;

pub type Values = BTreeMap<String, String>;

/// The assignments in `text` whose values are not empty. A reference that cannot be expanded stays as `${NAME}`.
pub fn parse(text: &str) -> Values {
    let mut values = Values::new();
    for line in text.trim_start_matches('\u{feff}').lines().take(MAX_LINES) {
        let Some((name, value)) = line.split_once('=') else { continue };
        let (name, value) = (name.trim().trim_start_matches("export ").trim_start(), value.trim());
        if name.is_empty() || !name.chars().all(is_in_name) {
            continue;
        }
        let literal = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0.to_owned());
        let value = literal('\'').or(literal('`')).unwrap_or_else(|| expand(value, &values));
        if (1..=MAX_VALUE_LENGTH).contains(&value.len()) && !value.contains('\0') {
            values.insert(name.to_owned(), value);
        }
    }
    values
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The value that `text` starts with, which is in double quotes or ends at a comment.
fn expand(text: &str, values: &Values) -> String {
    let is_quoted = text.starts_with('"');
    let (mut rest, mut value) = (text[usize::from(is_quoted)..].chars(), String::new());
    while let Some(character) = rest.next()
        && value.len() <= MAX_VALUE_LENGTH
    {
        let after = rest.as_str();
        match character {
            '"' if is_quoted => break,
            ' ' | '\t' if !is_quoted && after.trim_start().starts_with('#') => break,
            '\\' if after.starts_with('$') || (is_quoted && after.starts_with(['"', '\\'])) => {
                value.extend(rest.next())
            }
            '$' => {
                let (expanded, after) = expand_reference(after, values).unwrap_or(("$".to_owned(), after));
                value += &expanded;
                rest = after.chars();
            }
            _ => value.push(character),
        }
    }
    value
}

/// The value of the reference that `text` continues after a `$`, and the text that follows. Returns `None` if the `$`
/// is an ordinary character, as in the password `pa$word`.
fn expand_reference<'a>(text: &'a str, values: &Values) -> Option<(String, &'a str)> {
    let (reference, after) = match text.strip_prefix('{') {
        Some(inside) => inside.split_once('}')?,
        None => {
            let (name, after) = text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len()));
            let is_usual_name = name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase);
            (is_usual_name || values.contains_key(name)).then_some((name, after))?
        }
    };
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
    let value = values.get(name).map(String::as_str).or(default);
    Some((value.map_or_else(|| format!("${{{name}}}"), str::to_owned), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_what_a_program_would_read() {
        for (written, read) in [
            ("'p#1 $A' # x", "p#1 $A"),
            ("`app`", "app"),
            ("me\t# comment", "me"),
            (r#""a\"b # c\\" # d"#, r#"a"b # c\"#),
            ("$A:${A}:${B:-b}:\\$A", "a:a:b:$A"),
            ("pa$word$$", "pa$word$$"),
            ("$HOME/${OTHER}", "${HOME}/${OTHER}"),
        ] {
            assert_eq!(parse(&format!("\u{feff}export A=a\r\nX = {written}\r\n"))["X"], read);
        }
    }
}
