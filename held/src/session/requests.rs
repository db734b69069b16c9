//! Serves the write broker's requests: each changes the session's version of one file.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use airlock_base::AbsPath;
use airlock_sandbox::HoldReason;
use airlock_sandbox::placeholder::is_placeholder;
use airlock_sandbox::write_protocol::{Contents, HeldFile, HeldRequest};
use rustix::fs::{Mode, OFlags, RawMode};
use rustix::io::Errno;

use super::HeldSession;
use super::settle::IndexCheck;
use crate::content::{Content, ContentKind, HostFile, HostState, Placeholder, remove_placeholder};
use crate::git::config::GitConfig;
use crate::git::config_lock::{ConfigLock, lock_path};
use crate::store::{Entry, LockedStore};

/// The most files that a workspace can have held. Each needs a mount.
const MAX_ENTRIES: usize = 2000;

impl HeldSession {
    /// Serves `request`, which came with `fd`. Returns the descriptor for the response.
    ///
    /// An error with an `errno` is the result of the session's system call. Any other error is worth telling the user.
    pub fn handle(&mut self, request: HeldRequest, fd: Option<OwnedFd>) -> io::Result<Option<OwnedFd>> {
        self.roots.update_root_paths();
        let mut opened = None;
        match request {
            HeldRequest::Settle { new_index } => self.settle(
                new_index.map_or(IndexCheck::Current, |index| IndexCheck::New(self.roots.host_path(&index))),
            ),
            HeldRequest::RecordRepository(git_dir) => self.record_repository(&self.roots.host_path(&git_dir)),
            HeldRequest::CheckConfigMove { from, to } => self.check_config_move(&from, &to),
            HeldRequest::Open { file, flags, mode, current } => {
                self.change(file, |session, store, path, entry| {
                    let current = current.map(|current| read_contents(current, fd)).transpose()?;
                    opened = Some(session.open_version(
                        store,
                        path,
                        entry,
                        OFlags::from_bits_retain(flags),
                        mode,
                        current,
                    )?);
                    Ok(())
                })
            }
            HeldRequest::Replace { file, contents, source } => {
                self.change(file, |session, store, path, entry| {
                    session.replace(store, path, entry, read_contents(contents, fd)?, source)
                })
            }
            HeldRequest::Adopt { file, contents } => self.change(file, |session, store, path, entry| {
                session.adopt(store, path, entry, &read_contents(contents, fd)?)
            }),
            HeldRequest::Remove(file) => self.change(file, Self::remove),
            HeldRequest::RemoveVersion(path) => self.with_store(|session, store| {
                let path = session.roots.host_path(&path);
                session
                    .remove(store, &path, store.entry(&path).ok_or(Errno::BUSY)?)
                    .map(|()| IndexCheck::Skip)
            }),
        }?;
        Ok(opened)
    }

    /// A descriptor that refers to the host's real file at the launch path `path`, if there is one.
    pub fn find_host_file(&mut self, path: &AbsPath) -> io::Result<Option<OwnedFd>> {
        self.roots.update_root_paths();
        let path = self.roots.host_path(path);
        let file = match HostFile::open(&path)?.open_path() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        // A session can give a file of its own the mode of a placeholder, but not under a held name.
        let is_ours = is_placeholder(&rustix::fs::fstat(&file)?)
            && (self.versions.binary_search_by(|(known, _)| known.cmp(&path)).is_ok()
                || self.store.read_manifest()?.entries.contains_key(&path));
        Ok((!is_ours).then_some(file))
    }

