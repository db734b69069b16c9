//! Provides private folders to a sandbox that has no mounts.
//!
//! Each private path of the plan is relocated to a real folder, and the command's variables are rewritten to point
//! there. If a relocated path is in the home folder, `HOME` is set to a mirror of the home folder. The mirror consists
//! of symlinks: to the new folder for a relocated path, and to the host's entry for every other path.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use airlock_base::AbsPath;

use super::kind::Backend;
use crate::plan::{Mount, MountKind, Plan, Stub};

/// The folder for the copies of settings files, and the path under which it is listed among the relocated folders.
const COPIES_FOLDER: &str = "copies";
const COPIES_PATH: &str = "/dev/airlock-copies";

/// A substitution in the command's arguments or variables.
#[derive(Clone)]
pub struct Replacement {
    old: OsString,
    new: OsString,
}

impl Replacement {
    pub fn new(old: impl AsRef<OsStr>, new: impl AsRef<OsStr>) -> Self {
        Self { old: old.as_ref().into(), new: new.as_ref().into() }
    }

    /// Replaces every occurrence in `text`.
    fn apply(&self, text: &mut OsString) {
        let old = self.old.as_bytes();
        let mut rest = text.as_bytes();
        let mut replaced = Vec::new();
        while let Some(start) = rest.windows(old.len()).position(|window| window == old) {
            replaced.extend_from_slice(&rest[..start]);
            replaced.extend_from_slice(self.new.as_bytes());
            rest = &rest[start + old.len()..];
        }
        replaced.extend_from_slice(rest);
        *text = OsString::from_vec(replaced);
    }
}

struct HomeMirror {
    home: AbsPath,
    mirror: AbsPath,
}

/// The relocated folders of one sandbox.
pub struct Relocation {
    /// Each relocated path of the plan, with the real folder that replaces it.
    pub folders: BTreeMap<AbsPath, AbsPath>,
    home_mirror: Option<HomeMirror>,
}

impl Relocation {
    /// Creates the folders in `scratch`. The `none` backend relocates only paths in `/dev`, which the host lacks.
    pub fn create(plan: &Plan, scratch: &AbsPath, backend: Backend) -> io::Result<Self> {
        let mut folders = BTreeMap::new();
        for (index, (path, mount)) in plan.mounts.iter().enumerate() {
            if **path == *OsStr::new("/dev/shm") || (backend == Backend::None && !path.starts_with("/dev")) {
                continue;
            }
            let folder = match &mount.kind {
                MountKind::StandIn(folder) => folder.clone(),
                MountKind::Private if is_tmp(path) => scratch.join("tmp"),
                MountKind::Private => scratch.join(index.to_string()),
                _ => continue,
            };
            fs::create_dir_all(&folder)?;
            folders.insert(path.clone(), folder);
        }
        let copies = if backend == Backend::None { BTreeMap::new() } else { write_copies(plan, scratch)? };
        if !copies.is_empty() {
            folders.insert(AbsPath::from_root(COPIES_PATH), scratch.join(COPIES_FOLDER));
        }
        let needs_mirror = !copies.is_empty() || folders.keys().any(|path| path.is_beneath(&plan.home));
        let home_mirror =
            needs_mirror.then(|| HomeMirror { home: plan.home.clone(), mirror: scratch.join("home") });
        let relocation = Self { folders, home_mirror };
        for (path, folder) in relocation.folders.iter().filter(|(path, _)| !is_tmp(path)) {
            plan.mounts.get(path).map_or(Ok(()), |mount| relocation.link_stubs(plan, path, folder, mount))?;
        }
        if let Some(HomeMirror { home, mirror }) = &relocation.home_mirror {
            let redirects = copies.into_iter().chain(relocation.redirects(plan)).collect();
            create_mirror(home, mirror, &redirects)?;
        }
        Ok(relocation)
    }

    /// The mirror of the home folder, if there is one.
    pub fn home_mirror(&self) -> Option<&AbsPath> {
        self.home_mirror.as_ref().map(|home| &home.mirror)
    }

    /// Rewrites a command's arguments and variables to point to the relocated folders. The `extra` replacements are
    /// applied to the variables only.
    pub fn apply(&self, argv: &mut [OsString], env: &mut Vec<(OsString, OsString)>, extra: &[Replacement]) {
        let dev_replacements: Vec<Replacement> = self
            .folders
            .iter()
            .filter(|(path, _)| path.starts_with("/dev"))
            .map(|(path, folder)| Replacement::new(path.as_os_str(), folder.as_os_str()))
            .collect();
        for argument in argv {
            for replacement in &dev_replacements {
                replacement.apply(argument);
            }
        }
        for (_, value) in env.iter_mut().filter(|(name, _)| name != "PWD") {
            if let Some(path) = AbsPath::new(&*value)
                && let Some(new_path) = self.relocated_path(&path).or_else(|| self.mirrored_path(&path))
            {
                *value = new_path.as_os_str().into();
            } else {
                for replacement in dev_replacements.iter().chain(extra) {
                    replacement.apply(value);
                }
            }
        }
        // If two variables have the same name, the later one takes effect.
        let tmp = self.folders.iter().find(|(path, _)| is_tmp(path)).map(|(_, folder)| folder);
        for (name, folder) in [("HOME", self.home_mirror()), ("TMPDIR", tmp), ("TMUX_TMPDIR", tmp)] {
            if let Some(folder) = folder {
                env.push((name.into(), folder.as_os_str().into()));
            }
        }
    }

