//! Moves the upper layer of an ended session into the workspace's layer. No sandbox can change either of them.

use std::fs::{self, File};
use std::io;

use airlock_base::AbsPath;
use rustix::fs::XattrFlags;

use crate::entries::{
    ON_HOST_ATTRIBUTE, OPAQUE_ATTRIBUTE, children, is_opaque, open_to_owner, remove, status,
};

/// A folder with a longer path replaces the older folder, because the paths in it could be too long to use.
const MAX_MERGED_PATH: usize = 3000;

/// Merges `upper`, which was mounted at `mount_point`, into the tree `home`.
pub fn merge_upper(upper: &AbsPath, mount_point: &AbsPath, home: &AbsPath) -> io::Result<()> {
    let Some(metadata) = status(upper)? else { return Ok(()) };
    open_to_owner(upper, &metadata)?;
    let mut folders = vec![(upper.clone(), create_folder(home, mount_point)?)];
    while let Some((from, to)) = folders.pop() {
        for new in children(&from)? {
            let old = to.join(new.relative_to(&from));
            if move_or_prepare(&new, &old)? == Step::MergeEntries {
                folders.push((new, old));
            }
        }
    }
    Ok(())
}

/// Creates the folder for `path` in the tree `home`. Whatever else is in the way is replaced, and never followed.
fn create_folder(home: &AbsPath, path: &AbsPath) -> io::Result<AbsPath> {
    let mut folder = home.clone();
    airlock_base::folder::create_private(home)?;
    for name in path.iter().skip(1) {
        folder = folder.join(name);
        match status(&folder)? {
            Some(metadata) if metadata.is_dir() => open_to_owner(&folder, &metadata)?,
            _ => remove(&folder).and_then(|()| fs::create_dir(&folder))?,
        }
    }
    Ok(folder)
}

fn is_marked(folder: &AbsPath) -> bool {
    rustix::fs::getxattr(&**folder, ON_HOST_ATTRIBUTE, &mut [0; 1]).is_ok()
}

#[derive(PartialEq, Eq)]
enum Step {
    Moved,
    MergeEntries,
}

fn move_or_prepare(new: &AbsPath, old: &AbsPath) -> io::Result<Step> {
    let (new_metadata, old_metadata) = (new.symlink_metadata()?, status(old)?);
    if new_metadata.is_dir() {
        open_to_owner(new, &new_metadata)?;
    }
    match old_metadata {
        Some(old_metadata) if new_metadata.is_dir() => {
            let folder = File::open(new)?;
            let length = new.as_os_str().len().max(old.as_os_str().len());
            if old_metadata.is_dir() && !is_opaque(&folder) && length < MAX_MERGED_PATH {
                fs::set_permissions(old, folder.metadata()?.permissions())?;
                // The session has written here, perhaps after the host removed its folder. The mark is set again if
                // the host still has that folder.
                if is_marked(old) && !is_marked(new) {
                    rustix::fs::removexattr(&**old, ON_HOST_ATTRIBUTE)?;
                }
                return Ok(Step::MergeEntries);
            }
            // The old entry has hidden the host's folder, and so must the new one.
            rustix::fs::fsetxattr(&folder, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?;
            remove(old)?;
        }
        Some(old_metadata) if old_metadata.is_dir() => remove(old)?,
        _ => {}
    }
    fs::rename(new, old).map(|()| Step::Moved)
}