    /// Runs `operation` with the host's path of `file` and its entry, which may be new.
    fn change(
        &mut self,
        file: HeldFile,
        operation: impl FnOnce(&mut Self, &mut LockedStore, &AbsPath, Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        self.with_store(|session, store| {
            // Git writes its pointers in place. They decide which repository must ignore a new placeholder.
            session.settle_pointers(store);
            let (path, entry) = session.entry_for(store, file)?;
            session.inspected.remove(&path);
            operation(session, store, &path, entry).map(|()| IndexCheck::Skip)
        })
    }

    fn entry_for(
        &mut self,
        store: &mut LockedStore,
        HeldFile { path, hold }: HeldFile,
    ) -> io::Result<(AbsPath, Entry)> {
        self.roots.check_exists(&path)?;
        let path = self.roots.host_path(&path);
        if let Some(entry) =
            store.entry(&path).filter(|entry| entry.version.is_some() && !entry.is_internal())
        {
            // The host may have changed the file a moment ago.
            if !store.is_changed(&entry).unwrap_or(true)
                && HostState::at(&path)?.content() != store.read(entry.base)?.as_ref()
            {
                store.remove_entry(&path);
            }
        }
        let mut entry = match store.entry(&path) {
            Some(entry) => entry,
            None if store.manifest.entries.len() >= MAX_ENTRIES => {
                return Err(io::Error::other(format!(
                    "{MAX_ENTRIES} files are held already; run `airlock review`"
                )));
            }
            None => Entry::new(hold.clone(), store.add_optional(HostState::at(&path)?.content())?),
        };
        // The session's rules may be stricter than those under which the entry was made.
        if matches!(hold.reason, HoldReason::Rule(_) | HoldReason::Policy) {
            entry.hold = hold;
        }
        entry.sessions.insert(self.settings.id.clone());
        Ok((path, entry))
    }

    fn open_version(
        &mut self,
        store: &mut LockedStore,
        path: &AbsPath,
        mut entry: Entry,
        flags: OFlags,
        mode: u32,
        current: Option<Content>,
    ) -> io::Result<OwnedFd> {
        let is_lock = entry.hold.reason == HoldReason::GitLock;
        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        if is_lock && HostState::at(path)? != HostState::Absent && (must_be_new || entry.version.is_none()) {
            // If the lock is the host's, the host's git would make whatever the session writes there take effect.
            return Err(if must_be_new { Errno::EXIST } else { Errno::ACCESS }.into());
        }
        let mut final_mode = None;
        let id = match (entry.version.filter(|_| !must_be_new), current) {
            (Some(id), _) => id,
            (None, Some(current)) => store.add(&current)?,
            (None, None) if flags.contains(OFlags::CREATE) => {
                // The creator of a file can open it whatever its mode is.
                final_mode = Some(Mode::from_raw_mode(mode as RawMode));
                store.add(&Content { kind: ContentKind::File(0o600), bytes: Vec::new() })?
            }
            (None, None) => return Err(Errno::NOENT.into()),
        };
        let flags = flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::TRUNC | OFlags::SYNC);
        let version = rustix::fs::open(
            &*self.store.file_path(id),
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        final_mode.map_or(Ok(()), |mode| rustix::fs::fchmod(&version, mode))?;
        (entry.version, entry.was_opened) = (Some(id), true);
        store.restore(path, &mut entry)?;
        if is_lock && must_be_new {
            store.save()?;
            if let Err(error) = HostFile::open(path)?.create_placeholder(Placeholder::EmptyFile) {
                store.remove_entry(path);
                return store.save().and(Err(error));
            }
        }
        Ok(version)
    }

    fn replace(
        &mut self,
        store: &mut LockedStore,
        path: &AbsPath,
        mut entry: Entry,
        mut content: Content,
        source: Option<HeldFile>,
    ) -> io::Result<()> {
        if entry.hold.reason == HoldReason::GitLock {
            return Err(Errno::ACCESS.into());
        }
        let source = source.map(|source| self.entry_for(store, source)).transpose()?;
        let mut lock = ConfigLock::NotHeld;
        if let Some((source_path, source)) = &source {
            let is_lock = source.hold.reason == HoldReason::GitLock;
            match store.read(source.version)? {
                Some(version) if is_lock || self.settings.shows_versions => content = version,
                None if is_lock => return Err(Errno::ACCESS.into()),
                _ => {}
            }
            if is_lock && *source_path == lock_path(path) {
                lock = ConfigLock::HeldBySession;
            }
        }
        if !self.settings.shows_versions && entry.hold.reason == HoldReason::GitConfig {
            content = keep_unseen_settings(store, path, &mut entry, content)?;
        }
        (entry.version, entry.was_opened) = (Some(store.add(&content)?), false);
        store.restore(path, &mut entry)?;
        store.save()?;
        self.settle_entry(store, path, lock)?;
        self.settle_pointers(store);
        source.map_or(Ok(()), |(path, entry)| self.remove(store, &path, entry))
    }

    fn adopt(
        &mut self,
        store: &mut LockedStore,
        path: &AbsPath,
        mut entry: Entry,
        content: &Content,
    ) -> io::Result<()> {
        // A version that is mounted already stays, unless the session has replaced the file beneath it.
        if entry.version.is_some()
            && HostState::at(path)?.content().is_none_or(|host| store.is_base(&entry, host))
        {
            return Ok(());
        }
        (entry.base, entry.version, entry.is_removed) = (None, Some(store.add(content)?), false);
        let is_lock = entry.hold.reason == HoldReason::GitLock;
        store.set_entry(path, entry);
        store.save()?;
        let host = HostFile::open(path)?;
        store.record(path, || {
            if is_lock { host.replace_placeholder(Placeholder::EmptyFile) } else { host.remove() }
        })?;
        self.settle_entry(store, path, ConfigLock::HeldBySession)?;
        self.settle_pointers(store);
        Ok(())
    }

    fn remove(&mut self, store: &mut LockedStore, path: &AbsPath, mut entry: Entry) -> io::Result<()> {
        use HoldReason::{GitExclude, GitLock, GitPointer, GitSequencer, GitSymlink};
        let host = HostState::at(path)?;
        let Some(host_content) = host.content() else {
            if entry.version.is_none() {
                return Err(Errno::NOENT.into());
            }
            remove_placeholder(path)?;
            store.remove_entry(path);
            return Ok(());
        };
        match entry.hold.reason {
            // The host's git has this lock, and would rename whatever takes its place.
            GitLock => return Err(Errno::ACCESS.into()),
            GitPointer | GitSequencer | GitSymlink => store.remove_entry(path),
            GitExclude => {
                self.removed_excludes.insert(path.clone());
                store.remove_entry(path);
            }
            _ => {
                self.note_base(path, Some(host_content));
                if entry.hold.reason == HoldReason::GitConfig {
                    self.original_config(path, &HostFile::open(path)?)?;
                }
                entry.was_moved = has_new_copy(store, path, host_content);
                (entry.base, entry.version, entry.is_removed) = (Some(store.add(host_content)?), None, true);
                store.set_entry(path, entry);
                store.save()?;
            }
        }
        store.record(path, || HostFile::open(path)?.remove())
    }
}

/// Whether another file with the name of `path` is new, and has `content` as its version.
fn has_new_copy(store: &LockedStore, path: &AbsPath, content: &Content) -> bool {
    store.manifest.entries.iter().any(|(other, entry)| {
        other.file_name() == path.file_name()
            && entry.base.is_none()
            && store
                .read(entry.version)
                .is_ok_and(|version| version.is_some_and(|version| version.bytes == content.bytes))
    })
}

fn read_contents(contents: Contents, fd: Option<OwnedFd>) -> io::Result<Content> {
    match contents {
        Contents::Symlink(target) => Ok(Content { kind: ContentKind::Symlink, bytes: target.into_vec() }),
        Contents::File => {
            Content::read(File::from(fd.ok_or_else(|| io::Error::other("the broker sent no descriptor"))?))
        }
    }
}

/// A sandbox that sees only the host's configuration has edited that. Applies the same edits to the held version.
fn keep_unseen_settings(
    store: &mut LockedStore,
    path: &AbsPath,
    entry: &mut Entry,
    edited: Content,
) -> io::Result<Content> {
    let HostState::Present(host) = HostState::at(path)? else { return Ok(edited) };
    store.rebase_config(path, entry, &host)?;
    let Some(version) = store.read(entry.version)? else { return Ok(edited) };
    let [Some(host), Some(version), Some(edited_config)] =
        [&host, &version, &edited].map(|content| GitConfig::of(Some(content)))
    else {
        return Ok(edited);
    };
    Ok(version
        .with_changes(&host.changes_to(&edited_config))
        .map_or_else(|| edited.clone(), |text| edited.with_bytes(text)))
}