    /// Creates a symlink in `folder`, which replaces `path`, for each entry that would be mounted or linked there. A
    /// stand-in's generated files are written instead.
    fn link_stubs(&self, plan: &Plan, path: &AbsPath, folder: &AbsPath, mount: &Mount) -> io::Result<()> {
        for (stub_path, stub) in &mount.stubs {
            let link = folder.join(stub_path.relative_to(path));
            if let Some(parent) = link.parent() {
                fs::create_dir_all(parent)?;
            }
            if let (MountKind::StandIn(_), Some(Mount { kind: MountKind::Text(content), .. })) =
                (&mount.kind, plan.mounts.get(stub_path))
            {
                fs::File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o400)
                    .open(link)?
                    .write_all(content)?;
                continue;
            }
            match stub {
                Stub::Link(target) => symlink(absolute_target(stub_path, target), link)?,
                Stub::Folder | Stub::File => symlink(self.folders.get(stub_path).unwrap_or(stub_path), link)?,
            }
        }
        Ok(())
    }

    /// The paths that lead somewhere new: the relocated folders, and the plan's symlinks into those folders.
    fn redirects(&self, plan: &Plan) -> BTreeMap<AbsPath, AbsPath> {
        let mut redirects = BTreeMap::new();
        for (path, stub) in plan.mounts.values().flat_map(|mount| &mount.stubs) {
            if let Stub::Link(target) = stub
                && let Some(target) = AbsPath::new(target)
                && let Some(new_target) = self.relocated_path(&target)
            {
                redirects.insert(path.clone(), new_target);
            }
        }
        redirects.extend(self.folders.clone());
        redirects
    }

    /// The new location of `path`, if it is in a relocated folder. A path that exists in the host's `/tmp` is not
    /// relocated, because a rule may grant access to it.
    fn relocated_path(&self, path: &AbsPath) -> Option<AbsPath> {
        let (old_folder, new_folder) = self
            .folders
            .iter()
            .filter(|(old_folder, _)| !is_tmp(old_folder) || !path.exists())
            .rfind(|(old_folder, _)| path.is_within(old_folder))?;
        Some(new_folder.join(path.relative_to(old_folder)))
    }

    /// The location of `path` in the home mirror, if `path` is an ancestor of a relocated folder.
    fn mirrored_path(&self, path: &AbsPath) -> Option<AbsPath> {
        let HomeMirror { home, mirror } = self.home_mirror.as_ref()?;
        let is_mirrored =
            path.is_within(home) && self.folders.keys().any(|relocated| relocated.is_beneath(path));
        is_mirrored.then(|| mirror.join(path.relative_to(home)))
    }
}

/// Stores the copies of the home folder's dot-files that contain secrets. Returns where each copy is.
fn write_copies(plan: &Plan, scratch: &AbsPath) -> io::Result<BTreeMap<AbsPath, AbsPath>> {
    let mut written = BTreeMap::new();
    let Some(Mount { kind: MountKind::Overlay { copies, .. }, .. }) = plan.mounts.get(&plan.home) else {
        return Ok(written);
    };
    // A project is also reached by its real path, so a copy in the mirror would be of no use.
    for (path, copy) in copies
        .iter()
        .filter(|(path, _)| path.relative_to(&plan.home).as_os_str().as_bytes().starts_with(b"."))
    {
        let file = scratch.join(COPIES_FOLDER).join(written.len().to_string());
        fs::create_dir_all(scratch.join(COPIES_FOLDER))?;
        fs::write(&file, copy)?;
        written.insert(path.clone(), file);
    }
    Ok(written)
}

/// Whether `path` is the resolved path of `/tmp`, which is a symlink on macOS.
fn is_tmp(path: &AbsPath) -> bool {
    matches!(path.to_str(), Some("/tmp" | "/private/tmp"))
}

/// Makes the `target` of the symlink at `link` absolute, so that a copy of the symlink works in any folder.
fn absolute_target(link: &AbsPath, target: &OsStr) -> PathBuf {
    match link.parent() {
        Some(folder) => Path::join(&folder, target),
        None => target.into(),
    }
}

/// Creates `mirror`, with a symlink to each entry of `folder`, or to that entry's replacement in `redirects`.
fn create_mirror(
    folder: &AbsPath,
    mirror: &AbsPath,
    redirects: &BTreeMap<AbsPath, AbsPath>,
) -> io::Result<()> {
    fs::create_dir(mirror)?;
    let mut names: BTreeSet<OsString> = redirects
        .keys()
        .filter(|path| path.is_beneath(folder))
        .filter_map(|path| path.relative_to(folder).iter().next())
        .map(Into::into)
        .collect();
    match fs::read_dir(folder) {
        Ok(entries) => {
            for entry in entries {
                names.insert(entry?.file_name());
            }
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    for name in &names {
        let original = folder.join(name);
        let mirrored = mirror.join(name);
        if let Some(replacement) = redirects.get(&original) {
            symlink(replacement, mirrored)?;
        } else if redirects.keys().any(|path| path.is_beneath(&original)) {
            create_mirror(&original, &mirrored, redirects)?;
        } else {
            symlink(original, mirrored)?;
        }
    }
    Ok(())
}
