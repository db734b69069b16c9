//! Removes the secrets from a settings file, and leaves every other byte as it is.
//!
//! The files are shell scripts, INI, properties, YAML, TOML, JSON and XML, and often not valid ones. Comments can hold
//! secrets too. So this module parses no format. It looks at each word, and at the value that follows the word.

use std::cell::Cell;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use super::names::{holds_secret, is_known_token, looks_random};
use super::quotes::QuoteState;
use crate::secret_names::is_shell_file;

/// The first line of the copy that replaces a file which is hidden as a whole.
pub const HIDDEN_NOTICE: &str = "# Airlock hides the secrets in this file. The real file is unchanged.\n";
/// A quote that is not closed within this many bytes ends with its line.
const MAX_QUOTED_LENGTH: usize = 16 << 10;
/// The part of a URL before its path is searched for credentials up to this length.
const MAX_AUTHORITY_LENGTH: usize = 4096;
const HARMLESS_VALUES: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "none", "null", "auto"];

/// How an unquoted value ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// At a space.
    Shell,
    /// JSON and TOML, where such a value is part of a longer string: at the end of that string.
    Strings,
    /// At the end of the line.
    Lines,
}

/// A part of the text, and what replaces it.
struct Edit {
    range: Range<usize>,
    replacement: String,
}

/// The settings file called `name` without its secrets, or `None` if `text` has none.
pub fn redact_settings(name: &OsStr, text: &[u8]) -> Option<Vec<u8>> {
    let syntax = match Path::new(name).extension().and_then(OsStr::to_str) {
        Some("json" | "jsonc" | "toml") => Syntax::Strings,
        _ if is_shell_file(name) => Syntax::Shell,
        _ => Syntax::Lines,
    };
    let mut scanner = Scanner { text, syntax, quotes: QuoteState::default() };
    let (mut redacted, mut copied, mut position) = (Vec::new(), 0, 0);
    while position < text.len() {
        let word = position..scanner.skip(position, is_word_byte);
        position = word.end.max(position + 1);
        scanner.quotes.advance_to(text, word.start);
        if let Some(Edit { range, replacement }) = scanner.edit_at(word) {
            scanner.quotes.skip(text, range.start, range.end);
            redacted.extend_from_slice(&text[copied..range.start]);
            redacted.extend_from_slice(replacement.as_bytes());
            (copied, position) = (range.end, range.end.max(position));
        }
    }
    redacted.extend_from_slice(&text[copied..]);
    (redacted != text).then_some(redacted)
}

/// The names of a `.env` file, each with an empty value.
pub fn dotenv_names(text: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(text);
    let mut copy = HIDDEN_NOTICE.to_owned();
    for (name, value) in dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes()).flatten() {
        // The last line of an unquoted key in Base64 reads as a name without a value.
        let is_base64 = value.bytes().all(|byte| byte == b'=') && name.to_uppercase() != name;
        if !is_base64 && !looks_random(name.as_bytes()) {
            copy.extend([&name, "=\n"]);
        }
    }
    copy.into_bytes()
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

fn removal(range: Range<usize>) -> Edit {
    Edit { range, replacement: String::new() }
}

struct Scanner<'a> {
    text: &'a [u8],
    syntax: Syntax,
    /// The state at the current word.
    quotes: QuoteState,
}

/// The value of a setting.
struct Value {
    /// The value without its quotes.
    range: Range<usize>,
    /// The lengths of the opening and of the closing quote.
    quotes: (usize, usize),
}

