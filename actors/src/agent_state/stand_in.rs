//! The folder that a session has in place of one of an agent's state folders, from its filling to its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_policy::spec::{LoginSpec, SettingsSpec, StateSpec, is_log};
use airlock_sandbox::launch::{LockAction, LockCall};

use super::entries::Entries;
use super::files::{self, Stamp, stamp};
use super::layer::Layer;
use super::locks::Locks;
use super::login::Login;
use super::record::{Place, Record};
use super::recovery;
use super::report::Report;
use super::settings::Settings;
use crate::outcome::Notes;

/// Why a stand-in could not be filled, in words for the user.
#[derive(Debug, thiserror::Error)]
pub enum SeedError {
    #[error(
        "the disk that holds Airlock's state directory is full, so the agent's state cannot be copied ({0}); make room there"
    )]
    Full(io::Error),
    #[error("cannot copy the agent's state: {0}; try again")]
    Temporary(io::Error),
    #[error("cannot copy the agent's state: {0}: {1}; repair or remove that file")]
    File(AbsPath, io::Error),
    #[error("cannot make a copy of the agent's state in {0}: {1}; check that you can write there")]
    Folder(AbsPath, io::Error),
}

impl SeedError {
    /// For an error in copying `path`.
    pub fn at(path: &AbsPath) -> impl FnOnce(io::Error) -> Self {
        let path = path.clone();
        move |error| Self::unless_temporary(error, |error| Self::File(path, error))
    }

    pub fn in_folder(path: AbsPath) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::unless_temporary(error, |error| Self::Folder(path, error))
    }

    fn unless_temporary(error: io::Error, lasting: impl FnOnce(io::Error) -> Self) -> Self {
        match error {
            _ if files::is_full(&error) => Self::Full(error),
            _ if files::is_temporary(&error) => Self::Temporary(error),
            _ => lasting(error),
        }
    }
}

/// Dropping it without [`StandIn::close`] leaves it on disk, to be saved later.
pub struct StandIn {
    place: Place,
    _claim: File,
    record: Record,
    locks: Locks,
    report: Report,
    /// For each login and settings file, its stamps when it was last saved: the copy's, and a login's on the host.
    seen: BTreeMap<String, [Stamp; 2]>,
    /// For each settings file, the keys whose changes were not kept.
    dropped: BTreeMap<String, BTreeSet<String>>,
    /// Whether the session has changed the host's login.
    pub has_renewed: bool,
}

impl StandIn {
    /// Fills the stand-in, after saving those that earlier sessions have left for the same folder.
    pub fn seed(spec: StateSpec, place: Place, notes: &Notes) -> Result<Self, SeedError> {
        let _lock = files::lock(&spec.folder).map_err(SeedError::at(&spec.folder))?;
        recovery::save_left_beside(&place).into_iter().for_each(|note| notes.add(note));
        let filled = place.create().map_err(SeedError::in_folder(place.root())).and_then(|claim| {
            let mut stand_in = Self::new(place.clone(), claim, fill(spec, &place)?);
            // The host's logins are left out, as they may have changed since they were read.
            for name in Vec::from_iter(stand_in.spec().settings.iter().map(|file| file.name.clone())) {
                let copy = stamp(&place.files().join(&name));
                stand_in.seen.insert(name, [copy, None]);
            }
            Ok(stand_in)
        });
        filled.inspect_err(|_| airlock_base::folder::remove(&place.root()))
    }

    pub fn new(place: Place, claim: File, record: Record) -> Self {
        Self {
            locks: Locks::new(record.spec.folder.clone(), place.files()),
            report: Report::new(&place.state_dir, &place.session),
            seen: BTreeMap::new(),
            dropped: BTreeMap::new(),
            has_renewed: false,
            _claim: claim,
            place,
            record,
        }
    }

    pub fn spec(&self) -> &StateSpec {
        &self.record.spec
    }

