//! The entries of a stand-in other than logins and settings. They are saved when the session ends: to the host if the
//! profile shares them, and to the workspace's private layer if the profile does not list them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use airlock_base::AbsPath;
use airlock_base::folder::make_accessible;
use airlock_layer::Layer;
use airlock_policy::spec::{SaveTarget, StateSpec, is_log};
use sha2::{Digest, Sha256};

use super::log_copy::LogCopy;
use super::plain_file::PlainFile;
use crate::outcome::StateNote;
use crate::session::agent_state::error::SeedError;
use crate::session::agent_state::files;
use crate::session::agent_state::manifest::{Digests, SeededDigests, StandInPaths};
use crate::session::agent_state::report::Report;

/// How deeply the folders of one entry may nest.
const MAX_DEPTH: usize = 24;
/// The most files and folders in one entry.
const MAX_FILES: usize = 10_000;
/// The most bytes of an entry in the private layer. The size is limited because every launch copies the entry.
const MAX_LAYER_ENTRY_SIZE: u64 = 128 << 20;

pub struct Entries<'a> {
    spec: &'a StateSpec,
    location: &'a StandInPaths,
    layer: Layer,
}

/// Every file and folder in one entry. Each folder precedes its content.
type Tree = Vec<TreeNode>;

struct TreeNode {
    path: PathBuf,
    kind: FileType,
    size: u64,
}

impl<'a> Entries<'a> {
    pub fn new(spec: &'a StateSpec, location: &'a StandInPaths) -> Self {
        Self { spec, location, layer: Layer::of(&location.state_dir, &spec.workspace) }
    }

    /// Creates the copies, and the layer's folders that are mounted in the sandbox.
    pub fn seed(&self) -> Result<SeededDigests, SeedError> {
        let (layer, stand_in) = (self.layer.path_of(&self.spec.folder), self.location.files());
        self.layer.check().map_err(SeedError::at(&self.layer.description()))?;
        let mut paths = BTreeSet::new();
        for name in self.names_in(&layer).map_err(SeedError::at(&layer))? {
            if self.spec.save_target(&name) != SaveTarget::PrivateLayer {
                continue;
            }
            // Several sessions together may have saved more files than one session is allowed to.
            let tree = list_tree(&layer, &name, usize::MAX).map_err(SeedError::at(&layer.join(&name)))?;
            for TreeNode { path, kind, .. } in tree {
                if kind.is_dir() {
                    files::create_folders(&stand_in, &path).map_err(SeedError::at(&layer.join(&path)))?;
                } else if kind.is_file() {
                    paths.insert(path);
                }
            }
        }
        // If the host has a file where the layer has a folder, or the reverse, the layer wins.
        let is_shadowed = |path: &&Path| {
            stand_in.join(path).is_dir() || path.ancestors().skip(1).any(|ancestor| paths.contains(ancestor))
        };
        let from_host: Vec<_> =
            self.spec.copied.iter().map(Path::new).filter(|path| !is_shadowed(path)).collect();
        paths.extend(from_host.into_iter().map(Path::to_owned));

        let mut seeded = SeededDigests::new();
        for path in paths {
            let digests = self.seed_file(&path).map_err(SeedError::at(&self.spec.folder.join(&path)))?;
            seeded.insert(path.into(), digests);
        }
        for folder in self.spec.per_workspace.iter().map(|name| self.spec.folder.join(name)) {
            self.layer.create(&folder).map_err(SeedError::in_folder(self.layer.path_of(&folder)))?;
        }
        Ok(seeded)
    }

    fn seed_file(&self, path: &Path) -> io::Result<Digests> {
        let (file, copies_host) = (self.plain_file(path)?, self.spec.copied.contains(path.as_os_str()));
        if let Some(folder) = path.parent() {
            files::create_folders(&self.location.files(), folder)?;
        }
        if !is_log(path) {
            return file.seed(copies_host);
        }
        let sources = Vec::from_iter(copies_host.then_some(&file.host).into_iter().chain(&file.layer));
        self.log_copy(path, &file).seed(&sources).map(|()| Digests::default())
    }

