//! Creates the mount points and symlinks that a mount needs inside it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use airlock_base::AbsPath;

use crate::plan::Stub;

/// The stubs of one mount, by their paths in the sandbox.
pub type Stubs = BTreeMap<AbsPath, Stub>;

/// Creates an empty file that no process without capabilities can open.
pub fn create_blank_file(path: &Path) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(path).map(drop)
}

/// Creates `stubs` in `folder`, which will be mounted at `mount_point`.
pub fn create_stubs(folder: &AbsPath, mount_point: &AbsPath, stubs: &Stubs) -> io::Result<()> {
    for (sandbox_path, stub) in stubs {
        let path = folder.join(sandbox_path.relative_to(mount_point));
        if let Some(parent) = path.parent().filter(|parent| parent != folder) {
            fs::create_dir_all(parent)?;
        }
        match stub {
            Stub::Folder => fs::create_dir_all(&path)?,
            Stub::File => create_blank_file(&path)?,
            Stub::Link(target) => symlink(target, &path)?,
        }
    }
    Ok(())
}