    /// Each folder that the session has in place of the host's, by the host's path.
    pub fn mounts(&self) -> Vec<(AbsPath, AbsPath)> {
        let (spec, layer) = (self.spec(), Layer::of(&self.place.state_dir, &self.spec().workspace));
        let per_workspace = spec.per_workspace.iter().map(|name| spec.folder.join(name));
        let per_workspace = per_workspace.map(|folder| (folder.clone(), layer.place_of(&folder)));
        [(spec.folder.clone(), self.place.files())].into_iter().chain(per_workspace).collect()
    }

    /// The files whose changes call for [`StandIn::sync`].
    pub fn watched(&self) -> Vec<AbsPath> {
        let spec = self.spec();
        let on_host = spec.login.iter().map(|file| spec.folder.join(&file.name));
        let on_host = on_host.flat_map(|path| files::resolved(&path).into_iter().chain([path]));
        spec.login_and_settings().map(|name| self.place.files().join(name)).chain(on_host).collect()
    }

    /// Saves the logins and the settings while the agent runs. What fails here is tried again, and is
    /// reported if it still fails at the end.
    pub fn sync(&mut self) {
        self.locks.refresh().ok();
        self.sync_changed(true).ok();
    }

    fn sync_changed(&mut self, with_settings: bool) -> io::Result<()> {
        let (spec, files) = (self.spec(), self.place.files());
        let logins = spec.login.iter().map(|file| (&file.name, stamp(&spec.folder.join(&file.name))));
        let settings = spec.settings.iter().filter(|_| with_settings).map(|file| (&file.name, None));
        let stamps =
            logins.chain(settings).map(|(name, host)| (name.clone(), [stamp(&files.join(name)), host]));
        let changed: Vec<_> = stamps.filter(|(name, now)| self.seen.get(name) != Some(now)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let _lock = files::lock(&spec.folder)?;
        let mut outcome = Ok(());
        for (name, stamps) in changed {
            match self.save_file(&name, false) {
                Err(error) if files::is_temporary(&error) => outcome = Err(error),
                // Any other error lasts until a file changes, and the save at the end reports it.
                _ => drop(self.seen.insert(name, stamps)),
            }
        }
        outcome
    }

    /// Saves the login or settings file of this name.
    fn save_file(&mut self, name: &str, is_last: bool) -> io::Result<()> {
        let Self { record: Record { spec, .. }, place, report, dropped, has_renewed, .. } = self;
        files::retrying(|| {
            for file in spec.login.iter().filter(|file| file.name == name) {
                *has_renewed |= login(file, spec, place).sync(is_last, report)?;
            }
            let mut files = spec.settings.iter().filter(|file| file.name == name);
            files.try_for_each(|file| {
                settings(file, place).save(is_last, dropped.entry(name.to_owned()).or_default(), report)
            })
        })
    }

    /// Makes the session's call on the host. `None` if the call is not for a lock of this folder that is shared.
    ///
    /// The agent reads its login once it has a lock, and has written it when it releases one.
    pub fn lock(&mut self, call: &LockCall) -> Option<io::Result<()>> {
        let (spec, found) = (self.spec(), self.place.files().metadata().ok()?);
        let name = call.name.as_os_str();
        // The lock of a file that is merged guards the session's copy, and the merge takes the host's.
        let locked = std::path::Path::new(name).file_stem()?;
        let is_merged = is_log(locked.as_ref()) || spec.settings.iter().any(|file| *file.name == *locked);
        let is_plain_name = std::path::Path::new(name).file_name() == Some(name);
        if call.folder != (found.dev(), found.ino()) || !is_plain_name || !spec.locks.cover(name) || is_merged
        {
            return None;
        }
        Some(match call.action {
            LockAction::Take => self.locks.take(name).and_then(|()| {
                self.sync_changed(false).or_else(|error| self.locks.release(name).and(Err(error)))
            }),
            // A lock stays taken while the renewed login is unsaved, until other agents find the lock too old.
            LockAction::Release => self.sync_changed(false).and_then(|()| self.locks.release(name)),
        })
    }

    /// Saves all that may be saved, once the session's processes are gone. Returns what the user is told.
    pub fn close(mut self) -> Vec<String> {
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
    pub fn close_locked(mut self) -> Vec<String> {
        // Its missing files are not the session's removals.
        if !self.place.is_whole() {
            let unreleased = self
                .locks
                .release_all()
                .err()
                .map(|error| format!("cannot release the agent's locks: {error}"));
            let lost = format!(
                "{} was removed or moved during the session, so the agent's new history and files are not saved; if you move it back, the agent's next launch saves them",
                self.place.root()
            );
            return unreleased.into_iter().chain([lost]).collect();
        }
        let spec = &self.record.spec;
        let logins = spec.login.iter().map(|file| (file.name.clone(), spec.folder.join(&file.name)));
        let merged: Vec<_> =
            logins.chain(spec.settings.iter().map(|file| (file.name.clone(), file.host.clone()))).collect();
        let opened = airlock_base::folder::make_accessible(&self.place.files());
        self.report.failures.extend(opened.err().map(|error| (spec.folder.clone(), error)));
        // Logins come first, as the other files can fill the disk.
        for (name, host) in merged {
            if let Err(error) = self.save_file(&name, true) {
                self.report.failures.push((host.clone(), error));
            }
            if let Some(keys) = self.dropped.remove(&name).filter(|keys| !keys.is_empty()) {
                self.report.notes.insert(format!(
                    "these changes to {host} were not kept, as they are not known to be harmless: {}; if you want them, make them outside the sandbox",
                    Vec::from_iter(keys).join(", ")
                ));
            }
        }
        if let Err(error) = self.locks.release_all() {
            self.report
                .notes
                .insert(format!("cannot release the agent's locks in {}: {error}", self.spec().folder));
        }
        Entries::new(&self.record.spec, &self.place).save(&self.record.given, &mut self.report);
        self.finish()
    }

    /// Removes the stand-in, or keeps it if something in it is unsaved.
    fn finish(self) -> Vec<String> {
        let Self { place, report, .. } = &self;
        let files = place.files();
        let fate = if report.failures.is_empty() {
            place.remove().map(|()| String::new())
        } else if report.failures.iter().any(|(_, error)| files::is_temporary(error)) {
            Ok(format!("the agent's next launch saves them, and until then its files are in {files}"))
        } else {
            let kept = place.remove_record().and_then(|()| report.keep_folder(&files, &place.name()));
            kept.and_then(|kept| place.remove().map(|()| format!("its files are in {kept}")))
        };
        let trouble = fate.as_ref().err().map(|error| format!("cannot clear away {}: {error}", place.root()));
        let fate = fate.unwrap_or_else(|_| format!("its files are in {files}"));
        let failures = report.failures.iter();
        let failures = failures
            .map(|(path, error)| format!("the session's changes to {path} were not saved ({error}); {fate}"));
        failures.chain(trouble).chain(report.notes.iter().cloned()).collect()
    }
}

fn fill(spec: StateSpec, place: &Place) -> Result<Record, SeedError> {
    for file in &spec.settings {
        settings(file, place).seed().map_err(SeedError::at(&file.host))?;
    }
    for file in spec.login.iter().map(|file| login(file, &spec, place)) {
        file.seed().map_err(SeedError::at(&file.host))?;
    }
    let given = Entries::new(&spec, place).seed()?;
    place.write_record(spec, given).map_err(SeedError::in_folder(place.root()))
}

fn login<'a>(file: &'a LoginSpec, spec: &StateSpec, place: &Place) -> Login<'a> {
    let name = &file.name;
    Login { spec: file, host: spec.folder.join(name), copy: place.files().join(name), base: place.base(name) }
}

fn settings<'a>(file: &'a SettingsSpec, place: &Place) -> Settings<'a> {
    Settings { spec: file, copy: place.files().join(&file.name), base: place.base(&file.name) }
}
