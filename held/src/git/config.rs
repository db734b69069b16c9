//! Reads, compares and edits one of git's configuration files. Includes are not followed.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use airlock_sandbox::secrets::redact_settings;
use airlock_sandbox::{open_regular, read_at_most};
use bstr::{BString, ByteSlice};

use crate::content::{Content, ContentKind};

/// A larger file counts as one that cannot be parsed.
const MAX_SIZE: usize = 1 << 20;

/// The name of a setting. The section and the name are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: String,
    pub subsection: Option<BString>,
    pub name: String,
}

/// Settings, each with its values in order. As a list of changes, a key without values is removed.
pub type Settings = BTreeMap<Key, Vec<BString>>;

/// One configuration file.
#[derive(Clone, Default)]
pub struct GitConfig {
    text: Vec<u8>,
    pub(crate) settings: Settings,
}

impl GitConfig {
    /// Reads a file. If it cannot be read or parsed, it has no settings that git would obey either.
    pub fn read(path: &Path) -> Self {
        let bytes = open_regular(path).and_then(|file| read_at_most(file, MAX_SIZE as u64).ok());
        bytes.and_then(|bytes| Self::parse(&bytes)).unwrap_or_default()
    }

    /// The values of `key`, which is `section.name` in lower case, in every subsection.
    pub fn values<'a>(&'a self, key: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
        self.all_values().filter(move |(name, _)| key.split_once('.') == Some(*name)).map(|(_, value)| value)
    }

    /// Every value that is text, with the section and the name of its key.
    pub fn all_values(&self) -> impl DoubleEndedIterator<Item = ((&str, &str), &str)> {
        self.settings.iter().flat_map(|(key, values)| {
            values
                .iter()
                .filter_map(|value| Some(((key.section.as_str(), key.name.as_str()), value.to_str().ok()?)))
        })
    }

    /// Parses a held file. An absent file has no settings.
    pub(crate) fn of(content: Option<&Content>) -> Option<Self> {
        match content {
            None => Some(Self::default()),
            Some(Content { kind: ContentKind::Symlink, .. }) => None,
            Some(Content { bytes, .. }) => Self::parse(bytes),
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.len() > MAX_SIZE {
            return None;
        }
        // A key can be added only after a complete line.
        let ending: &[u8] = if bytes.is_empty() || bytes.ends_with(b"\n") { b"" } else { b"\n" };
        let text = [bytes, ending].concat();
        let mut settings = Settings::new();
        for section in parse_file(&text)?.sections() {
            let header = section.header();
            for (name, value) in section.body() {
                // A name without `=` means true.
                let is_implicit = value.is_empty() && section.value_implicit(&name) == Some(None);
                let key = Key {
                    section: header.name().to_string().to_lowercase(),
                    subsection: header.subsection_name().map(ToOwned::to_owned),
                    name: name.to_lowercase(),
                };
                settings.entry(key).or_default().push(if is_implicit { "true".into() } else { value });
            }
        }
        Some(Self { text, settings })
    }

    /// This file as a session sees it, if it contains a secret.
    pub(crate) fn without_secrets(&self) -> Option<Self> {
        Some(Self::parse(&redact_settings("config".as_ref(), &self.text)?).unwrap_or_default())
    }

    /// The changes that turn these settings into those of `other`. A session's version lacks the host's secrets, which
    /// is no change.
    pub(crate) fn changes_to(&self, other: &Self) -> Settings {
        let mut changes = self.differences_to(other);
        if let Some(shown) = self.without_secrets() {
            let made_by_session = shown.differences_to(other);
            changes.retain(|key, _| made_by_session.contains_key(key));
        }
        changes
    }

    /// Puts the secrets of this file's URLs back into `changes`, so that a remote keeps its token when it is renamed.
    pub(crate) fn restore_urls(&self, changes: &mut Settings) {
        for real in self.settings.values().flatten().filter(|value| value.contains_str("://")) {
            let Some(shown) = redact_settings("config".as_ref(), real) else { continue };
            changes
                .values_mut()
                .flatten()
                .filter(|value| **value == shown)
                .for_each(|value| value.clone_from(real));
        }
    }

    fn differences_to(&self, other: &Self) -> Settings {
        let removed = self.settings.keys().filter(|key| !other.settings.contains_key(key));
        let changed = other.settings.iter().filter(|(key, values)| self.settings.get(key) != Some(values));
        let changed = changed.map(|(key, values)| (key.clone(), values.clone()));
        removed.map(|key| (key.clone(), Vec::new())).chain(changed).collect()
    }

    /// The text of this file with `changes` applied. Comments and the other lines stay as they are. Returns `None` if
    /// the text would not have exactly the intended settings.
    pub(crate) fn with_changes(&self, changes: &Settings) -> Option<Vec<u8>> {
        let mut file = parse_file(&self.text)?;
        let mut expected = self.settings.clone();
        for (key, values) in changes {
            set_values(&mut file, key, values)?;
            expected.insert(key.clone(), values.clone());
        }
        expected.retain(|_, values| !values.is_empty());
        let text = Vec::from(file.to_bstring());
        (Self::parse(&text)?.settings == expected).then_some(text)
    }
}