impl Scanner<'_> {
    /// The position of the first byte from `start` on that does not pass `test`.
    fn skip(&self, start: usize, test: impl Fn(u8) -> bool) -> usize {
        start + self.rest(start).iter().take_while(|byte| test(**byte)).count()
    }

    fn rest(&self, start: usize) -> &[u8] {
        self.text.get(start..).unwrap_or_default()
    }

    /// The secret that `word` is, or that it introduces.
    fn edit_at(&self, word: Range<usize>) -> Option<Edit> {
        let name = str::from_utf8(&self.text[word.clone()]).ok().filter(|name| !name.is_empty())?;
        if is_known_token(name) {
            Some(removal(word))
        } else if name == "-----BEGIN" {
            self.private_key(word.start)
        } else if self.rest(word.end).starts_with(b"://") {
            self.url_credentials(name, word.end + 3)
        } else if name.eq_ignore_ascii_case("bearer") {
            let start = self.skip(word.end, is_blank);
            let end = self.skip(start, |byte| is_word_byte(byte) || b"+/=~".contains(&byte));
            (start > word.end && end - start >= 8).then(|| removal(start..end))
        } else {
            self.secret_value(name, word)
        }
    }

    fn private_key(&self, start: usize) -> Option<Edit> {
        let label_end =
            self.skip(start + "-----BEGIN".len(), |byte| byte == b' ' || byte.is_ascii_uppercase());
        if !self.text[..label_end].ends_with(b"PRIVATE KEY") {
            return None;
        }
        let length = memchr::memmem::find(self.rest(label_end), b"-----END");
        let end = length.map_or(self.text.len(), |length| label_end + length);
        let string_end =
            self.open_quote(start).and_then(|quote| self.closing_quote(label_end, &[quote], None));
        Some(removal(label_end..end.min(string_end.unwrap_or(end))))
    }

    /// The user name and password of a URL whose authority begins at `start`. A name alone can be a token.
    fn url_credentials(&self, scheme: &str, start: usize) -> Option<Edit> {
        let is_in_authority = |byte: &&u8| !byte.is_ascii_whitespace() && !b"/\"'<".contains(byte);
        let length = self.rest(start).iter().take(MAX_AUTHORITY_LENGTH).take_while(is_in_authority).count();
        let authority = &self.rest(start)[..length];
        let at = authority.iter().rposition(|byte| *byte == b'@').or_else(|| {
            // What follows the colon is no port, so it is a password that contains a slash.
            let after_colon = authority.splitn(2, |byte| *byte == b':').nth(1)?;
            let mut rest = self
                .rest(start)
                .iter()
                .take(MAX_AUTHORITY_LENGTH)
                .take_while(|byte| **byte == b'/' || is_in_authority(byte));
            rest.position(|byte| *byte == b'@').filter(|_| !after_colon.iter().all(u8::is_ascii_digit))
        })?;
        let credentials = &self.rest(start)[..at];
        let is_secret = match credentials.iter().position(|byte| *byte == b':') {
            Some(colon) => !is_reference(&credentials[colon + 1..]),
            None => {
                let is_long = at >= 20 || (at >= 8 && credentials.iter().any(u8::is_ascii_digit));
                scheme.starts_with("http") && is_long && !is_reference(credentials)
            }
        };
        is_secret.then(|| removal(start..start + at + 1))
    }

    fn secret_value(&self, name: &str, word: Range<usize>) -> Option<Edit> {
        let Value { range, quotes: (opening, closing) } = self.value_after(name, &word)?;
        let value = &self.text[range.clone()];
        let is_literal = self.syntax == Syntax::Shell && closing == 1 && self.text[range.end] == b'\'';
        let is_path = [&b"/"[..], b"~/", b"./"].iter().any(|start| value.starts_with(start));
        let is_harmless = value.is_empty()
            || HARMLESS_VALUES.iter().any(|harmless| value.eq_ignore_ascii_case(harmless.as_bytes()))
            || (is_path && !looks_random(value))
            || (!is_literal && is_reference(value));
        if is_harmless || !holds_secret(name, value) {
            return None;
        }
        // A start-up file must not overwrite the placeholder that the session has in the same variable.
        let is_variable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_assignment = self.text[word.end] == b'=' && range.start == word.end + 1 + opening;
        if self.syntax == Syntax::Shell
            && is_variable
            && is_assignment
            && self.open_quote(word.start).is_none()
        {
            let range = range.start - opening..range.end + closing;
            return Some(Edit { range, replacement: format!("\"${{{name}-}}\"") });
        }
        Some(removal(range))
    }

    /// The quote of the string that `position` is in. That position must not be before the current word.
    fn open_quote(&self, position: usize) -> Option<u8> {
        let mut quotes = self.quotes;
        quotes.advance_to(self.text, position).filter(|_| self.syntax != Syntax::Lines)
    }

    /// The value that is assigned to `name`, which is at `word`.
    fn value_after(&self, name: &str, word: &Range<usize>) -> Option<Value> {
        let after_quote = self.skip(word.end, |byte| b"\\\"'".contains(&byte));
        let separator = self.skip(after_quote, is_blank);
        let (is_tight, is_quoted) = (separator == word.end, after_quote > word.end);
        let after_space = |start| self.skip(start, |byte| byte.is_ascii_whitespace());
        match (self.rest(separator), self.syntax) {
            ([b'=', b'=' | b'~', ..], _) => None,
            ([b'=', ..], Syntax::Shell) if is_tight => self.value_at(separator + 1, true),
            // In a script, this is a comparison.
            ([b'=', ..], Syntax::Shell) => None,
            ([b'=' | b':', ..], Syntax::Strings) if !is_tight => {
                self.value_at(after_space(separator + 1), false)
            }
            ([b'=' | b':', ..], _) => self.value_at(self.skip(separator + 1, is_blank), true),
            // The next element of a list of arguments.
            ([b',', ..], _)
                if name.starts_with("--") && is_quoted && self.open_quote(separator).is_none() =>
            {
                self.value_at(after_space(separator + 1), false)
            }
            ([b'>', ..], Syntax::Lines) if is_tight && self.text[..word.start].ends_with(b"<") => {
                Some(self.element_text(separator + 1))
            }
            // A header in Maven's settings.
            (rest, Syntax::Lines) if rest.starts_with(b"</name>") => {
                let next = after_space(separator + "</name>".len());
                self.rest(next).starts_with(b"<value>").then(|| self.element_text(next + "<value>".len()))
            }
            // NuGet's settings.
            (rest, Syntax::Lines) if is_quoted && rest.starts_with(b"value=") => {
                self.value_at(separator + "value=".len(), false)
            }
            // Yarn's settings.
            ([b'"', ..], Syntax::Lines) if separator > after_quote => self.value_at(separator, false),
            ([b'-', ..], _) => None,
            _ if !is_quoted && !is_tight && self.takes_argument(name, word.start) => {
                self.value_at(separator, true)
            }
            _ => None,
        }
    }

    /// Whether a space separates `name` from its value: after a flag, and in fish's `set` and csh's `setenv`.
    fn takes_argument(&self, name: &str, start: usize) -> bool {
        let before = &self.text[start.saturating_sub(40)..start];
        let line = before.rsplit(|byte| is_line_end(*byte)).next().unwrap_or_default();
        let mut words = line.split(|byte| is_blank(*byte)).filter(|word| !word.is_empty());
        let command = words.rfind(|word| !word.starts_with(b"-"));
        name.starts_with("--")
            || (self.syntax == Syntax::Shell && matches!(command, Some(b"set" | b"setenv")))
    }

    /// The text of an XML element, which may be in a CDATA section.
    fn element_text(&self, start: usize) -> Value {
        let length = memchr::memmem::find(self.rest(start), b"</").unwrap_or(self.rest(start).len());
        let content = self.rest(start)[..length].trim_ascii_start();
        let has_children = content.starts_with(b"<") && !content.starts_with(b"<![CDATA[");
        Value { range: start..if has_children { start } else { start + length }, quotes: (0, 0) }
    }

    fn value_at(&self, start: usize, may_be_unquoted: bool) -> Option<Value> {
        let enclosing = self.open_quote(start);
        // This quote ends the string that has the name in it, as in the prompt `"Password: "`.
        if enclosing.is_some() && self.rest(start).first() == enclosing.as_ref() {
            return None;
        }
        let quotes: [(&str, &str); 6] =
            [("\"\"\"", "\"\"\""), ("'''", "'''"), ("\"", "\""), ("'", "'"), ("\\\"", "\\\""), ("$'", "'")];
        if let Some((opening, closing)) =
            quotes.iter().find(|(opening, _)| self.rest(start).starts_with(opening.as_bytes()))
            && let Some(end) = self.closing_quote(start + opening.len(), closing.as_bytes(), enclosing)
        {
            return Some(Value { range: start + opening.len()..end, quotes: (opening.len(), closing.len()) });
        }
        let is_header = self.text[..start].trim_ascii_end().ends_with(b":");
        let depth = Cell::new(0_usize);
        let end = self.skip(start, |byte| match self.syntax {
            _ if is_line_end(byte) || Some(byte) == enclosing => false,
            Syntax::Lines => true,
            Syntax::Strings => !b"\"'\\".contains(&byte) && (is_header || !is_blank(byte)),
            Syntax::Shell if b"({".contains(&byte) => depth.replace(depth.get() + 1) < MAX_QUOTED_LENGTH,
            Syntax::Shell if b")}".contains(&byte) => depth.replace(depth.get().saturating_sub(1)) > 0,
            Syntax::Shell => depth.get() > 0 || (!b"\"';".contains(&byte) && (is_header || !is_blank(byte))),
        });
        let is_structure =
            self.syntax != Syntax::Lines && matches!(self.rest(start), [b'{' | b'[' | b'(', ..]);
        let is_number =
            self.syntax == Syntax::Strings && self.text[start..end].iter().all(u8::is_ascii_digit);
        // In a script, a colon outside a string is part of an expansion or of a path list, unless it is in a comment.
        let is_code =
            self.syntax == Syntax::Shell && is_header && enclosing.is_none() && self.text[start - 1] == b':';
        (may_be_unquoted && !is_structure && !is_number && !is_code)
            .then_some(Value { range: start..end, quotes: (0, 0) })
    }

    /// The position of the `delimiter` that ends a string. That string must end before the `enclosing` one does.
    fn closing_quote(&self, start: usize, delimiter: &[u8], enclosing: Option<u8>) -> Option<usize> {
        let mut position = start;
        while position < self.text.len().min(start + MAX_QUOTED_LENGTH) {
            if self.rest(position).starts_with(delimiter) {
                return Some(position);
            }
            let byte = self.text[position];
            let is_single_line = self.syntax != Syntax::Shell && delimiter.len() < 3;
            if Some(byte) == enclosing || (is_single_line && is_line_end(byte)) {
                return None;
            }
            position += if byte == b'\\' && (delimiter != b"'" || enclosing.is_some()) { 2 } else { 1 };
        }
        None
    }
}

