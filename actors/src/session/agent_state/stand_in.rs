//! The stand-in for one of an agent's state folders, from its creation to its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_layer::Layer;
use airlock_policy::spec::{LoginSpec, SettingsSpec, StateSpec, is_log};
use airlock_sandbox::launch::{LockAction, LockRequest};

use super::copies::{Entries, Login, Settings};
use super::error::SeedError;
use super::files::{self, Stamp, stamp};
use super::locks::Locks;
use super::manifest::{StandInManifest, StandInPaths};
use super::provider_login::ProviderLogin;
use super::report::Report;
use crate::outcome::{StateNote, UnsavedFiles};

/// Which files a synchronization covers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SyncScope {
    Logins,
    LoginsAndSettings,
}

/// One stand-in. If it is dropped without [`StandIn::close`], it stays on disk and is recovered later.
pub struct StandIn {
    location: StandInPaths,
    _lock_file: File,
    manifest: StandInManifest,
    pub provider_login: Option<Arc<ProviderLogin>>,
    locks: Locks,
    report: Report,
    /// For each login and settings file, the stamps at its last save: of the copy and, for a login, of the host's file.
    saved_stamps: BTreeMap<String, [Stamp; 2]>,
    /// For each settings file, the keys whose changes were not kept.
    withheld_keys: BTreeMap<String, BTreeSet<String>>,
    /// Whether the session has changed the host's login.
    pub has_renewed_login: bool,
}

impl StandIn {
    /// Creates the stand-in, and copies the agent's state into it. The caller must hold the lock of the host's folder.
    pub fn seed(spec: StateSpec, location: StandInPaths) -> Result<Self, SeedError> {
        let result = location.create().map_err(SeedError::in_folder(location.root())).and_then(|lock_file| {
            let mut stand_in = Self::new(location.clone(), lock_file, copy_files(spec, &location)?);
            // Logins get no stamps, because the host's files may have changed since they were read.
            for name in Vec::from_iter(stand_in.spec().settings.iter().map(|file| file.name.clone())) {
                let copy = stamp(&location.files().join(&name));
                stand_in.saved_stamps.insert(name, [copy, None]);
            }
            Ok(stand_in)
        });
        result.inspect_err(|_| airlock_base::folder::remove(&location.root()))
    }

    pub fn new(location: StandInPaths, lock_file: File, manifest: StandInManifest) -> Self {
        Self {
            locks: Locks::new(manifest.spec.folder.clone(), location.files()),
            provider_login: ProviderLogin::new(&manifest.spec, &location.state_dir),
            report: Report::new(&location.state_dir, &location.session),
            saved_stamps: BTreeMap::new(),
            withheld_keys: BTreeMap::new(),
            has_renewed_login: false,
            _lock_file: lock_file,
            location,
            manifest,
        }
    }

    pub fn spec(&self) -> &StateSpec {
        &self.manifest.spec
    }

    /// The mounts for the sandbox: the path of each folder on the host, and the folder that replaces it.
    pub fn mounts(&self) -> Vec<(AbsPath, AbsPath)> {
        let (spec, layer) = (self.spec(), Layer::of(&self.location.state_dir, &self.spec().workspace));
        let per_workspace = spec.per_workspace.iter().map(|name| spec.folder.join(name));
        let per_workspace = per_workspace.map(|folder| (folder.clone(), layer.path_of(&folder)));
        [(spec.folder.clone(), self.location.files())].into_iter().chain(per_workspace).collect()
    }

    /// The files whose changes require a [`StandIn::sync`].
    pub fn watched_files(&self) -> Vec<AbsPath> {
        let spec = self.spec();
        let on_host = spec.login.iter().map(|file| spec.folder.join(&file.name));
        let on_host = on_host.flat_map(|path| files::resolved(&path).into_iter().chain([path]));
        spec.login_and_settings().map(|name| self.location.files().join(name)).chain(on_host).collect()
    }

    /// Saves the logins and settings while the agent runs. A failed save is retried, and is reported only if it still
    /// fails at the end.
    pub fn sync(&mut self) {
        self.locks.refresh().ok();
        self.sync_changed(SyncScope::LoginsAndSettings).ok();
    }

