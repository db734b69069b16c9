//! Reads simple git configuration files.

use std::path::Path;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular, read_at_most};

use crate::builtin::home_locations;
use crate::context::LaunchContext;

const MAX_BYTES: u64 = 1 << 20;

/// The entries of one configuration file. Includes are not followed.
#[derive(Default)]
pub struct GitConfig {
    /// Each key and its value. A key is `section.name` in lower case, without any subsection.
    pub(crate) entries: Vec<(String, String)>,
    /// False if the file uses syntax that git may read differently, such as escapes.
    pub(crate) is_fully_parsed: bool,
}

impl GitConfig {
    /// Reads a file. An unreadable file has no entries, and does not count as fully parsed.
    pub fn read(path: &Path) -> Self {
        match open_regular(path).and_then(|file| read_at_most(file, MAX_BYTES).ok()) {
            Some(bytes) => Self::parse(&String::from_utf8_lossy(&bytes)),
            None => Self::default(),
        }
    }

    fn parse(text: &str) -> Self {
        let mut config = Self { entries: Vec::new(), is_fully_parsed: true };
        let mut section = String::new();
        for line in text.lines().map(str::trim) {
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            if line.contains('\\') {
                config.is_fully_parsed = false;
            }
            if let Some(header) = line.strip_prefix('[') {
                // Git allows a key after the section header, on the same line.
                if header.find(']').is_none_or(|end| end + 1 != header.len()) {
                    config.is_fully_parsed = false;
                }
                section = header.split([' ', '\t', '.', ']']).next().unwrap_or_default().to_lowercase();
                continue;
            }
            let (name, value) = line.split_once('=').unwrap_or((line, "true"));
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next(),
            };
            let key = format!("{section}.{}", name.trim().to_lowercase());
            config.entries.push((key, value.unwrap_or_default().trim().to_owned()));
        }
        config
    }

    /// The values of `key`, which is `section.name` in lower case, in the order of the file.
    pub fn values(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        self.entries.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

/// The user's own git configuration files, from the lowest precedence to the highest.
pub fn user_config_files(context: &LaunchContext) -> Vec<AbsPath> {
    let mut files = home_locations(context, ".config/git/config");
    files.push(context.home.join(".gitconfig"));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simple_files_are_parsed_and_unusual_syntax_is_flagged() {
        let plain = GitConfig::parse(
            "# x\r\n[Remote \"origin\"]\n\tURL = git@a.test:b # c\n[user]\nname = \"A; B\"\n",
        );
        assert!(plain.is_fully_parsed);
        assert_eq!(
            (plain.values("remote.url").next(), plain.values("user.name").next()),
            (Some("git@a.test:b"), Some("A; B"))
        );
        for tricky in ["[core] fsmonitor = x [y]", "[core]\nbare = \\\n[user]\npager = x"] {
            assert!(!GitConfig::parse(tricky).is_fully_parsed, "{tricky}");
        }
    }
}
