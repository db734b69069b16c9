//! The entries of a stand-in other than logins and settings. They are saved when the session ends: to the host if the
//! profile shares them, and to the workspace's private layer if the profile does not know them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use airlock_base::AbsPath;
use airlock_base::folder::make_accessible;
use airlock_policy::spec::{Destination, StateSpec, is_log};
use sha2::{Digest, Sha256};

use super::files;
use super::layer::Layer;
use super::log_file::LogFile;
use super::plain_file::{Digests, PlainFile};
use super::record::Place;
use super::report::Report;
use super::stand_in::SeedError;

/// Limits on one entry: how deep its folders nest, and how many files and folders it holds.
const DEEPEST: usize = 24;
const MOST_FILES: usize = 10_000;
/// The most bytes of an entry in the private layer, which every launch copies.
const MOST_IN_LAYER: u64 = 128 << 20;

/// The files that a session started with, by their paths in the stand-in. A log has no digests.
pub type Given = BTreeMap<OsString, Digests>;

pub struct Entries<'a> {
    spec: &'a StateSpec,
    place: &'a Place,
    layer: Layer,
}

/// The path, kind and size of everything in one entry, each folder before what it holds.
type Tree = Vec<(PathBuf, FileType, u64)>;

impl<'a> Entries<'a> {
    pub fn new(spec: &'a StateSpec, place: &'a Place) -> Self {
        Self { spec, place, layer: Layer::of(&place.state_dir, &spec.workspace) }
    }

    /// Makes the copies, and the layer's folders that are mounted.
    pub fn seed(&self) -> Result<Given, SeedError> {
        let (layer, stand_in) = (self.layer.place_of(&self.spec.folder), self.place.files());
        self.layer.check().map_err(SeedError::at(&self.layer.description()))?;
        let mut paths = BTreeSet::new();
        for name in self.names_in(&layer).map_err(SeedError::at(&layer))? {
            if self.spec.destination(&name) != Destination::Layer {
                continue;
            }
            // Several sessions together can have saved more files than one may.
            for (path, kind, _) in
                tree(&layer, &name, usize::MAX).map_err(SeedError::at(&layer.join(&name)))?
            {
                if kind.is_dir() {
                    files::make_folders(&stand_in, &path).map_err(SeedError::at(&layer.join(&path)))?;
                } else if kind.is_file() {
                    paths.insert(path);
                }
            }
        }
        // Where one side has a file and the other a folder, the layer's counts.
        let is_hidden = |path: &&Path| {
            stand_in.join(path).is_dir() || path.ancestors().skip(1).any(|above| paths.contains(above))
        };
        let from_host: Vec<_> =
            self.spec.copied.iter().map(Path::new).filter(|path| !is_hidden(path)).collect();
        paths.extend(from_host.into_iter().map(Path::to_owned));

        let mut given = Given::new();
        for path in paths {
            let digests = self.seed_file(&path).map_err(SeedError::at(&self.spec.folder.join(&path)))?;
            given.insert(path.into(), digests);
        }
        for folder in self.spec.per_workspace.iter().map(|name| self.spec.folder.join(name)) {
            self.layer.create(&folder).map_err(SeedError::in_folder(self.layer.place_of(&folder)))?;
        }
        Ok(given)
    }

    fn seed_file(&self, path: &Path) -> io::Result<Digests> {
        let (file, copies_host) = (self.plain_file(path)?, self.spec.copied.contains(path.as_os_str()));
        path.parent().iter().try_for_each(|folder| files::make_folders(&self.place.files(), folder))?;
        if !is_log(path) {
            return file.seed(copies_host);
        }
        let sources = Vec::from_iter(copies_host.then_some(&file.host).into_iter().chain(&file.layer));
        self.log_file(path, &file).seed(&sources).map(|()| Digests::default())
    }

