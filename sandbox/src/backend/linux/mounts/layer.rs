//! Creates an overlay that writes into the workspace's private layer.

use std::os::unix::fs::symlink;
use std::{fs, io};

use airlock_base::{AbsPath, is_absent};
use rustix::fs::{FileType, fstat};

use super::mask::copy_mode;
use super::overlay::fd_path;
use super::scratch::ScratchFs;
use crate::plan::{LayerStorage, Plan};
use crate::sys::linux::mount::{self, DetachedMount};

pub struct LayerMounter<'a> {
    storage: &'a LayerStorage,
    mount_point: &'a AbsPath,
    /// An empty folder in memory.
    in_memory: AbsPath,
}

impl<'a> LayerMounter<'a> {
    pub fn new(plan: &'a Plan, scratch: &mut ScratchFs, mount_point: &'a AbsPath) -> io::Result<Self> {
        let storage =
            plan.layer.as_ref().ok_or_else(|| io::Error::other("the plan names no private layer"))?;
        Ok(Self { storage, mount_point, in_memory: scratch.create_private_folder()? })
    }

    /// The layers are, from the top: this session's changes, `stubs`, the changes of earlier sessions, and `host`.
    ///
    /// The kernel rejects that if the state directory cannot hold an upper layer, as on NFS, or if `host` is already
    /// stacked on another file system. The changes are then kept in memory, above the `host_layers` that `host` is made
    /// of, and the missing `upper` tells the daemon so.
    pub fn mount(&self, stubs: &AbsPath, host: &str, host_layers: &str) -> io::Result<DetachedMount> {
        // A launch that has failed in a spare is tried again with the same folder.
        let on_disk = self.storage.session.join(hex::encode(airlock_base::random::<8>()?));
        fs::create_dir(&on_disk)?;
        let mut earlier = Vec::new();
        for tree in &self.storage.earlier {
            match mount::open_path(&self.mount_point.stored_in(tree)) {
                Ok(fd) if FileType::from_raw_mode(fstat(&fd)?.st_mode).is_dir() => earlier.push(fd),
                Err(error) if !is_absent(&error) => return Err(error),
                _ => {}
            }
        }
        let layers =
            [stubs.to_string()].into_iter().chain(earlier.iter().rev().map(fd_path)).chain([host.to_owned()]);
        let layers = layers.collect::<Vec<_>>().join(":");
        let mount = self.mount_in(&on_disk, &layers).or_else(|_| {
            fs::remove_dir_all(on_disk.join("upper"))?;
            self.mount_in(&self.in_memory, &format!("{stubs}:{host_layers}"))
        })?;
        symlink(self.mount_point, on_disk.join("mount-point")).map(|()| mount)
    }

    fn mount_in(&self, folder: &AbsPath, layers: &str) -> io::Result<DetachedMount> {
        let [upper, work] = ["upper", "work"].map(|name| folder.join(name));
        fs::create_dir(&upper)?;
        fs::create_dir(&work)?;
        copy_mode(self.mount_point, &upper)?;
        let (upper_fd, work_fd) = (mount::open_path(&upper)?, mount::open_path(&work)?);
        let options = [
            ("lowerdir", layers),
            ("upperdir", &fd_path(&upper_fd)),
            ("workdir", &fd_path(&work_fd)),
            ("userxattr", ""),
            // Unmounting would otherwise sync the whole file system.
            ("volatile", ""),
            // With these off, a new folder is not opaque, so the host's later folder of that name shows through.
            ("index", "off"),
            ("xino", "off"),
        ];
        let created = DetachedMount::create("overlay", &options, mount::WRITABLE);
        // The kernel gives these the mode 0, which would keep the user from removing the state directory.
        for entry in ["work", "work/incompat", "work/incompat/volatile", "work/incompat/volatile/dirty"] {
            match airlock_base::folder::make_accessible(&work.join(entry)) {
                Err(error) if is_absent(&error) => break,
                result => result?,
            }
        }
        created
    }
}
