//! The files in which a journal stores large contents.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use airlock_base::AbsPath;
use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use crate::file::{Place, Status, Tree, copy_contents, reflink};
use crate::log::BlobName;

/// How a large file is saved.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SaveMethod {
    /// With a reflink, or else with a copy.
    Copy,
    /// With a reflink, or not at all.
    ReflinkOnly,
    /// With a hard link to this path, or else like `Copy`. The file must be about to lose its only name, and nobody
    /// may have it open for writing.
    HardLink(AbsPath),
}

impl Journal {
    /// Saves the contents of `file`. A path in `method` is the host's.
    pub fn save_blob(&self, name: BlobName, file: &File, method: &SaveMethod) -> io::Result<()> {
        let path = self.folder.join(name.file_name());
        if let SaveMethod::HardLink(source) = method {
            let link =
                |place: Place<'_>| Ok(linkat(place.folder, place.name, CWD, &*path, AtFlags::empty())?);
            // A link fails between file systems, for example.
            if Tree::default().at(source, link).is_ok() {
                if Status::at(CWD, path.as_os_str())?.map(|status| status.id) == Some(Status::of(file)?.id) {
                    return Ok(());
                }
                self.remove_blob(name)?;
            }
        }
        let blob = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let copied = match method {
            SaveMethod::ReflinkOnly => reflink(file, &blob),
            _ => copy_contents(file, &blob),
        };
        copied.or_else(|error| self.remove_blob(name).and(Err(error)))
    }

    /// Removes a blob.
    pub fn remove_blob(&self, name: BlobName) -> io::Result<()> {
        std::fs::remove_file(self.folder.join(name.file_name()))
    }

    /// Opens the blob that has the contents of the file `saved`. `None` if those contents are lost.
    pub(crate) fn open_blob(&self, name: BlobName, saved: &Status) -> io::Result<Option<File>> {
        let (folder, name) = (File::open(&self.folder)?, name.file_name());
        let place = Place { folder: folder.as_fd(), name: name.as_ref() };
        // A hard link follows later edits if the removal that it was made for has not happened.
        let is_intact = |blob: &Status| blob.links == 1 || blob.stamp() == saved.stamp();
        place.status()?.filter(is_intact).map(|blob| place.open(blob.id, OFlags::RDONLY)).transpose()
    }
}
