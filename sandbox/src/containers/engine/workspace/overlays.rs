//! Keeps track of every overlay of the workspace that exists, so that none shows a file that has become hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use airlock_base::{AbsPath, is_absent};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::changes::Changes;
use super::{Layers, unused_path};
use crate::backend::linux::mounts::{fd_path, forget_lookups};
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::linux::this_process::open_without_links;

/// The inotify watch of an overlay's root.
pub type OverlayId = i32;

struct Overlay {
    id: OverlayId,
    root: OwnedFd,
    upper: AbsPath,
}

pub struct Overlays {
    /// Each container's overlay.
    in_use: BTreeMap<String, Overlay>,
    /// The overlays that the engine claims to have unmounted, and that the kernel has not destroyed yet.
    released: BTreeSet<OverlayId>,
    destroyed: Vec<OverlayId>,
    /// An inotify instance, which reports when the kernel destroys an overlay.
    unmounts: OwnedFd,
}

impl Overlays {
    pub fn new() -> io::Result<Self> {
        let unmounts = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { in_use: BTreeMap::new(), released: BTreeSet::new(), destroyed: Vec::new(), unmounts })
    }

    pub fn create(
        &mut self,
        container: &str,
        layers: &Layers,
        changes: &Changes,
    ) -> io::Result<(OverlayId, DetachedMount)> {
        let options = [
            ("lowerdir", &*format!("{}:{}", layers.mask, layers.workspace)),
            ("upperdir", &changes.upper().to_string()),
            ("workdir", &changes.work().to_string()),
            ("userxattr", ""),
            ("volatile", ""),
            ("index", "off"),
            // With this off, a file shows the inode number that it has in its layer.
            ("xino", "off"),
        ];
        // The engine gets a copy, because it could mount other things on the original.
        let original = DetachedMount::create("overlay", &options, mount::WRITABLE)?;
        let (copy, root) = copy_mount(original, &changes.mount_point())?;
        let id = inotify::add_watch(&self.unmounts, fd_path(&root), WatchFlags::DELETE_SELF)?;
        self.release(container);
        self.in_use.insert(container.to_owned(), Overlay { id, root, upper: changes.upper() });
        Ok((id, copy))
    }

    pub fn release(&mut self, container: &str) {
        self.released.extend(self.in_use.remove(container).map(|overlay| overlay.id));
    }

    /// The overlays that have ceased to exist since the last call. Nothing can change their upper layers any more.
    pub fn take_destroyed(&mut self) -> io::Result<Vec<OverlayId>> {
        self.read_unmounts().map(|()| std::mem::take(&mut self.destroyed))
    }

    /// Makes each overlay drop every entry that is not in use.
    pub fn forget_lookups(&self) -> io::Result<()> {
        Ok(self.in_use.values().try_for_each(|overlay| forget_lookups(&overlay.root, "", "rw"))?)
    }

    /// Whether no overlay can show the real file at `path`, for which the mask has an entry.
    pub fn all_hide(&mut self, path: &AbsPath, layers: &Layers) -> io::Result<bool> {
        self.read_unmounts()?;
        for overlay in self.in_use.values() {
            if !hides(overlay, path, layers)? {
                return Ok(false);
            }
        }
        // A released overlay can no longer be checked.
        Ok(self.released.is_empty())
    }

    fn read_unmounts(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.unmounts, &mut buffer);
        loop {
            match events.next() {
                Ok(event) if event.events().contains(ReadFlags::UNMOUNT) => {
                    self.released.remove(&event.wd());
                    self.destroyed.push(event.wd());
                }
                Ok(_) => {}
                Err(Errno::AGAIN) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Returns a detached copy of `original`, and the root of the original. Before Linux 6.15, only an attached mount can
/// be copied, so the original is at `mount_point` for a moment.
fn copy_mount(original: DetachedMount, mount_point: &AbsPath) -> io::Result<(DetachedMount, OwnedFd)> {
    let root = original.as_fd().try_clone_to_owned()?;
    original.attach(mount_point)?;
    let copy = DetachedMount::bind(mount_point, mount::WRITABLE);
    rustix::mount::unmount(&**mount_point, rustix::mount::UnmountFlags::DETACH)?;
    Ok((copy?, root))
}

/// A folder that was in use before the mask had it does not have the mask as a layer. A temporary file in the mask
/// shows whether it does.
fn hides(overlay: &Overlay, path: &AbsPath, layers: &Layers) -> io::Result<bool> {
    let shown = |path: &AbsPath| match mount::open_path_at(&overlay.root, path.relative_to_root()) {
        Err(error) if is_absent(&error) => Ok(None),
        file => File::from(file?).metadata().map(Some),
    };
    for folder in Vec::from_iter(path.self_and_ancestors().skip(1)).iter().rev() {
        // The container has removed or replaced the folder. If the real one returns, it is looked up in a folder that
        // has the mask.
        if !shown(folder)?.is_some_and(|it| it.is_dir()) || is_opaque(&folder.stored_in(&overlay.upper)) {
            return Ok(true);
        }
        let probe = unused_path(folder)?;
        File::create_new(probe.stored_in(&layers.mask))?;
        let has_mask = shown(&probe);
        fs::remove_file(probe.stored_in(&layers.mask))?;
        if has_mask?.is_none() {
            return Ok(false);
        }
    }
    // The file itself may have been in use.
    Ok(!shown(path)?.zip(layers.original(path)).is_some_and(|(shown, original)| {
        shown.ino() == original.ino() || (shown.is_dir() && original.is_dir())
    }))
}

/// A container cannot set an overlay's attributes, so only the kernel makes a folder of its upper layer opaque.
fn is_opaque(folder: &AbsPath) -> bool {
    open_without_links(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .is_ok_and(airlock_layer::is_opaque)
}
