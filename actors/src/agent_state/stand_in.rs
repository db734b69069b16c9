//! The folder that a session has in place of an agent's state folder, from its filling to its removal.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use airlock_sandbox::{AbsPath, open_exact};

use super::StateSpec;
use super::copied_file::CopiedFile;
use super::host_file::{create, make_folder};
use super::settings::Settings;
use crate::session_folder::{self, UNSAVED, open_up};

/// How deep a new folder is carried back.
const DEEPEST: usize = 24;

pub struct StandIn {
    spec: StateSpec,
    place: AbsPath,
    settings: Vec<Settings>,
    files: BTreeMap<OsString, CopiedFile>,
}

impl StandIn {
    pub fn seed(mut spec: StateSpec, place: AbsPath) -> io::Result<Self> {
        session_folder::create_private(&place)?;
        let settings = std::mem::take(&mut spec.settings);
        let mut stand_in = Self { spec, place, settings: Vec::new(), files: BTreeMap::new() };
        let about = |path: &AbsPath| {
            let path = path.clone();
            move |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"))
        };
        for file in settings {
            let failed = about(&file.host);
            stand_in.settings.push(Settings::seed(file, &stand_in.place).map_err(failed)?);
        }
        for name in stand_in.spec.copied.iter().chain(&stand_in.spec.login) {
            let host = stand_in.spec.folder.join(name);
            let failed = about(&host);
            stand_in.place.join(name).parent().iter().try_for_each(fs::create_dir_all)?;
            stand_in
                .files
                .insert(name.clone(), CopiedFile::seed(host, stand_in.place.join(name)).map_err(failed)?);
        }
        Ok(stand_in)
    }

    /// Carries the login and the settings back while the agent runs. A file may be half written; what
    /// fails here is tried again, and reported if it still fails at the end.
    pub fn sync(&mut self) {
        let folder = &self.spec.folder;
        let login = self.files.iter_mut().filter(|(name, _)| self.spec.login.contains(name));
        login.for_each(|(_, file)| drop(file.sync(folder)));
        self.settings.iter_mut().for_each(|file| drop(file.carry_back(folder)));
    }

    /// Carries back all that may be, once the sandbox's processes are gone. Returns what the user is told.
    pub fn close(&mut self) -> Vec<String> {
        let (mut notes, mut failures, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        let folder = self.spec.folder.clone();
        let mut attempt = |path: &AbsPath, result: io::Result<()>| {
            failures.extend(
                result.err().map(|error| format!("the session's changes to {path} were not saved ({error})")),
            );
        };
        match self.new_entries() {
            Err(error) => attempt(&folder, Err(error)),
            Ok(entries) => {
                for (name, found) in entries {
                    let (host, copy) = (folder.join(&name), self.place.join(&name));
                    let is_plain = found.is_dir() || (found.is_file() && found.mode() & 0o111 == 0);
                    if self.spec.protects(&name) || name.to_str().is_none() || !is_plain {
                        withheld.push(host);
                    } else if found.is_dir() {
                        let is_checked = !self.spec.shared.cover(&name);
                        attempt(&host, self.add_folder(name.as_ref(), is_checked, &mut withheld));
                    } else {
                        self.files.insert(name, CopiedFile::new(host, copy));
                    }
                }
            }
        }
        notes.extend(withheld.iter().map(|path| {
            format!("{path} was not kept, as a later run outside the sandbox could act on it; if you want it, create it there")
        }));
        for file in self.files.values_mut() {
            let result = file.sync(&folder);
            attempt(&file.host, result);
        }
        for file in &mut self.settings {
            let result = file.carry_back(&folder);
            attempt(&file.spec.host, result);
            let dropped: Vec<String> = file.dropped().into_iter().take(12).collect();
            if !dropped.is_empty() {
                notes.push(format!(
                    "these changes to {} were not kept, as they are not known to be harmless: {}; if you want them, make them outside the sandbox",
                    file.spec.host,
                    dropped.join(", ")
                ));
            }
        }
        if !failures.is_empty() {
            let kept = AbsPath::at(self.place.with_extension(UNSAVED));
            let place = fs::rename(&self.place, &kept).map_or_else(
                |error| format!("nor can they be kept ({error})"),
                |()| format!("its files are in {kept}"),
            );
            notes.extend(failures.into_iter().map(|failure| format!("{failure}; {place}")));
        }
        notes
    }

    /// Copies the new plain files of a folder, not executable, and overwrites nothing. Another session may have
    /// made the same folder meanwhile, and can swap what is in it; so no symlink is followed there.
    fn add_folder(&self, folder: &Path, is_checked: bool, withheld: &mut Vec<AbsPath>) -> io::Result<()> {
        if folder.iter().count() > DEEPEST {
            return Err(io::Error::other("its folders are nested too deep"));
        }
        open_up(&self.place.join(folder))?;
        make_folder(&self.spec.folder.join(folder))
            .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        for entry in fs::read_dir(self.place.join(folder))? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, folder.join(entry.file_name()));
            if is_checked && self.spec.protected.cover(&entry.file_name()) {
                withheld.push(self.spec.folder.join(path));
            } else if kind.is_dir() {
                self.add_folder(&path, is_checked, withheld)?;
            } else if kind.is_file() && !self.files.contains_key(path.as_os_str()) {
                io::copy(
                    &mut open_exact(&self.place.join(&path))?,
                    &mut create(&self.spec.folder.join(&path))?,
                )?;
            }
        }
        Ok(())
    }

    /// What is at the top and is neither mounted, a known copy, nor the session's own affair.
    fn new_entries(&self) -> io::Result<Vec<(OsString, fs::Metadata)>> {
        open_up(&self.place)?;
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.place)? {
            let entry = entry?;
            let (name, found) = (entry.file_name(), entry.metadata()?);
            let is_known = self.spec.mounted.contains(&name)
                || self.files.contains_key(&name)
                || self.settings.iter().any(|file| *file.spec.name == name);
            if !is_known && !self.spec.private.cover(&name) {
                entries.push((name, found));
            }
        }
        Ok(entries)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        session_folder::remove(&self.place);
    }
}
