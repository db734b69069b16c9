//! The user's git configuration, without the settings that a session could have chosen.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_policy::spec::{RemotesDigest, SigningSpec};

use super::error::{Refusal, SigningError};
use crate::exec::tool_protocol::SigningKey;

/// The arguments with which git prints what [`parse_listing`] reads.
pub const LIST_ARGUMENTS: [&str; 5] = ["config", "--list", "--includes", "--show-origin", "-z"];
const SIGNS_BY_DEFAULT: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
const SIGNING_KEYS: [&str; 5] =
    ["user.signingkey", "gpg.format", "gpg.program", "gpg.openpgp.program", "gpg.ssh.program"];
const IDENTITY_KEYS: [&str; 4] = ["user.name", "user.email", "committer.name", "committer.email"];

/// One line of the configuration.
pub struct Setting {
    file: AbsPath,
    key: String,
    value: String,
}

/// A key of the user's.
#[derive(Debug, PartialEq, Eq)]
pub enum Key {
    OpenPgp(String),
    SshFile(AbsPath),
    /// A public key, whose private half is in an agent.
    SshLiteral(String),
}

/// The last trusted value of each key that concerns signing.
pub struct SigningConfig<'a> {
    spec: &'a SigningSpec,
    values: BTreeMap<String, String>,
}

/// Parses git's output: `file:PATH`, NUL, the key, a newline and the value if there is one, NUL.
pub fn parse_listing(listing: &[u8]) -> Vec<Setting> {
    let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
    let parse = |[origin, entry]: &[&[u8]; 2]| {
        let file = AbsPath::from_root(OsStr::from_bytes(origin.strip_prefix(b"file:")?));
        let entry = String::from_utf8_lossy(entry);
        let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
        Some(Setting { file, key: key.to_owned(), value: value.to_owned() })
    };
    fields.as_chunks().0.iter().filter_map(parse).collect()
}

impl<'a> SigningConfig<'a> {
    /// `is_writable` says whether a session can put any setting into a file.
    pub fn new(
        spec: &'a SigningSpec,
        settings: &[Setting],
        is_writable: impl Fn(&AbsPath) -> bool,
    ) -> Result<Self, SigningError> {
        let repository_file = spec.repository.as_ref().map(|repository| repository.git_dir.join("config"));
        let is_of_repository = |setting: &&Setting| Some(&setting.file) == repository_file.as_ref();
        if let Some(repository) = &spec.repository {
            // Git skips a damaged repository, and with it the includes that depend on it.
            if !settings.iter().any(|setting| is_of_repository(&setting)) {
                return Err(SigningError::UnreadableConfig);
            }
            let is_url =
                |setting: &&Setting| setting.key.starts_with("remote.") && setting.key.ends_with(".url");
            let urls = settings.iter().filter(is_of_repository).filter(is_url).map(|setting| &*setting.value);
            if settings.iter().any(|setting| setting.key.starts_with("includeif.hasconfig:"))
                && RemotesDigest::new(urls) != repository.remotes
            {
                return Err(Refusal::RemotesChanged.into());
            }
        }
        let mut writable_files: BTreeSet<&AbsPath> = settings.iter().map(|setting| &setting.file).collect();
        writable_files.retain(|file| is_writable(file));

        let mut values = BTreeMap::new();
        for setting @ Setting { file, key, value } in settings {
            let decides = SIGNING_KEYS.contains(&&**key) || SIGNS_BY_DEFAULT.contains(&&**key);
            if writable_files.contains(file) {
                if decides || key.starts_with("include") {
                    return Err(Refusal::WritableFile(file.clone()).into());
                }
            } else if decides || (IDENTITY_KEYS.contains(&&**key) && !is_in_git_dir(spec, setting)) {
                values.insert(key.replace("gpg.openpgp.", "gpg."), value.clone());
            }
        }
        Ok(Self { spec, values })
    }