/// Whether `content` is a configuration that contains a secret.
pub(crate) fn has_secret(content: Option<&Content>) -> bool {
    content.is_some_and(|content| redact_settings("config".as_ref(), &content.bytes).is_some())
}

/// The session's `version` of a configuration, with the secrets of the `host`'s file that the session has not seen.
pub(crate) fn with_secrets(host: Option<&Content>, version: Option<Content>) -> io::Result<Option<Content>> {
    let Some(version) = version else { return Ok(None) };
    let configs = GitConfig::of(host).zip(GitConfig::of(Some(&version)));
    let restore = |(host, version): (GitConfig, GitConfig)| {
        let mut changes = host.changes_to(&version);
        host.restore_urls(&mut changes);
        host.with_changes(&changes)
    };
    match configs.and_then(restore) {
        Some(text) => Ok(Some(version.with_bytes(text))),
        None => Err(io::Error::other(
            "it is not a valid configuration, and would replace one that holds a secret",
        )),
    }
}

fn parse_file(text: &[u8]) -> Option<gix_config::File> {
    gix_config::File::from_bytes_no_includes(text, gix_config::file::Metadata::api(), Default::default()).ok()
}

fn set_values(file: &mut gix_config::File, key: &Key, values: &[BString]) -> Option<()> {
    let subsection = key.subsection.as_ref().map(|name| name.as_bstr());
    let sections = file.sections_and_ids_by_name(&key.section).into_iter().flatten();
    let ids: Vec<_> = sections
        .filter(|(section, _)| section.header().subsection_name() == subsection)
        .map(|(_, id)| id)
        .collect();
    for id in &ids {
        let mut section = file.section_mut_by_id(*id)?;
        let had_key = section.contains_value_name(&key.name);
        while section.remove(&key.name).is_some() {}
        if had_key && section.num_values() == 0 && values.is_empty() {
            file.remove_section_by_id(*id);
        }
    }
    if values.is_empty() {
        return Some(());
    }
    let mut section = match ids.last() {
        Some(id) => file.section_mut_by_id(*id)?,
        None => file.new_section(&key.section, key.subsection.clone()).ok()?,
    };
    values.iter().try_for_each(|value| section.push(&key.name, Some(value.as_bstr())).ok().map(drop))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ORIGINAL: &str = "# mine\r\n[core]\n\tbare\n; note\n[Remote \"o\"] url = a \\\n b\n\
        [user]\n\tname = A\n[user]\n\tname=B";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(150) })]

        #[test]
        fn git_reads_an_edited_file_as_it_was_meant(
            key in prop::sample::select(&[("core", "bare"), ("user", "name"), ("remote", "url"), ("new", "key")][..]),
            subsection in prop::option::of(r#"o|[a"\\\]\[ #]{1,6}"#),
            values in prop::collection::vec(r#"[a"\\#;=\[\] ]{1,8}"#, 0..3),
        ) {
            let key = Key { section: key.0.into(), subsection: subsection.map(Into::into), name: key.1.into() };
            let changes = Settings::from([(key, values.into_iter().map(Into::into).collect())]);
            let text = GitConfig::parse(ORIGINAL.as_bytes()).unwrap().with_changes(&changes).unwrap();
            prop_assert!(text.starts_with(b"# mine"));

            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let listed = Command::new("git").args(["config", "--list", "--file"]).arg(file.path()).output().unwrap();
            let mut by_git: Vec<String> = listed.stdout.lines().map(|line| line.to_str().unwrap().to_owned()).collect();
            by_git.iter_mut().filter(|line| *line == "core.bare").for_each(|line| line.push_str("=true"));
            let mut by_us = Vec::new();
            for (Key { section, subsection, name }, values) in GitConfig::parse(&text).unwrap().settings {
                let subsection = subsection.map(|name| format!(".{name}")).unwrap_or_default();
                by_us.extend(values.iter().map(|value| format!("{section}{subsection}.{name}={value}")));
            }
            by_git.sort();
            by_us.sort();
            prop_assert_eq!(by_git, by_us);
        }
    }
}
