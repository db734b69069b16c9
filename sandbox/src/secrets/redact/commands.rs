//! Finds the passwords in commands: after a flag whose name does not suggest a secret, and in an alias's assignments.

use std::ops::Range;

use super::arguments::{Argument, CommandByte};
use super::names::holds_secret;
use super::references::{is_identifier_byte, is_reference};
use super::{Dialect, Edit, Scanner, Syntax, is_word_byte};

/// What replaces a password. With nothing in its place, the program would take the next argument as the password.
const PLACEHOLDER: &str = "HIDDEN";
/// The passwords that services ask for when the user name is a token.
const FILLER_PASSWORDS: [&[u8]; 5] = [b"", b"x", b"X", b"x-oauth-basic", b"api_token"];

/// How a flag takes its password.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// `-pPASSWORD`. The flag alone makes the program ask.
    Attached,
    /// `-p PASSWORD` or `-pPASSWORD`.
    Argument,
    /// `-u USER:PASSWORD`.
    Login,
}

/// Programs that take a password in the same way.
struct Programs {
    names: &'static [&'static str],
    flags: &'static [&'static str],
    form: Form,
    /// The short flags without an argument that can come first in the same word, as the `s` in `-su`.
    switches: &'static [u8],
    /// Whether the first argument that is no flag begins another program's command.
    starts_program: bool,
}

impl Programs {
    const fn new(names: &'static [&'static str], flags: &'static [&'static str], form: Form) -> Self {
        Self { names, flags, form, switches: b"", starts_program: false }
    }

    /// The length of the password flag that `argument` starts with.
    fn flag_length(&self, argument: &[u8]) -> Option<usize> {
        self.flags.iter().find_map(|flag| match flag.as_bytes() {
            [b'-', letter] => {
                let switches =
                    argument.strip_prefix(b"-")?.iter().take_while(|byte| self.switches.contains(byte));
                let position = 1 + switches.count();
                (argument.get(position) == Some(letter)).then_some(position + 1)
            }
            long => match argument.strip_prefix(long)? {
                [] => Some(long.len()),
                [b'=', ..] => Some(long.len() + 1),
                _ => None,
            },
        })
    }
}

const MYSQL_CLIENTS: &[&str] = &[
    "mysql",
    "mysqladmin",
    "mysqlcheck",
    "mysqldump",
    "mysqlimport",
    "mysqlsh",
    "mariadb",
    "mariadb-admin",
    "mariadb-dump",
];
const MONGO_CLIENTS: &[&str] =
    &["mongo", "mongosh", "mongodump", "mongoexport", "mongoimport", "mongorestore"];
const LOGIN_COMMANDS: &[&str] =
    &["docker login", "podman login", "helm registry login", "az login", "oc login"];
const PROGRAMS: [Programs; 9] = [
    Programs {
        switches: b"fgiIkLnNOsSv",
        ..Programs::new(&["curl"], &["-u", "-U", "--user", "--proxy-user"], Form::Login)
    },
    Programs::new(&["http", "https", "xh"], &["-a", "--auth"], Form::Login),
    Programs::new(MYSQL_CLIENTS, &["-p"], Form::Attached),
    Programs::new(&["mycli"], &["-p"], Form::Argument),
    Programs::new(MONGO_CLIENTS, &["-p"], Form::Argument),
    Programs::new(&["sqlcmd"], &["-P"], Form::Argument),
    Programs::new(&["redis-cli", "valkey-cli"], &["-a", "--pass"], Form::Argument),
    Programs::new(LOGIN_COMMANDS, &["-p"], Form::Argument),
    Programs { starts_program: true, ..Programs::new(&["sshpass"], &["-p"], Form::Argument) },
];

fn values(bytes: &[CommandByte]) -> Vec<u8> {
    bytes.iter().map(|byte| byte.value).collect()
}

