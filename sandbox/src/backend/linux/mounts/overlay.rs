//! Shows a host folder read-only and without certain entries, whatever the host later does to those entries.
//!
//! An overlayfs mount does this in one step. But the kernel rejects an overlay on a folder that contains another mount,
//! and on some file systems. In those cases the folder is rebuilt from bind mounts of its entries, which is slower and
//! equally secure.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, symlink};

use airlock_base::AbsPath;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::pending::PendingMount;
use super::scratch::ScratchFs;
use super::stubs::{Stubs, create_blank_file, create_stubs};
use crate::backend::linux::preconditions::Preconditions;
use crate::plan::builtin_paths::DEV_AND_PROC;
use crate::sys::linux::mount::{self, DetachedMount};

/// A host folder to show without its `hidden` paths.
pub struct Overlay<'a> {
    pub folder: &'a AbsPath,
    pub hidden: &'a BTreeSet<AbsPath>,
    pub stubs: &'a Stubs,
}

impl Overlay<'_> {
    /// Creates the mounts, outermost first.
    pub fn prepare(
        &self,
        scratch: &mut ScratchFs,
        preconditions: &mut Preconditions,
    ) -> io::Result<Vec<PendingMount>> {
        match self.try_overlayfs(scratch, preconditions)? {
            Some(mount) => Ok(vec![PendingMount::new(self.folder, mount)]),
            None => self.rebuild_from_entries(scratch, preconditions),
        }
    }

    /// Creates an overlayfs mount, or returns `None` if the kernel rejects it.
    ///
    /// The layers are, from the top: the stubs, the whiteouts, and the host's folder. A stub folder above a whiteout
    /// shows none of the host's entries. That is how `~/.ssh` can contain only `known_hosts`.
    fn try_overlayfs(
        &self,
        scratch: &mut ScratchFs,
        preconditions: &mut Preconditions,
    ) -> io::Result<Option<DetachedMount>> {
        let stub_layer = scratch.create_folder()?;
        let whiteout_layer = scratch.create_folder()?;
        copy_mode(self.folder, &stub_layer, preconditions)?;
        for path in self.hidden {
            self.create_ancestors(&whiteout_layer, path, preconditions)?;
            // A whiteout is a character device with the device number 0.
            let whiteout = whiteout_layer.join(path.relative_to(self.folder));
            mknodat(CWD, &*whiteout, FileType::CharacterDevice, Mode::empty(), 0)?;
        }
        for path in self.stubs.keys() {
            self.create_ancestors(&stub_layer, path, preconditions)?;
        }
        create_stubs(&stub_layer, self.folder, self.stubs)?;
        // The host's folder is passed by descriptor, because the `lowerdir` option cannot quote every file name.
        let host_layer = mount::open_path(self.folder)?;
        let layers = format!("{stub_layer}:{whiteout_layer}:/proc/self/fd/{}", host_layer.as_raw_fd());
        // `userxattr` also disables overlayfs redirects, which a sandbox could set up in a folder that it can write.
        Ok(DetachedMount::create("overlay", &[("lowerdir", &layers), ("userxattr", "")], mount::READ_ONLY)
            .ok())
    }

    /// Creates the ancestors of `path` in `layer`. An overlay shows the mode that a folder has in its topmost layer, so
    /// each ancestor that is not hidden gets the mode of the host's folder.
    fn create_ancestors(
        &self,
        layer: &AbsPath,
        path: &AbsPath,
        preconditions: &mut Preconditions,
    ) -> io::Result<()> {
        let ancestors: Vec<AbsPath> = path
            .self_and_ancestors()
            .skip(1)
            .take_while(|ancestor| ancestor.is_beneath(self.folder))
            .collect();
        for ancestor in ancestors.iter().rev() {
            let in_layer = layer.join(ancestor.relative_to(self.folder));
            match fs::create_dir(&in_layer) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                result => result?,
            }
            if !self.hidden.iter().any(|hidden_path| ancestor.is_within(hidden_path)) {
                copy_mode(ancestor, &in_layer, preconditions)?;
            }
        }
        Ok(())
    }

    /// Mounts an empty folder, and then a bind mount for each entry that is not hidden.
    fn rebuild_from_entries(
        &self,
        scratch: &mut ScratchFs,
        preconditions: &mut Preconditions,
    ) -> io::Result<Vec<PendingMount>> {
        let rebuilt = scratch.create_folder()?;
        copy_mode(self.folder, &rebuilt, preconditions)?;
        preconditions.record_entries(self.folder)?;
        let mut mounts =
            vec![PendingMount::new(self.folder, DetachedMount::bind(&rebuilt, mount::READ_ONLY)?)];
        let mut remaining_stubs = self.stubs.clone();
        for entry in fs::read_dir(self.folder)? {
            let entry = entry?;
            let file_type = entry.file_type()?;
            let path = self.folder.join(entry.file_name());
            let rebuilt_path = rebuilt.join(entry.file_name());
            if self.hidden.contains(&path) {
                continue;
            }
            if file_type.is_symlink() {
                symlink(fs::read_link(&path)?, &rebuilt_path)?;
                continue;
            }
            if file_type.is_dir() {
                fs::create_dir(&rebuilt_path)?;
            } else {
                create_blank_file(&rebuilt_path)?;
            }
            let hidden: BTreeSet<AbsPath> =
                self.hidden.iter().filter(|hidden| hidden.is_beneath(&path)).cloned().collect();
            if !hidden.is_empty() {
                let stubs: Stubs = remaining_stubs.extract_if(.., |stub, _| stub.is_beneath(&path)).collect();
                let nested = Overlay { folder: &path, hidden: &hidden, stubs: &stubs };
                mounts.extend(nested.prepare(scratch, preconditions)?);
            } else if !file_type.is_socket() && !DEV_AND_PROC.iter().any(|name| *path == **name) {
                match DetachedMount::bind(&path, mount::READ_ONLY) {
                    Ok(mount) => mounts.push(PendingMount::new(&path, mount)),
                    // The entry was removed after the folder was listed.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        create_stubs(&rebuilt, self.folder, &remaining_stubs)?;
        Ok(mounts)
    }
}

fn copy_mode(from: &AbsPath, to: &AbsPath, preconditions: &mut Preconditions) -> io::Result<()> {
    preconditions.record_file(from)?;
    fs::set_permissions(to, fs::symlink_metadata(from)?.permissions())
}