    /// The session's processes must be gone.
    pub fn save(&self, given: &Given, report: &mut Report) {
        let stand_in = self.place.files();
        let names = match make_accessible(&stand_in).and_then(|()| self.names_in(&stand_in)) {
            Ok(names) => names,
            Err(error) => return report.failures.push((self.spec.folder.clone(), error)),
        };
        let mut trees = Vec::new();
        for name in names {
            let host = self.spec.folder.join(&name);
            match self.spec.destination(&name) {
                Destination::Discarded => {}
                Destination::Refused => refuse(&host, report),
                destination => match self.checked_tree(&name, destination) {
                    Ok(tree) => trees.push(tree),
                    Err(error) => report.failures.push((host, error)),
                },
            }
        }
        // Removals come first, to make room for a folder in place of a file.
        let is_gone = |path: &&OsString| match stand_in.join(path).symlink_metadata() {
            Ok(found) => found.is_dir(),
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        for path in given.keys().filter(is_gone).map(Path::new) {
            report.attempt(&self.spec.folder.join(path), |report| self.remove_file(path, given, report));
        }
        for (path, kind, _) in trees.iter().flatten() {
            let host = self.spec.folder.join(path);
            if kind.is_dir() {
                report.attempt(&host, |_| self.make_folders(path, path));
            } else if kind.is_file() {
                report.attempt(&host, |report| self.save_file(path, given, report));
            } else {
                refuse(&host, report);
            }
        }
    }

    fn checked_tree(&self, name: &OsStr, destination: Destination) -> io::Result<Tree> {
        let tree = tree(&self.place.files(), name, MOST_FILES)?;
        if destination == Destination::Layer
            && tree.iter().map(|(.., size)| size).sum::<u64>() > MOST_IN_LAYER
        {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                format!("it is over {} MiB", MOST_IN_LAYER >> 20),
            ));
        }
        Ok(tree)
    }

    fn remove_file(&self, path: &Path, given: &Given, report: &mut Report) -> io::Result<()> {
        let file = self.plain_file(path)?;
        if !is_log(path) {
            file.save(&given.get(path.as_os_str()).cloned().unwrap_or_default(), report)?;
        } else if file.layer.is_some() {
            self.log_file(path, &file).remove()?;
        }
        let Some(layer) = file.layer else { return Ok(()) };
        for (folder, above) in layer.self_and_ancestors().zip(path.ancestors()).skip(1) {
            if above.as_os_str().is_empty() || self.place.files().join(above).is_dir() {
                break;
            }
            match fs::remove_dir(folder) {
                Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound) => {
                    break;
                }
                removed => removed?,
            }
        }
        Ok(())
    }

    fn save_file(&self, path: &Path, given: &Given, report: &mut Report) -> io::Result<()> {
        let file = self.plain_file(path)?;
        self.make_folders(path, path.parent().unwrap_or(path))?;
        let is_changed = if is_log(path) {
            self.log_file(path, &file).save()?
        } else {
            file.save(&given.get(path.as_os_str()).cloned().unwrap_or_default(), report)?
        };
        if !is_changed || file.layer.is_none() {
            return Ok(());
        }
        let likely_run = path
            .ancestors()
            .filter(|part| part.file_name().is_some_and(|name| self.spec.likely_run.cover(name)));
        let is_executable = file.copy.symlink_metadata()?.mode() & 0o111 != 0;
        if let Some(part) = likely_run.last().or(is_executable.then_some(path)) {
            report.notes.insert(format!(
                "{} was not kept on the host, as a run outside the sandbox could act on it; only later sessions in this workspace have it",
                self.spec.folder.join(part)
            ));
        }
        Ok(())
    }

    /// Makes `folder` in the place that `path` is saved to.
    fn make_folders(&self, path: &Path, folder: &Path) -> io::Result<()> {
        if self.reaches_host(path) {
            return files::make_folders(&self.spec.folder, folder);
        }
        self.layer.create(&self.spec.folder)?;
        files::make_folders(&self.layer.place_of(&self.spec.folder), folder)
    }

    fn reaches_host(&self, path: &Path) -> bool {
        path.iter().next().is_some_and(|name| self.spec.destination(name) == Destination::Host)
    }

    fn plain_file(&self, path: &Path) -> io::Result<PlainFile> {
        let (host, reaches_host) = (self.spec.folder.join(path), self.reaches_host(path));
        // A symlink at the top is the user's. Deeper down, another session may have made it.
        let is_users = reaches_host && path.iter().count() == 1;
        Ok(PlainFile {
            copy: self.place.files().join(path),
            layer: (!reaches_host).then(|| self.layer.place_of(&host)),
            host: if is_users { files::resolved(&host)? } else { host },
        })
    }

    fn log_file(&self, path: &Path, file: &PlainFile) -> LogFile {
        let name = hex::encode(Sha256::digest(path.as_os_str().as_bytes()));
        LogFile {
            copy: file.copy.clone(),
            begun: self.place.base(&format!("{name}.begun")),
            base: self.place.base(&name),
            target: file.layer.as_ref().unwrap_or(&file.host).clone(),
        }
    }

    /// The names at the top of `folder` that are this module's concern.
    fn names_in(&self, folder: &AbsPath) -> io::Result<BTreeSet<OsString>> {
        let listing = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
            listing => listing?,
        };
        let mut names = listing.map(|entry| Ok(entry?.file_name())).collect::<io::Result<BTreeSet<_>>>()?;
        names.retain(|name| !self.spec.mounted.contains(name) && !self.spec.is_login_or_settings(name));
        Ok(names)
    }
}

fn refuse(path: &AbsPath, report: &mut Report) {
    report.notes.insert(format!(
        "{path} was not kept, as a later run outside the sandbox could act on it; if you want it, create it there"
    ));
}

/// No session may have `root` meanwhile.
fn tree(root: &AbsPath, name: &OsStr, most: usize) -> io::Result<Tree> {
    let (mut found, mut pending) = (Tree::new(), vec![PathBuf::from(name)]);
    while let Some(path) = pending.pop() {
        let entry = root.join(&path).symlink_metadata()?;
        if entry.is_dir() {
            if path.iter().count() > DEEPEST {
                return Err(io::Error::other(format!("its folders are nested over {DEEPEST} deep")));
            }
            make_accessible(&root.join(&path))?;
            for inner in fs::read_dir(root.join(&path))?.take(most) {
                pending.push(path.join(inner?.file_name()));
            }
        }
        found.push((path, entry.file_type(), entry.len()));
        if found.len() + pending.len() > most {
            return Err(io::Error::other(format!("it holds over {most} files")));
        }
    }
    Ok(found)
}