impl Scanner<'_> {
    /// The passwords in the command that `word` begins.
    pub(super) fn command_passwords(&self, word: &Range<usize>) -> Vec<Edit> {
        let enclosing = self.open_quote(word.start);
        match (self.rest(word.end), enclosing) {
            ([b'=', ..], Some(quote)) if self.is_script() || self.syntax == Syntax::Strings => {
                self.nested_assignment(word, quote).into_iter().collect()
            }
            ([b' ' | b'\t' | b'"' | b'\'', ..], _) => {
                let Some(programs) = self.programs_named_at(word) else { return Vec::new() };
                // A command substitution has its own quotes, even inside double quotes.
                let before = &self.text[..word.start];
                let is_substitution =
                    self.is_script() && before.ends_with(b"$(") && !before.ends_with(b"\\$(");
                let enclosing = enclosing.filter(|quote| !(is_substitution && *quote == b'"'));
                self.flag_passwords(programs, &self.arguments_from(word.end, enclosing))
            }
            _ => Vec::new(),
        }
    }

    /// The secret that is assigned to the name at `word`, inside a string, if the secret has quoting of its own. An
    /// example is `alias a='PASSWORD='\''secret'\'' program'`.
    fn nested_assignment(&self, word: &Range<usize>, quote: u8) -> Option<Edit> {
        if !holds_secret(str::from_utf8(&self.text[word.clone()]).ok()?, PLACEHOLDER.as_bytes()) {
            return None;
        }
        let assignment = self.arguments_from(word.end, Some(quote)).into_iter().next()?;
        let edit = self.password_edit(assignment.get(1..)?, Form::Argument)?;
        memchr::memchr2(b'\\', quote, &self.text[word.end..edit.range.end]).map(|_| edit)
    }

    fn programs_named_at(&self, word: &Range<usize>) -> Option<&'static Programs> {
        let is_named = |name: &&str| {
            self.text[..word.end].strip_suffix(name.as_bytes()).is_some_and(|before| match before {
                // Directories and containers are often named after a program.
                [.., b'/'] => before.ends_with(b"bin/"),
                [.., b' ' | b'='] => !before[..before.len() - 1].ends_with(b"--name"),
                _ => before.last().is_none_or(|byte| !is_word_byte(*byte)),
            })
        };
        PROGRAMS.iter().find(|programs| programs.names.iter().any(is_named))
    }

    fn flag_passwords(&self, programs: &Programs, arguments: &[Argument]) -> Vec<Edit> {
        let (mut edits, mut arguments) = (Vec::new(), arguments.iter().peekable());
        let is_flag = |argument: &Argument| argument.first().is_some_and(|first| first.value == b'-');
        while let Some(argument) = arguments.next_if(|next| !programs.starts_program || is_flag(next)) {
            let password = match programs.flag_length(&values(argument)) {
                Some(length) if length < argument.len() => Some(&argument[length..]),
                Some(_) if programs.form != Form::Attached => {
                    arguments.next_if(|next| !is_flag(next)).map(Vec::as_slice)
                }
                _ => None,
            };
            edits.extend(password.and_then(|password| self.password_edit(password, programs.form)));
        }
        edits
    }

    /// What replaces `argument`, unless it only says where the password comes from.
    fn password_edit(&self, mut argument: &[CommandByte], form: Form) -> Option<Edit> {
        // That is the wildcard at the end of one of Claude Code's permission rules.
        if self.syntax == Syntax::Strings && values(argument).ends_with(b":*") {
            argument = &argument[..argument.len() - 2];
        }
        let (first, last) = (argument.first()?, argument.last()?);
        let text = values(argument);
        let secret = if form == Form::Login { secret_part_of_login(&text)? } else { 0..text.len() };
        let password = without_quotes(&text[secret.clone()]);
        let dollar = secret.start + memchr::memchr(b'$', &text[secret]).unwrap_or(0);
        // Double quotes around the whole command expand a variable that is in single quotes.
        let is_literal =
            memchr::memchr_iter(b'\'', &text[..dollar]).count() % 2 == 1 && first.enclosing != Some(b'"');
        if password.is_empty() || (!is_literal && self.is_indirect(&password)) {
            return None;
        }
        let mut replacement = format!("{PLACEHOLDER}{}", if form == Form::Login { ":" } else { "" });
        if first.enclosing != last.enclosing {
            replacement.extend(first.enclosing.into_iter().chain(last.enclosing).map(char::from));
        }
        Some(Edit { range: first.start..last.end, replacement })
    }

    fn is_indirect(&self, password: &[u8]) -> bool {
        match password {
            [b'$', name @ ..] if self.is_script() && name.iter().copied().all(is_identifier_byte) => true,
            [b'(', ..] if self.dialect == Dialect::Fish => true,
            _ => is_reference(password),
        }
    }
}

fn without_quotes(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !b"\"'".contains(byte)).collect()
}

/// The password in `USER:PASSWORD`, or the user name if that is a token.
fn secret_part_of_login(login: &[u8]) -> Option<Range<usize>> {
    let mut depth = 0_usize;
    let colon = login.iter().position(|byte| {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        *byte == b':' && depth == 0
    })?;
    let is_filler = FILLER_PASSWORDS.contains(&without_quotes(&login[colon + 1..]).as_slice());
    Some(if is_filler { 0..colon } else { colon + 1..login.len() })
}
