//! Decides whether the name of a setting, or the form of its value, marks the value as a secret.

/// A name that ends in one of these holds a secret.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "token", "tokens", "secret", "secrets", "password", "passwd", "passphrase", "apikey", "accesskey", "privatekey",
    "secretkey", "authorization", "credential", "credentials",
];
/// These words also end many harmless names, so they count only as the last of several words.
const AMBIGUOUS_WORDS: [&str; 9] = ["key", "keys", "auth", "pass", "pwd", "pw", "pat", "dsn", "cookie"];
/// An ambiguous word is harmless after one of these.
const HARMLESS_QUALIFIERS: [&str; 12] =
    ["signing", "public", "pub", "hot", "env", "sort", "prefix", "leader", "cache", "bind", "host", "old"];
/// A name with one of these last words says where a secret is, or how it is used.
#[rustfmt::skip]
const HARMLESS_LAST_WORDS: &[&str] = &[
    "file", "path", "dir", "home", "url", "uri", "endpoint", "cmd", "command", "helper", "var", "env", "name", "type",
    "store", "limit", "timeout", "ttl", "length", "time", "id", "opts", "method", "provider", "backend",
];
/// The starts of the tokens of well-known services.
#[rustfmt::skip]
const TOKEN_PREFIXES: &[&str] = &[
    "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "sk-", "sk_live_", "sk_test_", "rk_live_", "xoxb-",
    "xoxp-", "xapp-", "npm_", "pypi-", "hf_", "AKIA", "ASIA", "AIza", "ya29.", "eyJ", "dop_v1_",
];
const MIN_TOKEN_LENGTH: usize = 20;

/// Whether a setting called `name` holds a secret if its value is `value`.
pub fn holds_secret(name: &str, value: &[u8]) -> bool {
    let words = split_words(name);
    let Some((last, earlier)) = words.split_last() else { return false };
    let is_secret_word = |word: &String| SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let is_number = value.len() < 8 && value.iter().all(u8::is_ascii_digit);
    if is_number {
        return last.ends_with("password") || last.ends_with("passwd");
    }
    // Bundler and curl name the host or the user, and take `user:password`.
    let is_login = (name.starts_with("BUNDLE_") && name.contains("__") || name == "user")
        && value.contains(&b':')
        && !value.contains(&b'/');
    let is_yarn_login = last == "ident" && earlier.last().is_some_and(|word| word == "auth");
    if is_secret_word(last) || is_login || is_yarn_login || words.iter().any(|word| word == "webhook") {
        return true;
    }
    if HARMLESS_LAST_WORDS.contains(&last.as_str()) {
        return false;
    }
    if AMBIGUOUS_WORDS.contains(&last.as_str()) {
        return match earlier.last() {
            Some(qualifier) => !HARMLESS_QUALIFIERS.contains(&qualifier.as_str()),
            None => name.starts_with('_') || (value.len() >= 12 && value.iter().any(u8::is_ascii_digit)),
        };
    }
    let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    // The last word can name an environment, as in `API_KEY_PROD`.
    let is_secret_pair = |pair: &[String]| is_secret_word(&pair.concat()) || pair[1] == "pass";
    is_variable
        && (earlier.iter().any(is_secret_word)
            || earlier.windows(2).any(is_secret_pair)
            || looks_random(value))
}

/// Whether `word` has the form of a well-known service's token.
pub fn is_known_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN_LENGTH
        && !word.starts_with("npm_config_")
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.bytes().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}

/// Whether `value` looks generated: a long run of hexadecimal digits, or of digits and letters in both cases.
pub fn looks_random(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    let mut runs = value.split(|byte| !byte.is_ascii_alphanumeric());
    let is_hex = value.len() >= 32 && value.iter().all(u8::is_ascii_hexdigit);
    is_hex
        || (is_mixed
            && value.len() >= 24
            && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
            && runs.any(|run| run.len() >= 16))
}

/// Splits a name in snake case, kebab case or camel case into lower-case words.
fn split_words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut follows_lower_case = false;
    for character in name.chars() {
        if !character.is_ascii_alphabetic() || (follows_lower_case && character.is_ascii_uppercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| character.is_ascii_alphabetic()) {
            word.push(character.to_ascii_lowercase());
        }
        follows_lower_case = character.is_ascii_lowercase();
    }
    words.retain(|word| !word.is_empty());
    words
}
