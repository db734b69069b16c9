//! Reads plain git configuration files. Git itself must not run on one that a sandbox may have written.

use std::path::Path;

use airlock_sandbox::{open_regular, read_at_most};

const LARGEST: u64 = 1 << 20;

/// Includes are not followed.
#[derive(Default)]
pub struct GitConfig {
    /// Each key as `section.name` in lower case, without any subsection, and its value.
    pub entries: Vec<(String, String)>,
    /// Whether git would read every line as it was read here.
    pub is_understood: bool,
}

impl GitConfig {
    /// A file that cannot be read has no entries, and is not understood.
    pub fn read(path: &Path) -> Self {
        let bytes = open_regular(path).and_then(|file| read_at_most(file, LARGEST).ok());
        bytes.map(|bytes| Self::parse(&String::from_utf8_lossy(&bytes))).unwrap_or_default()
    }

    fn parse(text: &str) -> Self {
        let (mut config, mut section) = (Self { entries: Vec::new(), is_understood: true }, String::new());
        for line in
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        {
            config.is_understood &= !line.contains('\\');
            if let Some(header) = line.strip_prefix('[') {
                // A key may follow its section on the same line.
                config.is_understood &= header.find(']').is_some_and(|end| end + 1 == header.len());
                section = header.split([' ', '\t', '.', ']']).next().unwrap_or_default().to_lowercase();
                continue;
            }
            let (name, value) = line.split_once('=').unwrap_or((line, "true"));
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next(),
            };
            config.entries.push((
                format!("{section}.{}", name.trim().to_lowercase()),
                value.unwrap_or_default().trim().to_owned(),
            ));
        }
        config
    }

    pub fn values(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        self.entries.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_files_are_read_and_tricky_ones_are_not_understood() {
        let plain = GitConfig::parse(
            "# x\r\n[Remote \"origin\"]\n\tURL = git@a.test:b # c\n[user]\nname = \"A; B\"\n",
        );
        assert!(plain.is_understood);
        assert_eq!(
            (plain.values("remote.url").next(), plain.values("user.name").next()),
            (Some("git@a.test:b"), Some("A; B"))
        );
        for tricky in ["[core] fsmonitor = x [y]", "[core]\nbare = \\\n[user]\npager = x"] {
            assert!(!GitConfig::parse(tricky).is_understood, "{tricky}");
        }
    }
}