    /// Saves the files in `scope` whose stamps have changed since their last save.
    fn sync_changed(&mut self, scope: SyncScope) -> io::Result<()> {
        let (spec, files) = (self.spec(), self.location.files());
        let logins = spec.login.iter().map(|file| (&file.name, stamp(&spec.folder.join(&file.name))));
        let with_settings = scope == SyncScope::LoginsAndSettings;
        let settings = spec.settings.iter().filter(|_| with_settings).map(|file| (&file.name, None));
        let stamps =
            logins.chain(settings).map(|(name, host)| (name.clone(), [stamp(&files.join(name)), host]));
        let changed: Vec<_> =
            stamps.filter(|(name, stamps)| self.saved_stamps.get(name) != Some(stamps)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let _lock = files::lock(&spec.folder)?;
        let mut result = Ok(());
        for (name, stamps) in changed {
            match self.save_file(&name, false) {
                Err(error) if files::is_temporary(&error) => result = Err(error),
                // Any other error persists until a file changes, and the final save reports it.
                _ => drop(self.saved_stamps.insert(name, stamps)),
            }
        }
        result
    }

    /// Saves the login or settings file of this name.
    fn save_file(&mut self, name: &str, is_final: bool) -> io::Result<()> {
        let Self {
            manifest: StandInManifest { spec, .. },
            location,
            report,
            withheld_keys,
            has_renewed_login,
            provider_login,
            ..
        } = self;
        let provider = provider_login.as_deref();
        files::retry_on_conflict(|| {
            for file in spec.login.iter().filter(|file| file.name == name) {
                *has_renewed_login |= login(file, spec, location, provider).sync(is_final, report)?;
            }
            for file in spec.settings.iter().filter(|file| file.name == name) {
                let withheld = withheld_keys.entry(name.to_owned()).or_default();
                settings(file, location, provider).save(is_final, withheld, report)?;
            }
            Ok(())
        })
    }

    /// Performs the session's lock call on the host. Returns `None` if the call is not for a shared lock of this
    /// folder.
    ///
    /// An agent reads its login after it takes a lock, and writes the login before it releases the lock, so both calls
    /// also synchronize the logins.
    pub fn handle_lock_call(&mut self, call: &LockRequest) -> Option<io::Result<()>> {
        let (spec, metadata) = (self.spec(), self.location.files().metadata().ok()?);
        let name = call.name.as_os_str();
        // The lock of a merged file protects only the session's copy. The merge takes the host's lock itself.
        let locked = std::path::Path::new(name).file_stem()?;
        let is_merged = is_log(locked.as_ref()) || spec.settings.iter().any(|file| *file.name == *locked);
        let is_plain_name = std::path::Path::new(name).file_name() == Some(name);
        if call.folder != (metadata.dev(), metadata.ino())
            || !is_plain_name
            || !spec.locks.matches(name)
            || is_merged
        {
            return None;
        }
        Some(match call.action {
            LockAction::Take => self.locks.take(name).and_then(|()| {
                self.sync_changed(SyncScope::Logins).or_else(|error| self.locks.release(name).and(Err(error)))
            }),
            // If the renewed login cannot be saved, the lock stays taken until other agents consider it stale.
            LockAction::Release => {
                self.sync_changed(SyncScope::Logins).and_then(|()| self.locks.release(name))
            }
        })
    }

    /// Saves everything that may be saved. Call this once the session's processes are gone.
    pub fn close(mut self) -> Vec<StateNote> {
        let folder = self.spec().folder.clone();
        match files::lock(&folder) {
            Ok(_lock) => self.close_locked(),
            Err(error) => {
                self.report.failures.push((folder, error));
                self.finish()
            }
        }
    }

    /// Like [`StandIn::close`], for a caller that holds the lock of the host's folder.
    pub fn close_locked(mut self) -> Vec<StateNote> {
        // The stand-in itself was removed, so its missing files must not count as files that the session deleted.
        if !self.location.is_intact() {
            let mut notes = Vec::from_iter(self.release_locks());
            notes.push(StateNote::StandInLost(self.location.root()));
            return notes;
        }
        let spec = &self.manifest.spec;
        let logins = spec.login.iter().map(|file| (file.name.clone(), spec.folder.join(&file.name)));
        let merged: Vec<_> =
            logins.chain(spec.settings.iter().map(|file| (file.name.clone(), file.host.clone()))).collect();
        if let Err(error) = airlock_base::folder::make_accessible(&self.location.files()) {
            self.report.failures.push((spec.folder.clone(), error));
        }
        // Logins come first, as the other files can fill the disk.
        for (name, host) in merged {
            if let Err(error) = self.save_file(&name, true) {
                self.report.failures.push((host.clone(), error));
            }
            if let Some(keys) = self.withheld_keys.remove(&name).filter(|keys| !keys.is_empty()) {
                self.report.add(StateNote::SettingsWithheld { path: host, keys: Vec::from_iter(keys) });
            }
        }
        if let Some(note) = self.release_locks() {
            self.report.add(note);
        }
        Entries::new(&self.manifest.spec, &self.location).save(&self.manifest.seeded, &mut self.report);
        self.finish()
    }

    fn release_locks(&mut self) -> Option<StateNote> {
        let error = self.locks.release_all().err()?;
        Some(StateNote::LocksNotReleased { folder: self.spec().folder.clone(), error })
    }

    /// Removes the stand-in, or keeps its files if some are not saved.
    fn finish(mut self) -> Vec<StateNote> {
        let failures = std::mem::take(&mut self.report.failures);
        let mut files = UnsavedFiles::Kept(self.location.files());
        let removal = if failures.is_empty() {
            self.location.remove()
        } else if failures.iter().any(|(_, error)| files::is_temporary(error)) {
            files = UnsavedFiles::Retried(self.location.files());
            Ok(())
        } else {
            self.move_to_backups().map(|backup| files = UnsavedFiles::Kept(backup))
        };
        let mut notes = Vec::new();
        for (path, error) in failures {
            notes.push(StateNote::NotSaved { path, error, files: files.clone() });
        }
        if let Err(error) = removal {
            notes.push(StateNote::StandInNotRemoved { root: self.location.root(), error });
        }
        notes.extend(self.report.take_notes());
        notes
    }

    fn move_to_backups(&self) -> io::Result<AbsPath> {
        self.location.remove_manifest()?;
        let backup = self.report.move_to_backup_folder(&self.location.files(), &self.location.name())?;
        self.location.remove()?;
        Ok(backup)
    }
}

fn copy_files(spec: StateSpec, location: &StandInPaths) -> Result<StandInManifest, SeedError> {
    let provider = ProviderLogin::new(&spec, &location.state_dir);
    let provider = provider.as_deref();
    if let Some(provider) = provider {
        provider.note_host_login().map_err(SeedError::at(&spec.folder))?;
        if provider.has_unroutable_secret().map_err(SeedError::at(&spec.folder))? {
            return Err(SeedError::UnroutableLogin(spec.folder));
        }
    }
    for file in &spec.settings {
        settings(file, location, provider).seed().map_err(SeedError::at(&file.host))?;
    }
    for file in spec.login.iter().map(|file| login(file, &spec, location, provider)) {
        file.seed().map_err(SeedError::at(&file.host))?;
    }
    let seeded = Entries::new(&spec, location).seed()?;
    location.write_manifest(spec, seeded).map_err(SeedError::in_folder(location.root()))
}

fn login<'a>(
    file: &'a LoginSpec,
    spec: &StateSpec,
    location: &StandInPaths,
    provider: Option<&'a ProviderLogin>,
) -> Login<'a> {
    let name = &file.name;
    Login {
        spec: file,
        host: spec.folder.join(name),
        copy: location.files().join(name),
        base: location.base(name),
        provider: provider.filter(|provider| provider.fields_in(name).next().is_some()),
    }
}

fn settings<'a>(
    file: &'a SettingsSpec,
    location: &StandInPaths,
    provider: Option<&'a ProviderLogin>,
) -> Settings<'a> {
    Settings {
        spec: file,
        copy: location.files().join(&file.name),
        base: location.base(&file.name),
        provider: provider.filter(|provider| provider.fields_in(&file.name).next().is_some()),
    }
}
