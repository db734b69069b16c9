//! Finds the passwords that well-known programs take after a flag whose name does not suggest a secret.

use std::ops::Range;

use memchr::memmem;

use super::references::{is_reference, is_shell_variable};
use super::value::Value;
use super::{Edit, MAX_CONTEXT_LENGTH, Scanner, Syntax, is_blank, is_word_byte};

/// How a flag takes its password.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// `-pPASSWORD`. The flag alone makes the program ask.
    Attached,
    /// `-p PASSWORD` or `-pPASSWORD`.
    Argument,
    /// `-u USER:PASSWORD`. Other short flags can come first, as in `-su`.
    Login,
}

const MYSQL_CLIENTS: &[&str] = &["mysql", "mysqladmin", "mysqldump", "mariadb", "mariadb-dump", "mycli"];
const MONGO_CLIENTS: &[&str] = &["mongo", "mongosh", "mongodump", "mongorestore"];
const LOGIN_COMMANDS: &[&str] = &["docker login", "podman login", "registry login", "az login", "oc login"];
/// The names of programs, their password flags, and the form of those flags.
const PASSWORD_FLAGS: [(&[&str], &[&str], Form); 6] = [
    (&["curl"], &["-u", "-U", "--user", "--proxy-user"], Form::Login),
    (MYSQL_CLIENTS, &["-p"], Form::Attached),
    (MONGO_CLIENTS, &["-p"], Form::Argument),
    (LOGIN_COMMANDS, &["-p"], Form::Argument),
    (&["sshpass"], &["-p"], Form::Argument),
    (&["redis-cli", "valkey-cli"], &["-a", "--pass"], Form::Argument),
];
/// The programs that sshpass starts. The flags after one of them are its own.
const SSH_CLIENTS: &[&str] = &["ssh", "scp", "sftp", "rsync", "mosh", "autossh", "ssh-copy-id"];
/// curl's common short flags that take no argument.
const CURL_SWITCHES: &[u8] = b"fgiIkLnNOsSv";

impl Scanner<'_> {
    /// The password that the flag at `word` introduces.
    pub(super) fn command_password(&self, word: &Range<usize>) -> Option<Edit> {
        let text = &self.text[word.clone()];
        let starts_argument = self.text[..word.start].last().is_some_and(u8::is_ascii_whitespace);
        if !starts_argument || !text.starts_with(b"-") {
            return None;
        }
        let (flag_end, form) = PASSWORD_FLAGS.iter().find_map(|&(programs, flags, form)| {
            let length = flags.iter().find_map(|flag| flag_length(text, flag, form))?;
            let command = self.command_text_before(word.start);
            let arguments = &command[last_mention(command, programs)?..];
            let is_own_flag = form == Form::Login || last_mention(arguments, SSH_CLIENTS).is_none();
            is_own_flag.then_some((word.start + length, form))
        })?;
        let next = self.skip(flag_end, is_blank);
        let Value { range, whole, has_more_parts } = match form {
            Form::Attached if next > flag_end => return None,
            _ if next > flag_end => self.argument_at(next)?,
            _ => self.flag_value_at(flag_end)?,
        };
        let is_literal = self.syntax == Syntax::Shell && self.text.get(whole.start) == Some(&b'\'');
        let unquoted: Vec<u8> =
            self.text[whole.clone()].iter().copied().filter(|byte| !b"\"'\\".contains(byte)).collect();
        let password = match form {
            // With no password, the user name is a token.
            Form::Login => match unquoted.split_at(memchr::memchr(b':', &unquoted)?) {
                (user, b":") => user,
                (_, password) => &password[1..],
            },
            // In `docker run --name mongo -p 27017:27017`, the program's name is that of a container.
            _ if is_port_mapping(&unquoted) => return None,
            _ => &unquoted,
        };
        let is_indirect = is_reference(password) || (self.is_script() && is_shell_variable(password));
        let replacement = if form == Form::Login { ":" } else { "" };
        (!password.is_empty() && (is_literal || !is_indirect)).then(|| Edit {
            range: if has_more_parts { whole } else { range },
            replacement: replacement.into(),
        })
    }

    /// The text from the start of the command that goes on at `position`, or as much of it as is compared.
    fn command_text_before(&self, position: usize) -> &[u8] {
        let before = &self.text[position.saturating_sub(MAX_CONTEXT_LENGTH)..position];
        let enclosing = self.open_quote(position);
        // The quote of the earlier argument that the search, which goes backwards, is in.
        let mut quote = None;
        let ends_command = |index: &usize| match before[*index] {
            b'\n' => !before[..*index].trim_ascii_end().ends_with(b"\\"),
            b';' | b'|' | b'&' => {
                quote.is_none() && before.get(index + 1).is_some_and(|next| is_blank(*next))
            }
            byte @ (b'"' | b'\'') if Some(byte) != enclosing && quote.is_none_or(|open| open == byte) => {
                quote = quote.xor(Some(byte));
                false
            }
            _ => false,
        };
        let command = &before[(0..before.len()).rfind(ends_command).map_or(0, |end| end + 1)..];
        self.steps.update(|steps| steps + command.len());
        command
    }
}

/// Where one of `programs` last stands in `command` as a word that has arguments after it.
fn last_mention(command: &[u8], programs: &[&str]) -> Option<usize> {
    let is_word = |start: usize, end: usize| {
        command[..start].last().is_none_or(|byte| !is_word_byte(*byte))
            && command.get(end).is_some_and(u8::is_ascii_whitespace)
    };
    let last =
        |name: &&str| memmem::rfind_iter(command, name).find(|start| is_word(*start, start + name.len()));
    programs.iter().filter_map(last).max()
}

fn is_port_mapping(argument: &[u8]) -> bool {
    argument.contains(&b':') && argument.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte))
}

/// The length of the start of `word` that is `flag`, with any switches before it.
fn flag_length(word: &[u8], flag: &str, form: Form) -> Option<usize> {
    let [b'-', letter] = flag.as_bytes() else { return (word == flag.as_bytes()).then_some(word.len()) };
    let switches = word[1..].iter().take_while(|byte| form == Form::Login && CURL_SWITCHES.contains(byte));
    let position = 1 + switches.count();
    (word.get(position) == Some(letter)).then_some(position + 1)
}
