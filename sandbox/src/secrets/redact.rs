//! Removes the secrets from a settings file, and leaves every other byte as it is.
//!
//! The files are shell scripts, INI, properties, YAML, TOML, JSON and XML, and often not valid ones. Comments can hold
//! secrets too. So this module parses no format. It looks at each word, and at the value that follows the word.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use super::file_names::is_shell_file;
use super::names::{holds_secret, is_known_token, looks_random};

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
    let scanner = Scanner { text, syntax };
    let (mut redacted, mut copied, mut position) = (Vec::new(), 0, 0);
    while position < text.len() {
        let word = position..scanner.skip(position, is_word_byte);
        position = word.end.max(position + 1);
        if let Some(Edit { range, replacement }) = scanner.edit_at(word) {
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
}

/// The value of a setting.
struct Value {
    /// The value without its quotes.
    range: Range<usize>,
    quote: Option<u8>,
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
        Some(removal(label_end..length.map_or(self.text.len(), |length| label_end + length)))
    }

    /// The user name and password of a URL whose authority begins at `start`. A name alone can be a token.
    fn url_credentials(&self, scheme: &str, start: usize) -> Option<Edit> {
        let is_in_authority = |byte: &&u8| !byte.is_ascii_whitespace() && !b"/\"'<".contains(byte);
        let length = self.rest(start).iter().take(MAX_AUTHORITY_LENGTH).take_while(is_in_authority).count();
        let at = self.rest(start)[..length].iter().rposition(|byte| *byte == b'@')?;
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
        let Value { range, quote } = self.value_after(name, &word)?;
        let value = &self.text[range.clone()];
        let is_literal = quote == Some(b'\'') && self.syntax == Syntax::Shell;
        let is_path = [&b"/"[..], b"~/", b"./"].iter().any(|start| value.starts_with(start));
        let is_harmless = value.is_empty()
            || HARMLESS_VALUES.iter().any(|harmless| value.eq_ignore_ascii_case(harmless.as_bytes()))
            || (value.len() < 8 && value.iter().all(u8::is_ascii_digit))
            || (is_path && !looks_random(value))
            || (!is_literal && is_reference(value));
        if is_harmless || !holds_secret(name, value) {
            return None;
        }
        // A start-up file must not overwrite the placeholder that the session has in the same variable.
        let is_variable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let quotes = usize::from(quote.is_some());
        if self.syntax == Syntax::Shell
            && is_variable
            && self.text[word.end] == b'='
            && range.start == word.end + 1 + quotes
        {
            let range = range.start - quotes..range.end + quotes;
            return Some(Edit { range, replacement: format!("\"${{{name}-}}\"") });
        }
        Some(removal(range))
    }

    /// The value that is assigned to `name`, which is at `word`.
    fn value_after(&self, name: &str, word: &Range<usize>) -> Option<Value> {
        let after_quote = self.skip(word.end, |byte| b"\\\"'".contains(&byte));
        let separator = self.skip(after_quote, is_blank);
        let is_tight = separator == word.end;
        match self.rest(separator) {
            [b'=', b'=', ..] => None,
            [b'=', ..] if self.syntax == Syntax::Shell && is_tight => self.value_at(separator + 1, true),
            [b'=' | b':', ..] => {
                let start = match self.syntax {
                    Syntax::Strings if !is_tight => {
                        self.skip(separator + 1, |byte| byte.is_ascii_whitespace())
                    }
                    _ => self.skip(separator + 1, is_blank),
                };
                self.value_at(start, is_tight || self.syntax != Syntax::Strings)
            }
            [b'>', ..] if is_tight && self.text[..word.start].ends_with(b"<") => {
                Some(self.element_text(separator + 1))
            }
            // The next element of a list of arguments.
            [b',', ..] if name.starts_with("--") => {
                self.value_at(self.skip(separator + 1, |byte| byte.is_ascii_whitespace()), false)
            }
            [b'-', ..] => None,
            _ if after_quote == word.end && !is_tight && self.takes_argument(name, word.start) => {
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
        Value { range: start..if has_children { start } else { start + length }, quote: None }
    }

    fn value_at(&self, start: usize, may_be_unquoted: bool) -> Option<Value> {
        let delimiters: [&[u8]; 5] = [b"\"\"\"", b"'''", b"\"", b"'", b"\\\""];
        if let Some(delimiter) = delimiters.iter().find(|delimiter| self.rest(start).starts_with(delimiter))
            && let Some(end) = self.closing_quote(start + delimiter.len(), delimiter)
        {
            return Some(Value { range: start + delimiter.len()..end, quote: delimiter.last().copied() });
        }
        let is_header = self.text[..start].trim_ascii_end().ends_with(b":");
        let end = self.skip(start, |byte| match self.syntax {
            _ if is_line_end(byte) => false,
            Syntax::Lines => true,
            Syntax::Shell => !b"\"';".contains(&byte) && (is_header || !is_blank(byte)),
            Syntax::Strings => !b"\"'\\".contains(&byte) && (is_header || !is_blank(byte)),
        });
        let is_structure =
            self.syntax != Syntax::Lines && matches!(self.rest(start), [b'{' | b'[' | b'(', ..]);
        let is_number =
            self.syntax == Syntax::Strings && self.text[start..end].iter().all(u8::is_ascii_digit);
        (may_be_unquoted && !is_structure && !is_number).then_some(Value { range: start..end, quote: None })
    }

    fn closing_quote(&self, start: usize, delimiter: &[u8]) -> Option<usize> {
        let mut position = start;
        while position < self.text.len().min(start + MAX_QUOTED_LENGTH) {
            if self.rest(position).starts_with(delimiter) {
                return Some(position);
            }
            // JSON has no line ends in a string. This quote has closed a string, and has not opened one.
            if self.syntax == Syntax::Strings && delimiter.len() < 3 && is_line_end(self.text[position]) {
                return None;
            }
            position += if self.text[position] == b'\\' && delimiter != b"'" { 2 } else { 1 };
        }
        None
    }
}

/// Whether `value` takes the secret from a variable or a command.
fn is_reference(value: &[u8]) -> bool {
    let last_word = value.rsplit(|byte| *byte == b' ').next().unwrap_or_default();
    let is_variable = last_word.strip_prefix(b"$").is_some_and(|name| {
        name.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_')
            || name.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_')
    });
    // The default in `${NAME:-default}` can be a secret.
    let is_expansion = last_word.starts_with(b"${") && (!value.contains(&b':') || value.ends_with(b"-}"));
    is_variable
        || is_expansion
        || [&b"$("[..], b"`", b"{env:", b"{file:"].iter().any(|start| value.starts_with(start))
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
        assert_eq!(dotenv_names(text.as_bytes()), format!("{HIDDEN_NOTICE}A=\nC=\nF=\n").as_bytes());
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