/// Whether `value` takes the secret from a variable, a command or a file.
fn is_reference(value: &[u8]) -> bool {
    let schemes = [&b"Bearer "[..], b"bearer ", b"Basic ", b"token "];
    let value = schemes.iter().find_map(|scheme| value.strip_prefix(*scheme)).unwrap_or(value);
    if let Some(expansion) = value.strip_prefix(b"${") {
        // The default in `${NAME:-default}` can be a secret.
        let default = memchr::memmem::find(expansion, b":-").map(|start| &expansion[start + 2..]);
        return default.is_none_or(|default| matches!(default, [b'}' | b'$' | b'`' | b'/' | b'~', ..]));
    }
    let is_variable = value.strip_prefix(b"$").is_some_and(|rest| {
        let name = rest.split(|byte| *byte == b'/').next().unwrap_or_default();
        name.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"_@*".contains(byte))
            || name.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_')
    });
    is_variable || [&b"$("[..], b"`", b"{env:", b"{file:"].iter().any(|start| value.starts_with(start))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn redact(name: &str, text: &str) -> Option<String> {
        redact_settings(name.as_ref(), text.as_bytes()).map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn removes_the_secret_and_nothing_else() {
        for (name, text, expected) in [
            (".bashrc", "export SOME_KEY=hunter2 # note\r\n", "export SOME_KEY=\"${SOME_KEY-}\" # note\r\n"),
            (".zshrc", "A=1; DB_PASSWORD='$x y'; B=2", "A=1; DB_PASSWORD=\"${DB_PASSWORD-}\"; B=2"),
            (".zshrc", "# GH_TOKEN=\"a\nb\"", "# GH_TOKEN=\"${GH_TOKEN-}\""),
            (".profile", "X=Zq8fK2mN7pL4vB9xT3cW6yH1", "X=\"${X-}\""),
            (
                ".bashrc",
                "alias a='curl -H \"X-Api-Key: a b\" --token abc'",
                "alias a='curl -H \"X-Api-Key: \" --token '",
            ),
            (
                ".bashrc",
                "A_PASSWORD=$'p w' B_SECRET=\"pw $x\"",
                "A_PASSWORD=\"${A_PASSWORD-}\" B_SECRET=\"${B_SECRET-}\"",
            ),
            (".bashrc", "# don't: A_PASSWORD='123456'", "# don't: A_PASSWORD=\"${A_PASSWORD-}\""),
            (".bashrc", "A_TOKEN=${A_TOKEN:-abc}", "A_TOKEN=\"${A_TOKEN-}\""),
            (".bashrc", "export \"A_WEBHOOK_URL=https://h.test/a\" B", "export \"A_WEBHOOK_URL=\" B"),
            (".bashrc", "U=https://me:a/b@r.test/c", "U=https://r.test/c"),
            ("config", "BUNDLE_GEMS__A__TEST: \"me:pw\"", "BUNDLE_GEMS__A__TEST: \"\""),
            (
                "nuget.config",
                r#"<add key="ClearTextPassword" value="pw"/>"#,
                r#"<add key="ClearTextPassword" value=""/>"#,
            ),
            (".yarnrc", r#""//r.test/:_authToken" "abc""#, r#""//r.test/:_authToken" """#),
            (
                "settings.xml",
                "<name>Private-Token</name>\n<value>a</value>",
                "<name>Private-Token</name>\n<value></value>",
            ),
            (".curlrc", "user = \"me:pw\"", "user = \"\""),
            ("config.fish", "set -gx API_TOKEN abc\nset a b", "set -gx API_TOKEN \nset a b"),
            (
                ".npmrc",
                "@a:registry=https://r.test\n//r.test/:_authToken=abc\n",
                "@a:registry=https://r.test\n//r.test/:_authToken=\n",
            ),
            (".npmrc", "\u{feff}_auth = dXNlcg==", "\u{feff}_auth = "),
            ("pip.conf", "index-url = https://me:p@ss@r.test/simple", "index-url = https://r.test/simple"),
            ("config", "url = https://a1b2c3d4e5@g.test/r", "url = https://g.test/r"),
            ("config", "extraheader = AUTHORIZATION: basic YTpi", "extraheader = AUTHORIZATION: "),
            ("gradle.properties", "repoPassword=a 'b\nx=1", "repoPassword=\nx=1"),
            ("settings.xml", "<password>\n a </password><id>r</id>", "<password></password><id>r</id>"),
            ("settings.xml", "<password><![CDATA[a<b]]></password>", "<password></password>"),
            (
                "mcp.json",
                r#"{"env": {"API_KEY": "a\"b", "MODE": "x"}}"#,
                r#"{"env": {"API_KEY": "", "MODE": "x"}}"#,
            ),
            ("mcp.json", r#"["--api-key", "a", "TOKEN=b", "c"]"#, r#"["--api-key", "", "TOKEN=", "c"]"#),
            ("mcp.json", r#"{"url": "https://m.test/?token=abc"}"#, r#"{"url": "https://m.test/?token="}"#),
            ("config.toml", "a = \"ghp_0123456789abcdefABCDEF\"", "a = \"\""),
        ] {
            assert_eq!(redact(name, text).as_deref(), Some(expected));
        }
    }

    #[test]
    fn leaves_ordinary_settings_alone() {
        for (name, text) in [
            (".bashrc", "export PATH=\"$HOME/bin:$PATH\" KEYTIMEOUT=1 SSH_AUTH_SOCK=/run/a TOKEN=$(cat ~/t)"),
            (".zshrc", "local key=\"$1\"; [[ $token == x ]]; PASSWORD_STORE_DIR=x; GH_TOKEN=\"$OTHER\""),
            (
                ".bashrc",
                "ask() { read -rsp \"Password: \" pw; echo -n 'Token:'; }\nexport PATH=\"$HOME/bin:$PATH\"",
            ),
            (
                ".bashrc",
                "T_TOKEN=${T_TOKEN:-$(cat ~/t)} SSH_KEY=$HOME/.ssh/id A_CREDENTIALS=\"${HOME}/a\" MAX_TOKENS=4096",
            ),
            (
                ".bashrc",
                "[ \"$A_TOKEN\" = none1 ]; echo ${token:0:4} ${A_KEY:?unset}; U=https://h.test:80/a@b",
            ),
            ("nuget.config", r#"<add key="nuget.org3" value="https://r.test"/>"#),
            (".npmrc", "always-auth=true\n//r.test/:_authToken=${NPM_TOKEN}"),
            (
                ".gitconfig",
                "[user]\nsigningkey = ABCD1234\n[credential]\nhelper = store\nurl = ssh://git@g.test/r",
            ),
            (
                "config.toml",
                "env_key = \"OPENAI_API_KEY\"\nmax_tokens=123456789\nbearer_token_env_var = \"T\"",
            ),
            (
                "a.json",
                r#"{"key": "ctrl+a", "auth": {"type": "oauth"}, "Authorization": "Bearer ${T}", "tokens": 5}"#,
            ),
            ("settings.xml", "<password>${env.PASS}</password><credentials><id>a</id></credentials>"),
        ] {
            assert_eq!(redact(name, text), None, "{text}");
        }
    }

    #[test]
    fn a_dotenv_file_keeps_only_its_names() {
        let text = "\u{feff}A=1\r\n# B=secret\nexport C=\"x\nD=secret\"\nE=-----BEGIN\nc2VjcmV0Ab==\nnot a line\nF=\n";
        assert_eq!(dotenv_names(text.as_bytes()), format!("{HIDDEN_NOTICE}A=\nC=\nE=\nF=\n").as_bytes());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(400) })]

        #[test]
        fn json_stays_valid_and_loses_its_secret(
            other in r#"(token|key|--token|Bearer|[=:, "'\\<>@a1]|://){0,8}"#,
            secret in r#"S3[a-z"'\\ =:]{0,8}"#,
            is_pretty: bool,
        ) {
            let value = serde_json::json!({"a": [other, "x"], "env": {"MY_TOKEN": secret}, "z": other});
            let text = if is_pretty { format!("{value:#}") } else { value.to_string() };
            let redacted = redact("mcp.json", &text).unwrap();
            let parsed: serde_json::Value = serde_json::from_str(&redacted).unwrap();
            prop_assert_eq!(&parsed["env"]["MY_TOKEN"], "");
        }

        #[test]
        fn no_text_causes_a_panic(text in r#"(TOKEN|set |--key|-----BEGIN PRIVATE KEY|://|[=:, "'\\<>@a$\n]){0,12}"#) {
            for name in [".bashrc", ".npmrc", "a.json"] {
                prop_assert!(redact(name, &text).is_none_or(|redacted| redacted != text));
            }
        }
    }
}
