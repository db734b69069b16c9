//! One tmpfs that backs everything the sandbox has of its own: `/dev`, `/tmp`, masks, veil layers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use airlock_base::AbsPath;

use super::mount::{self, Detached};
use crate::Stub;

/// Before Linux 6.15 only an attached mount can be copied, so the tmpfs needs a place. This folder
/// exists on every host, and the sandbox's own `/dev` covers it afterwards.
const PLACE: &str = "/dev/pts";

pub struct Scratch {
    folders_made: usize,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        Detached::create("tmpfs", &[("mode", "0755")], mount::WRITABLE)?.attach(Path::new(PLACE))?;
        Ok(Self { folders_made: 0 })
    }

    /// A new, empty folder.
    pub fn folder(&mut self) -> io::Result<AbsPath> {
        self.folders_made += 1;
        let folder = AbsPath::from_root(PLACE).join(self.folders_made.to_string());
        fs::create_dir(&folder)?;
        Ok(folder)
    }
}

/// An empty file that nobody without capabilities can open.
pub fn blank_file(path: &Path) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(path).map(drop)
}

/// Makes in `folder` the stubs of the mount that will show `folder` at `point`.
pub fn make_stubs<'a>(
    folder: &AbsPath,
    point: &AbsPath,
    stubs: impl IntoIterator<Item = (&'a AbsPath, &'a Stub)>,
) -> io::Result<()> {
    for (path, stub) in stubs {
        let place = folder.join(path.relative_to(point));
        if let Some(parent) = place.parent().filter(|parent| parent != folder) {
            fs::create_dir_all(parent)?;
        }
        match stub {
            Stub::Folder => fs::create_dir_all(&place)?,
            Stub::File => blank_file(&place)?,
            Stub::Link(text) => symlink(text, &place)?,
        }
    }
    Ok(())
}

/// The stubs of one mount.
pub type Stubs = BTreeMap<AbsPath, Stub>;