    pub fn signs_by_default(&self) -> bool {
        let is_true = |value: &str| {
            ["true", "yes", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
                || value.parse::<i64>().is_ok_and(|number| number != 0)
        };
        SIGNS_BY_DEFAULT.iter().any(|key| self.value(key).is_some_and(is_true))
    }

    pub fn is_users_address(&self, address: &str) -> bool {
        let of_repository = self.spec.repository.as_ref().and_then(|repository| repository.email.as_deref());
        let known = [self.email(), self.value("committer.email"), self.value("user.email"), of_repository];
        known.into_iter().flatten().any(|known| known.eq_ignore_ascii_case(address))
    }

    /// The key with which git would sign on the host.
    pub fn key(&self) -> Option<Key> {
        match (self.value("gpg.format").unwrap_or("openpgp"), self.value("user.signingkey")) {
            ("openpgp", Some(id)) => Some(Key::OpenPgp(id.to_owned())),
            ("openpgp", None) => {
                let name = self.variable("GIT_COMMITTER_NAME").or(self.value("committer.name"));
                let name = name.or(self.value("user.name")).unwrap_or_default();
                Some(Key::OpenPgp(format!("{name} <{}>", self.email()?).trim().to_owned()))
            }
            ("ssh", Some(key)) => {
                match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)) {
                    Some(literal) => Some(Key::SshLiteral(literal.trim().to_owned())),
                    None => self.expand(key).map(Key::SshFile),
                }
            }
            _ => None,
        }
    }

    /// Whether the session's git has asked for `key`.
    pub fn is_requested(&self, key: &Key, requested: &SigningKey) -> bool {
        match (key, requested) {
            // Without `user.signingKey`, git names the committer, whose name the repository may spell differently.
            (Key::OpenPgp(id), SigningKey::OpenPgp(other)) if self.value("user.signingkey").is_none() => {
                id.rsplit('<').next() == other.rsplit('<').next()
            }
            (Key::OpenPgp(id), SigningKey::OpenPgp(other)) => id == other,
            (Key::SshLiteral(literal), SigningKey::SshLiteral(other)) => literal == other.trim(),
            (Key::SshFile(path), SigningKey::SshFile(other)) => self.expand(other).as_ref() == Some(path),
            _ => false,
        }
    }

    /// The name or the path of the program that signs with `key`.
    pub fn program(&self, key: &Key) -> std::ffi::OsString {
        let name = match key {
            Key::OpenPgp(_) => self.value("gpg.program").unwrap_or("gpg"),
            Key::SshFile(_) | Key::SshLiteral(_) => self.value("gpg.ssh.program").unwrap_or("ssh-keygen"),
        };
        self.expand(name).map_or_else(|| name.into(), |path| path.as_os_str().to_owned())
    }

    fn email(&self) -> Option<&str> {
        let configured = self.value("committer.email").or(self.value("user.email"));
        self.variable("GIT_COMMITTER_EMAIL").or(configured).or(self.variable("EMAIL"))
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let (_, value) = self.spec.env.iter().find(|(variable, _)| variable == name)?;
        str::from_utf8(value.expose()).ok()
    }

    /// `None` for a relative path, which would lead into the working tree.
    fn expand(&self, path: &str) -> Option<AbsPath> {
        path.strip_prefix("~/").map(|rest| self.spec.home.join(rest)).or_else(|| AbsPath::new(path))
    }
}

/// A session can change the name and the address in a repository's configuration without a review.
fn is_in_git_dir(spec: &SigningSpec, setting: &Setting) -> bool {
    spec.repository.as_ref().is_some_and(|repository| setting.file.is_within(&repository.git_dir))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_in_a_writable_file_changes_the_key(value in "(file:/trusted|\n|user.signingkey|=|x){0,8}") {
            let spec = SigningSpec { is_on: None, home: AbsPath::from_root("/h"), env: Vec::new(), repository: None };
            let listing = format!(
                "file:/trusted\0user.email\nme@x\0file:/trusted\0commit.gpgsign\0file:/writable\0user.email\n{value}\0"
            );
            let settings = parse_listing(listing.as_bytes());
            let config = SigningConfig::new(&spec, &settings, |file| file.is_named("writable")).unwrap();
            prop_assert!(config.signs_by_default());
            prop_assert_eq!(config.key(), Some(Key::OpenPgp("<me@x>".into())));
        }
    }
}
