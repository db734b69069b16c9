//! The wildcards of a path rule: `*`, `?` and `**`, as in `gitignore`.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_base::resolve::is_owned_by_user;
use serde::{Deserialize, Serialize};

/// A [`Progress`] has one bit for each component, and one for a complete match.
const MAX_COMPONENTS: usize = 63;
/// The most folders that are searched for the matches of one pattern.
const MAX_SEARCHED_FOLDERS: usize = 200_000;
/// The most existing paths that one pattern may match, because each needs a mount.
const MAX_MATCHES: usize = 5_000;

/// The part of a rule's path from its first wildcard on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern(Vec<Component>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Component {
    Name(String),
    /// A name with `*` or `?`.
    Glob(String),
    /// `**`: any number of folders.
    AnyFolders,
}

/// Why a path with wildcards is invalid.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    /// The path has `..` after a wildcard.
    #[error("`..` cannot follow a wildcard; write the path without it")]
    ParentAfterWildcard,
    /// The path has a shell's `{a,b}`, which would match no file.
    #[error("braces do not list alternatives here; write one rule for each")]
    Braces,
    /// The path has too many components.
    #[error("at most {MAX_COMPONENTS} names can follow a wildcard; shorten the path")]
    TooLong,
}

/// How far a pattern has matched the components of a path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// Bit N is set if component N of the pattern can match the next name.
    positions: u64,
    /// Whether the last name matched a component other than `**`.
    pub(super) is_named: bool,
}

impl Progress {
    /// Whether the path, or a path beneath it, can match.
    pub fn can_match(self) -> bool {
        self.positions != 0
    }
}

impl Pattern {
    /// Splits the path of a rule into the part before the first wildcard, and the pattern from there on.
    ///
    /// A backslash before `*` or `?` makes that character literal. A pattern without a slash matches at any depth.
    pub fn split(text: &str) -> Result<(String, Option<Self>), PatternError> {
        let names: Vec<&str> = text.split('/').collect();
        let Some(first) = names.iter().position(|name| has_wildcard(name)) else {
            return Ok((unescape(text), None));
        };
        let mut components = Vec::new();
        if !text.trim_end_matches('/').contains('/') {
            components.push(Component::AnyFolders);
        }
        for &name in names[first..].iter().filter(|name| !matches!(**name, "" | ".")) {
            components.push(match name {
                ".." => return Err(PatternError::ParentAfterWildcard),
                _ if name.contains('{') && name.contains(',') => return Err(PatternError::Braces),
                "**" => Component::AnyFolders,
                _ if has_wildcard(name) => Component::Glob(name.to_owned()),
                _ => Component::Name(unescape(name)),
            });
        }
        components.dedup_by(|next, previous| *next == Component::AnyFolders && next == previous);
        if components.len() > MAX_COMPONENTS {
            return Err(PatternError::TooLong);
        }
        let folder = if first == 0 { ".".to_owned() } else { unescape(&names[..first].join("/")) + "/" };
        Ok((folder, Some(Self(components))))
    }

    /// Whether the pattern is only `**`, and so covers everything in its folder.
    pub fn covers_folder(&self) -> bool {
        self.0 == [Component::AnyFolders]
    }

    /// Whether the last component matches every name.
    pub(super) fn ends_in_any_name(&self) -> bool {
        self.0.last().is_some_and(|last| match last {
            Component::Name(_) => false,
            Component::Glob(glob) => glob.bytes().all(|byte| byte == b'*'),
            Component::AnyFolders => true,
        })
    }

    /// The progress at the folder in which the pattern starts.
    pub fn start(&self) -> Progress {
        Progress { positions: self.enter(0), is_named: true }
    }

    /// The progress at the entry `name` of a folder whose progress is `progress`.
    pub fn advance(&self, progress: Progress, name: &OsStr) -> Progress {
        let mut next = Progress::default();
        for (index, component) in self.0.iter().enumerate() {
            if progress.positions & (1 << index) == 0 {
                continue;
            }
            let is_match = match component {
                Component::Name(literal) => name == &**literal,
                Component::Glob(glob) => gix_glob::wildmatch(
                    glob.as_bytes().into(),
                    name.as_bytes().into(),
                    gix_glob::wildmatch::Mode::empty(),
                ),
                // A final `**` matches each entry of its folder. The rule then also covers what is beneath them.
                Component::AnyFolders if index + 1 == self.0.len() => true,
                Component::AnyFolders => {
                    next.positions |= self.enter(index);
                    false
                }
            };
            if is_match {
                next.positions |= self.enter(index + 1);
                next.is_named = true;
            }
        }
        next
    }

    /// The progress at `path`, for a pattern that starts in `folder`.
    pub fn progress_at(&self, folder: &AbsPath, path: &AbsPath) -> Progress {
        if !path.is_within(folder) {
            return Progress::default();
        }
        path.relative_to(folder).iter().fold(self.start(), |progress, name| self.advance(progress, name))
    }