    /// Saves the entries. The session's processes must be gone.
    pub fn save(&self, seeded: &SeededDigests, report: &mut Report) {
        let stand_in = self.location.files();
        let names = match make_accessible(&stand_in).and_then(|()| self.names_in(&stand_in)) {
            Ok(names) => names,
            Err(error) => return report.failures.push((self.spec.folder.clone(), error)),
        };
        let mut trees = Vec::new();
        for name in names {
            let host = self.spec.folder.join(&name);
            match self.spec.save_target(&name) {
                SaveTarget::Discarded => {}
                SaveTarget::Refused => report_refused(&host, report),
                target => match self.checked_tree(&name, target) {
                    Ok(tree) => trees.push(tree),
                    Err(error) => report.failures.push((host, error)),
                },
            }
        }
        // Removals come first, to make room for a folder in place of a file.
        let is_removed = |path: &&OsString| match stand_in.join(path).symlink_metadata() {
            Ok(metadata) => metadata.is_dir(),
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        for path in seeded.keys().filter(is_removed).map(Path::new) {
            report.try_save(&self.spec.folder.join(path), |report| self.remove_file(path, seeded, report));
        }
        for TreeNode { path, kind, .. } in trees.iter().flatten() {
            let host = self.spec.folder.join(path);
            if kind.is_dir() {
                report.try_save(&host, |_| self.create_folders(path, path));
            } else if kind.is_file() {
                report.try_save(&host, |report| self.save_file(path, seeded, report));
            } else {
                report_refused(&host, report);
            }
        }
    }

    /// Lists the entry `name` of the stand-in. Fails if the entry exceeds a limit.
    fn checked_tree(&self, name: &OsStr, target: SaveTarget) -> io::Result<Tree> {
        let tree = list_tree(&self.location.files(), name, MAX_FILES)?;
        if target == SaveTarget::PrivateLayer
            && tree.iter().map(|node| node.size).sum::<u64>() > MAX_LAYER_ENTRY_SIZE
        {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                format!("it is over {} MiB", MAX_LAYER_ENTRY_SIZE >> 20),
            ));
        }
        Ok(tree)
    }

    fn remove_file(&self, path: &Path, seeded: &SeededDigests, report: &mut Report) -> io::Result<()> {
        let file = self.plain_file(path)?;
        if !is_log(path) {
            file.save(&seeded.get(path.as_os_str()).cloned().unwrap_or_default(), report)?;
        } else if file.layer.is_some() {
            self.log_copy(path, &file).remove()?;
        }
        let Some(layer) = file.layer else { return Ok(()) };
        // Remove the layer's empty folders above the file, if the session has removed them too.
        for (folder, ancestor) in layer.self_and_ancestors().zip(path.ancestors()).skip(1) {
            if ancestor.as_os_str().is_empty() || self.location.files().join(ancestor).is_dir() {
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

    fn save_file(&self, path: &Path, seeded: &SeededDigests, report: &mut Report) -> io::Result<()> {
        let file = self.plain_file(path)?;
        self.create_folders(path, path.parent().unwrap_or(path))?;
        let is_changed = if is_log(path) {
            self.log_copy(path, &file).save()?
        } else {
            file.save(&seeded.get(path.as_os_str()).cloned().unwrap_or_default(), report)?
        };
        if !is_changed || file.layer.is_none() {
            return Ok(());
        }
        let likely_executed = path
            .ancestors()
            .filter(|part| part.file_name().is_some_and(|name| self.spec.likely_executed.matches(name)));
        let is_executable = file.copy.symlink_metadata()?.mode() & 0o111 != 0;
        if let Some(part) = likely_executed.last().or(is_executable.then_some(path)) {
            report.add(StateNote::OnlyInLayer(self.spec.folder.join(part)));
        }
        Ok(())
    }

    /// Creates `folder` on the host or in the layer, depending on where `path` is saved.
    fn create_folders(&self, path: &Path, folder: &Path) -> io::Result<()> {
        if self.is_saved_to_host(path) {
            return files::create_folders(&self.spec.folder, folder);
        }
        self.layer.create(&self.spec.folder)?;
        files::create_folders(&self.layer.path_of(&self.spec.folder), folder)
    }

    fn is_saved_to_host(&self, path: &Path) -> bool {
        path.iter().next().is_some_and(|name| self.spec.save_target(name) == SaveTarget::Host)
    }

    fn plain_file(&self, path: &Path) -> io::Result<PlainFile> {
        let (host, is_saved_to_host) = (self.spec.folder.join(path), self.is_saved_to_host(path));
        // A symlink at the top level belongs to the user. A deeper symlink may have been created by another session.
        let is_top_level = is_saved_to_host && path.iter().count() == 1;
        Ok(PlainFile {
            copy: self.location.files().join(path),
            layer: (!is_saved_to_host).then(|| self.layer.path_of(&host)),
            host: if is_top_level { files::resolved(&host)? } else { host },
        })
    }

    fn log_copy(&self, path: &Path, file: &PlainFile) -> LogCopy {
        let name = hex::encode(Sha256::digest(path.as_os_str().as_bytes()));
        LogCopy {
            copy: file.copy.clone(),
            save_marker: self.location.base(&format!("{name}.begun")),
            base: self.location.base(&name),
            target: file.layer.as_ref().unwrap_or(&file.host).clone(),
        }
    }

    /// The names at the top of `folder`, except for mounted folders, logins and settings.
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

fn report_refused(path: &AbsPath, report: &mut Report) {
    report.add(StateNote::Refused(path.clone()));
}

/// Lists everything in the entry `name` of `root`. No session may be able to write `root` meanwhile.
fn list_tree(root: &AbsPath, name: &OsStr, max_files: usize) -> io::Result<Tree> {
    let (mut tree, mut pending) = (Tree::new(), vec![PathBuf::from(name)]);
    while let Some(path) = pending.pop() {
        let metadata = root.join(&path).symlink_metadata()?;
        if metadata.is_dir() {
            if path.iter().count() > MAX_DEPTH {
                return Err(io::Error::other(format!("its folders are nested over {MAX_DEPTH} deep")));
            }
            make_accessible(&root.join(&path))?;
            for child in fs::read_dir(root.join(&path))?.take(max_files) {
                pending.push(path.join(child?.file_name()));
            }
        }
        tree.push(TreeNode { path, kind: metadata.file_type(), size: metadata.len() });
        if tree.len() + pending.len() > max_files {
            return Err(io::Error::other(format!("it holds over {max_files} files")));
        }
    }
    Ok(tree)
}
