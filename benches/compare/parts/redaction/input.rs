//! Generates the secrets and the text to redact. The output is identical in every run.

const SECRET_COUNT: usize = 20;
pub const TEXT_BYTES: usize = 64 << 20;

const DIGITS: &[u8] = b"0123456789";
const HEX: &[u8] = b"0123456789abcdef";
const UPPERCASE: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const ALPHANUMERIC: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// A token is a fixed prefix followed by `length` random characters.
struct TokenFormat {
    prefix: &'static str,
    alphabet: &'static [u8],
    length: usize,
}

const TOKEN_FORMATS: [TokenFormat; 5] = [
    TokenFormat { prefix: "ghp_", alphabet: ALPHANUMERIC, length: 36 },
    TokenFormat { prefix: "AKIA", alphabet: UPPERCASE, length: 16 },
    TokenFormat { prefix: "", alphabet: BASE64, length: 40 },
    TokenFormat { prefix: "sk-", alphabet: ALPHANUMERIC, length: 90 },
    TokenFormat { prefix: "", alphabet: HEX, length: 16 },
];

const LOG_WORDS: [&str; 11] = [
    "request",
    "completed",
    "GET",
    "/api/v1/users",
    "status=200",
    "cache",
    "miss",
    "retrying",
    "worker",
    "in",
    "compiling",
];

/// Returns made-up tokens of 16 to 93 bytes, in the formats that real services issue.
pub fn secrets() -> Vec<String> {
    let mut rng = Rng { state: 1 };
    let mut secrets = Vec::new();
    for token in TOKEN_FORMATS.iter().cycle().take(SECRET_COUNT) {
        secrets.push(format!("{}{}", token.prefix, rng.string(token.alphabet, token.length)));
    }
    secrets
}

/// Returns at least `TEXT_BYTES` of log lines. A line has about 100 bytes, with a time, words, paths and a hex id.
pub fn log_text() -> Vec<u8> {
    let mut rng = Rng { state: 2 };
    let mut text = String::new();
    while text.len() < TEXT_BYTES {
        let word_count = 3 + rng.below(8);
        let words: Vec<&str> = (0..word_count).map(|_| LOG_WORDS[rng.below(LOG_WORDS.len())]).collect();
        let microseconds = rng.string(DIGITS, 6);
        let id = rng.string(HEX, 16);
        text += &format!("2030-01-01T00:00:00.{microseconds}Z INFO {} id={id}\n", words.join(" "));
    }
    text.into_bytes()
}

/// Returns `TEXT_BYTES` of the secrets repeated one after another, each with its last byte changed.
pub fn near_matches(secrets: &[String]) -> Vec<u8> {
    let mut altered_secrets: Vec<u8> = Vec::new();
    for secret in secrets {
        altered_secrets.extend_from_slice(&secret.as_bytes()[..secret.len() - 1]);
        altered_secrets.push(b'!');
    }
    altered_secrets.iter().copied().cycle().take(TEXT_BYTES).collect()
}

/// A linear congruential generator.
struct Rng {
    state: u64,
}

impl Rng {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % limit
    }

    fn string(&mut self, alphabet: &[u8], length: usize) -> String {
        (0..length).map(|_| char::from(alphabet[self.below(alphabet.len())])).collect()
    }
}