    /// Whether the path that `progress` belongs to matches the whole pattern.
    pub fn is_match(&self, progress: Progress) -> bool {
        progress.positions & (1 << self.0.len()) != 0
    }

    /// The bit for the component at `index`. For `**`, which can match no folder, also the bit for the next one.
    fn enter(&self, index: usize) -> u64 {
        let is_optional = self.0.get(index) == Some(&Component::AnyFolders) && index + 1 < self.0.len();
        if is_optional { 0b11 << index } else { 1 << index }
    }

    /// Searches `folder` for the paths that match. Symlinks to folders are not followed.
    pub(super) fn find_matches(&self, folder: &AbsPath) -> io::Result<Matches> {
        let mut matches = Matches::default();
        let mut pending = vec![(folder.clone(), self.start())];
        for _ in 0..MAX_SEARCHED_FOLDERS {
            let Some((folder, progress)) = pending.pop() else { return Ok(matches) };
            let entries = match folder.read_dir() {
                Ok(entries) => entries,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    if is_owned_by_user(&folder).unwrap_or(true) {
                        matches.unlisted.push(folder);
                    }
                    continue;
                }
                Err(error) => return Err(error),
            };
            for entry in entries {
                let entry = entry?;
                let progress = self.advance(progress, &entry.file_name());
                let path = folder.join(entry.file_name());
                if !progress.can_match() || super::builtin_paths::is_built_in(&path) {
                    continue;
                }
                if entry.file_type()?.is_dir() && progress.positions != 1 << self.0.len() {
                    pending.push((path.clone(), progress));
                }
                if self.is_match(progress) {
                    matches.paths.push(path);
                }
            }
            if matches.paths.len() > MAX_MATCHES {
                return Err(io::Error::other(format!("more than {MAX_MATCHES} paths match")));
            }
        }
        Err(io::Error::other(format!("there are more than {MAX_SEARCHED_FOLDERS} folders to search")))
    }
}

/// The result of [`Pattern::find_matches`].
#[derive(Default)]
pub(super) struct Matches {
    pub paths: Vec<AbsPath>,
    /// The user's folders that could not be listed. A session could make them readable again.
    pub unlisted: Vec<AbsPath>,
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|component| match component {
            Component::Name(name) => name.replace('*', r"\*").replace('?', r"\?"),
            Component::Glob(glob) => glob.clone(),
            Component::AnyFolders => "**".to_owned(),
        });
        out.write_str(&names.collect::<Vec<_>>().join("/"))
    }
}

fn has_wildcard(name: &str) -> bool {
    name.match_indices(['*', '?']).any(|(index, _)| !name[..index].ends_with('\\'))
}

fn unescape(text: &str) -> String {
    text.replace(r"\*", "*").replace(r"\?", "?")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_path_is_split_at_its_first_wildcard() {
        for (text, folder, pattern) in [
            ("a/[id]/b", "a/[id]/b", None),
            (r"a\*b\?\c", r"a*b?\c", None),
            ("*.pem", ".", Some("**/*.pem")),
            ("./*.pem", "./", Some("*.pem")),
            ("/**/**/x", "/", Some("**/x")),
            (r"~/a\*/b?/./c\?/", "~/a*/", Some(r"b?/c\?")),
        ] {
            let (found_folder, found_pattern) = Pattern::split(text).unwrap();
            let found_pattern = found_pattern.map(|pattern| pattern.to_string());
            assert_eq!((found_folder.as_str(), found_pattern.as_deref()), (folder, pattern));
        }
        assert!(matches!(Pattern::split("*/../x"), Err(PatternError::ParentAfterWildcard)));
        assert!(matches!(Pattern::split("*.{a,b}"), Err(PatternError::Braces)));
        assert!(matches!(Pattern::split(&"*/".repeat(64)), Err(PatternError::TooLong)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(3000) })]

        #[test]
        fn a_pattern_covers_the_same_paths_as_in_git(
            text in r"(\*\*|a?\*b?|\?)(/(\*\*|a|b|\*|a\?)){1,3}",
            path in "[ab]{1,2}(/[ab]{1,2}){0,4}",
        ) {
            let pattern = Pattern::split(&text).unwrap().1.unwrap();
            let root = AbsPath::from_root("/");
            let covers = |is_match: &dyn Fn(&AbsPath) -> bool| {
                root.join(&path).self_and_ancestors().any(|path| path != root && is_match(&path))
            };
            let in_git = covers(&|path| {
                let path = path.relative_to(&root).as_os_str().as_bytes();
                let mode = gix_glob::wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
                gix_glob::wildmatch(text.as_bytes().into(), path.into(), mode)
            });
            prop_assert_eq!(covers(&|path| pattern.is_match(pattern.progress_at(&root, path))), in_git);
        }
    }
}
