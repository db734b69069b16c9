//! The secrets that a search has found so far.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;

use airlock_base::AbsPath;

use super::file::{SecretFile, SecretFiles, SecretKind};
use super::path_maps::take_within;
use super::scope::{LinkTarget, SearchScope};

/// A folder with more private entries than this is hidden as a whole, so that a launch need not hide each.
const MAX_PRIVATE_ENTRIES: usize = 64;

/// A symlink whose name says that its target can hold secrets.
#[derive(PartialEq, Eq)]
struct Link {
    target: LinkTarget,
    /// The target, judged by the name of the link.
    secret: Option<SecretFile>,
}

#[derive(Default)]
pub struct Found {
    by_own_name: SecretFiles,
    /// By the path of the link.
    links: BTreeMap<AbsPath, Link>,
}

impl Found {
    pub fn add(&mut self, path: AbsPath, secret: SecretFile) {
        self.by_own_name.insert(path, secret);
    }

    /// Reads `target`. Returns whether it is a secret.
    pub fn add_link(&mut self, link: AbsPath, target: LinkTarget) -> bool {
        let secret = SearchScope::examine_link_target(&link, &target.path);
        let is_secret = secret.is_some();
        self.links.insert(link, Link { target, secret });
        is_secret
    }

    pub fn links(&self) -> impl Iterator<Item = &AbsPath> {
        self.links.keys()
    }

    /// The links that lead to or through `top`, or a path beneath it.
    pub fn links_to(&self, top: &AbsPath) -> Vec<AbsPath> {
        self.links
            .iter()
            .filter(|(_, link)| link.target.depends_on(top))
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// The secret that the file or the link at `path` is known to be.
    pub fn get(&self, path: &AbsPath) -> Option<SecretFile> {
        self.by_own_name.get(path).or_else(|| self.links.get(path)?.secret.as_ref()).cloned()
    }

    /// Makes the file or the link at `path` a secret again, unless it is one.
    pub fn restore(&mut self, path: &AbsPath, secret: SecretFile) {
        match self.links.get_mut(path) {
            Some(link) => link.secret.get_or_insert(secret),
            None => self.by_own_name.entry(path.clone()).or_insert(secret),
        };
    }

    pub fn contains(&self, path: &AbsPath) -> bool {
        self.by_own_name.contains_key(path) || self.linked_secrets().any(|(target, _)| target == path)
    }

    /// Removes and returns the secrets and the links that are at or beneath `top`.
    pub fn take_within(&mut self, top: &AbsPath) -> Self {
        Self {
            by_own_name: take_within(&mut self.by_own_name, top),
            links: take_within(&mut self.links, top),
        }
    }

    /// Whether each of the secrets and links of `old` is here, unchanged.
    pub fn includes(&self, old: &Self) -> bool {
        old.by_own_name.iter().all(|(path, secret)| self.by_own_name.get(path) == Some(secret))
            && old.links.iter().all(|(path, link)| self.links.get(path) == Some(link))
    }

    pub fn is_empty(&self) -> bool {
        self.by_own_name.is_empty() && self.links.is_empty()
    }

    /// The paths to hide.
    pub fn secrets(&self, scope: &SearchScope) -> SecretFiles {
        let mut secrets = self.by_own_name.clone();
        // Of the copies for the several names of a file, the shortest is shown.
        let shown_bytes = |secret: &SecretFile| secret.copy.as_ref().map(|copy| copy.len());
        for (target, secret) in self.linked_secrets() {
            if secrets.get(target).is_none_or(|other| shown_bytes(secret) < shown_bytes(other)) {
                secrets.insert(target.clone(), secret.clone());
            }
        }
        for folder in self.folders_with_many_private_entries(scope) {
            take_within(&mut secrets, &folder);
            secrets.insert(folder, SecretFile::without_copy(SecretKind::PrivateMode));
        }
        secrets
    }

    fn linked_secrets(&self) -> impl Iterator<Item = (&AbsPath, &SecretFile)> {
        self.links.values().filter_map(|link| Some((&link.target.path, link.secret.as_ref()?)))
    }

    /// The innermost first.
    fn folders_with_many_private_entries(&self, scope: &SearchScope) -> Vec<AbsPath> {
        let mut counts = HashMap::<&OsStr, usize>::new();
        for (path, _) in self.by_own_name.iter().filter(|(_, secret)| secret.kind == SecretKind::PrivateMode)
        {
            *counts.entry(path.ancestor_keys().nth(1).unwrap_or_default()).or_default() += 1;
        }
        let crowded = counts.into_iter().filter(|(_, count)| *count > MAX_PRIVATE_ENTRIES);
        let mut folders: Vec<AbsPath> = crowded
            .map(|(folder, _)| AbsPath::from_root(folder))
            .filter(|folder| scope.tool_folders.contains(folder) && !scope.must_stay_visible(folder))
            .collect();
        folders.sort_by(|left, right| right.cmp(left));
        folders
    }
}
