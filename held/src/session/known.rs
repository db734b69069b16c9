//! What the host and its repositories had before a session changed them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_base::git::WorkTree;
use airlock_base::{AbsPath, is_absent};
use rustix::io::Errno;

use super::HeldSession;
use crate::content::{Content, EntryId, HostFile};
use crate::git::config::GitConfig;
use crate::git::history::Refs;

/// Each path in a key is the one that the file or the git directory would have had at launch.
#[derive(Default)]
pub struct KnownState {
    /// The refs of the git directories from the launch. `None` if git could not read them.
    refs: BTreeMap<AbsPath, Option<Refs>>,
    files: BTreeMap<AbsPath, KnownFile>,
    /// The settings of each git configuration file when the session first changed it. `None` if it was absent then.
    /// A path would not do as the key, because a repository can be renamed and another can take its place.
    configs: BTreeMap<EntryId, Option<GitConfig>>,
    /// The host's configuration file that was first found at each path, with its settings.
    configs_by_path: BTreeMap<AbsPath, (EntryId, GitConfig)>,
}

pub struct KnownFile {
    /// Whether the host had the file when the session first came across it.
    pub existed: bool,
    /// The digests of the contents that the host has had during the session.
    pub host_contents: BTreeSet<String>,
    /// Whether the repository had the contents with each of these digests.
    in_history: BTreeMap<String, bool>,
}

impl HeldSession {
    /// Records that the host has had `base` at `path`, and returns what is known about the file.
    pub(super) fn note_base(&mut self, path: &AbsPath, base: Option<&Content>) -> &mut KnownFile {
        let key = self.roots.launch_path(path).unwrap_or_else(|| path.clone());
        let file = self.known.files.entry(key).or_insert_with(|| KnownFile {
            existed: base.is_some(),
            host_contents: BTreeSet::new(),
            in_history: BTreeMap::new(),
        });
        file.host_contents.extend(base.map(Content::digest));
        file
    }

    /// The settings that the git configuration `file`, at the host's `path`, had before the session changed it. They
    /// are remembered from the first call.
    ///
    /// Returns `None` if the session has created the repository. But if an earlier call has found one of the host's at
    /// `path`, its settings count, because the user would push from there as before.
    pub(super) fn original_config(
        &mut self,
        path: &AbsPath,
        file: &HostFile,
    ) -> io::Result<Option<GitConfig>> {
        let launch_path = self.roots.launch_path(path).unwrap_or_else(|| path.clone());
        let id = file.id()?;
        let original = match self.known.configs.entry(id.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown
                .insert(file.state()?.content().map(|host| GitConfig::of(Some(host)).unwrap_or_default())),
        };
        if let Some(original) = original {
            self.known.configs_by_path.entry(launch_path).or_insert_with(|| (id, original.clone()));
            return Ok(Some(original.clone()));
        }
        let is_from_launch = path.parent().is_some_and(|git_dir| self.launch_git_dir(&git_dir).is_some());
        let replaced = self.known.configs_by_path.get(&launch_path).map(|(_, config)| config.clone());
        Ok(replaced.or_else(|| is_from_launch.then(GitConfig::default)))
    }

    /// Remembers the refs and the configuration of the git directory at the host's `git_dir`.
    pub(super) fn record_repository(&mut self, git_dir: &AbsPath) -> io::Result<()> {
        self.original_refs(git_dir);
        let path = git_dir.join("config");
        match HostFile::open(&path).and_then(|file| self.original_config(&path, &file)) {
            // Git cannot use such a configuration either, and the session must still be able to repair the repository.
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            result => result.map(drop),
        }
    }

    /// Fails if the host had another repository's configuration at `to`. Both paths are as at launch.
    pub(super) fn check_config_move(&mut self, from: &AbsPath, to: &AbsPath) -> io::Result<()> {
        let from = self.roots.host_path(from);
        let file = HostFile::open(&from)?;
        self.original_config(&from, &file)?;
        match self.known.configs_by_path.get(to) {
            Some((replaced, _)) if *replaced != file.id()? => Err(Errno::XDEV.into()),
            _ => Ok(()),
        }
    }

    /// The refs that the git directory at the host's `git_dir` had before the session changed any. `None` for a
    /// repository that was not known at launch.
    pub(super) fn original_refs(&mut self, git_dir: &AbsPath) -> Option<&Refs> {
        let launch_path = self.launch_git_dir(git_dir)?;
        let read = || {
            let refs = Refs::read(git_dir);
            refs.inspect_err(|error| tracing::warn!("cannot read the refs of {git_dir}: {error}")).ok()
        };
        self.known.refs.entry(launch_path).or_insert_with(read).as_ref()
    }

    /// The path at launch of the git directory at the host's `git_dir`, if it existed then.
    pub(super) fn launch_git_dir(&self, git_dir: &AbsPath) -> Option<AbsPath> {
        self.settings
            .rules
            .held
            .git_dirs
            .iter()
            .find(|known| self.roots.host_path(known) == *git_dir)
            .cloned()
    }

    /// Whether the repository around `path` had `content` there before the session.
    pub(super) fn is_in_history(
        &mut self,
        path: &AbsPath,
        base: Option<&Content>,
        content: &Content,
    ) -> bool {
        let digest = content.digest();
        if let Some(answer) = self.note_base(path, base).in_history.get(&digest) {
            return *answer;
        }
        let Some(WorkTree { top, common_dir, .. }) = WorkTree::around(path) else { return false };
        let found = self
            .original_refs(&common_dir)
            .map(|refs| refs.had(&common_dir, path.relative_to(&top), content));
        let answer = found
            .transpose()
            .inspect_err(|error| tracing::warn!("cannot search the history of {path}: {error}"));
        let answer = answer.is_ok_and(|found| found == Some(true));
        self.note_base(path, base).in_history.insert(digest, answer);
        answer
    }
}
