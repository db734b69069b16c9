//! Shows a host folder without certain entries, whatever the host later does to those entries.
//!
//! An overlayfs mount does this in one step. But the kernel rejects an overlay on a folder that contains another mount,
//! and on some file systems. In those cases the folder is rebuilt from its entries, which is slower and equally secure.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, symlink};

use airlock_base::AbsPath;
use serde_bytes::ByteBuf;

use super::as_nobody::as_nobody;
use super::layer::LayerMounter;
use super::mask::{LayerFolder, MASK, MOUNT_POINT_LINK, MOUNTS, STUBS, copy_mode, create_entry};
use super::pending::PendingMount;
use super::scratch::ScratchFs;
use super::stubs::{Stubs, create_blank_file, create_stubs};
use crate::backend::linux::preconditions::Preconditions;
use crate::plan::{OverlayMode, Plan, is_open_to_everyone};
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::mount_table::MountTable;

/// A host folder to show without its `hidden` paths.
pub struct Overlay<'a> {
    pub folder: &'a AbsPath,
    pub hidden: &'a BTreeSet<AbsPath>,
    pub copies: &'a BTreeMap<AbsPath, ByteBuf>,
    pub stubs: &'a Stubs,
    pub mode: OverlayMode,
}

impl Overlay<'_> {
    fn hides(&self, path: &AbsPath) -> bool {
        path.ancestor_keys().any(|ancestor| self.hidden.contains(ancestor))
    }

    fn copy_of(&self, path: &AbsPath) -> Option<&[u8]> {
        self.copies.get(path).map(|copy| copy.as_slice())
    }
}

/// Creates the overlays of one plan.
pub struct OverlayBuilder<'a> {
    pub plan: &'a Plan,
    pub host_mounts: &'a MountTable,
    pub scratch: &'a mut ScratchFs,
    pub preconditions: &'a mut Preconditions,
}

impl OverlayBuilder<'_> {
    /// Creates the mounts, outermost first.
    pub fn prepare(&mut self, overlay: &Overlay<'_>) -> io::Result<Vec<PendingMount>> {
        self.preconditions.record_file(overlay.folder)?;
        match self.try_overlayfs(overlay)? {
            Some(mount) => Ok(vec![PendingMount::new(overlay.folder, mount)]),
            None => self.rebuild_from_entries(overlay),
        }
    }

    /// Creates an overlayfs mount, or returns `None` if the kernel rejects it.
    ///
    /// The layers are, from the top: the stubs, the mask, and the host's folder. A stub folder above a whiteout shows
    /// none of the host's entries. That is how `~/.ssh` can contain only `known_hosts`.
    fn try_overlayfs(&mut self, overlay: &Overlay<'_>) -> io::Result<Option<DetachedMount>> {
        let host_folder = mount::open_path(overlay.folder)?;
        // Trying would fail too, but would add a line to the kernel's log at each launch.
        if self.host_mounts.has_mount_beneath(mount::mount_id(&host_folder)?, overlay.folder) {
            return Ok(None);
        }
        let files = self.scratch.create_folder()?;
        let [stubs, mask] = [STUBS, MASK].map(|name| files.join(name));
        self.fill_layer(overlay, &mask, overlay.hidden.iter())?;
        for path in overlay.hidden {
            create_entry(&mask.join(path.relative_to(overlay.folder)), overlay.copy_of(path))?;
        }
        // A folder above a mount stays in use, and so never gets another layer. A later grant of a hidden path in such
        // a folder needs the folder in the layer of stubs.
        let plan = self.plan;
        let in_use: BTreeSet<&OsStr> = plan.mounts.keys().flat_map(AbsPath::ancestor_keys).collect();
        let is_beside_mount =
            |path: &&AbsPath| path.ancestor_keys().nth(1).is_some_and(|it| in_use.contains(it));
        self.fill_layer(
            overlay,
            &stubs,
            overlay.stubs.keys().chain(overlay.hidden.iter().filter(is_beside_mount)),
        )?;
        create_stubs(&stubs, overlay.folder, overlay.stubs)?;

        let host = fd_path(&host_folder);
        let created = match overlay.mode {
            OverlayMode::ReadOnly => create_read_only(&format!("{stubs}:{mask}:{host}")),
            OverlayMode::AsNobody => as_nobody(|| create_read_only(&format!("{stubs}:{mask}:{host}")))?,
            // The kernel rejects a lower layer inside another, and the private layer is in the home folder. So the
            // host's folder gets an overlay of its own.
            OverlayMode::Layered => create_read_only(&format!("{mask}:{host}")),
        };
        let Ok(read_only) = created else { return Ok(None) };
        let read_only = keep(&files, MOUNTS[0], read_only)?;
        symlink(overlay.folder, files.join(MOUNT_POINT_LINK))?;
        if overlay.mode != OverlayMode::Layered {
            return DetachedMount::bind(&read_only, mount::READ_ONLY).map(Some);
        }
        let layered = LayerMounter::new(self.plan, self.scratch, overlay.folder)?;
        let layered = layered.mount(
            &stubs,
            read_only.as_os_str().to_string_lossy().as_ref(),
            &format!("{mask}:{host}"),
        )?;
        DetachedMount::bind(&keep(&files, MOUNTS[1], layered)?, mount::WRITABLE).map(Some)
    }

    /// Creates `layer`, and in it the folders above `paths`.
    fn fill_layer<'p>(
        &mut self,
        overlay: &Overlay<'_>,
        layer: &AbsPath,
        paths: impl Iterator<Item = &'p AbsPath>,
    ) -> io::Result<()> {
        fs::create_dir(layer)?;
        copy_mode(overlay.folder, layer)?;
        let layer = LayerFolder { path: layer, mount_point: overlay.folder };
        for path in paths {
            layer.create_ancestors(path, |folder| match overlay.hides(folder) {
                true => Ok(false),
                false => self.preconditions.record_file(folder).map(|()| true),
            })?;
        }
        Ok(())
    }

    /// Mounts a folder of empty entries, and then a mount on each entry that is not hidden.
    fn rebuild_from_entries(&mut self, overlay: &Overlay<'_>) -> io::Result<Vec<PendingMount>> {
        let contains_mount =
            self.host_mounts.entries.iter().any(|entry| entry.mount_point.is_beneath(overlay.folder));
        if overlay.mode == OverlayMode::AsNobody && overlay.hidden.is_empty() && !contains_mount {
            // A file system that cannot be a layer, such as FAT, has one mode for all its files.
            return Ok(Vec::from_iter(bind_entry(overlay.folder)?));
        }
        let files = self.scratch.create_folder()?;
        let [rebuilt, mask] = [STUBS, MASK].map(|name| files.join(name));
        self.fill_layer(overlay, &rebuilt, [].into_iter())?;
        self.fill_layer(overlay, &mask, [].into_iter())?;
        self.preconditions.record_entries(overlay.folder)?;
        let is_layered = overlay.mode == OverlayMode::Layered;
        let mut mounts = Vec::new();
        let mut remaining_stubs = overlay.stubs.clone();
        for entry in fs::read_dir(overlay.folder)? {
            let (path, file_type) =
                entry.and_then(|it| Ok((overlay.folder.join(it.file_name()), it.file_type()?)))?;
            let name = path.relative_to(overlay.folder);
            if overlay.hidden.contains(&path) {
                if let Some(copy) = overlay.copy_of(&path) {
                    create_entry(&if is_layered { &mask } else { &rebuilt }.join(name), Some(copy))?;
                }
            } else if file_type.is_symlink() {
                symlink(fs::read_link(&path)?, rebuilt.join(name))?;
            } else {
                if file_type.is_dir() {
                    fs::create_dir(rebuilt.join(name))
                } else {
                    create_blank_file(&rebuilt.join(name))
                }?;
                remaining_stubs.remove(&path);
                let stubs: Stubs = remaining_stubs.extract_if(.., |stub, _| stub.is_beneath(&path)).collect();
                if !file_type.is_socket() && !self.plan.mounts.contains_key(&path) {
                    mounts.extend(self.prepare_entry(overlay, (&path, file_type.is_dir()), &stubs)?);
                }
            }
        }
        create_stubs(&rebuilt, overlay.folder, &remaining_stubs)?;
        let top = if is_layered {
            let mask = mask.to_string();
            let layered =
                LayerMounter::new(self.plan, self.scratch, overlay.folder)?.mount(&rebuilt, &mask, &mask)?;
            symlink(overlay.folder, files.join(MOUNT_POINT_LINK))?;
            DetachedMount::bind(&keep(&files, MOUNTS[1], layered)?, mount::WRITABLE)?
        } else {
            DetachedMount::bind(&rebuilt, mount::READ_ONLY)?
        };
        mounts.insert(0, PendingMount::new(overlay.folder, top));
        Ok(mounts)
    }

    /// The mounts for one entry of a folder that is rebuilt.
    fn prepare_entry(
        &mut self,
        outer: &Overlay<'_>,
        (path, is_folder): (&AbsPath, bool),
        stubs: &Stubs,
    ) -> io::Result<Vec<PendingMount>> {
        let hidden: BTreeSet<AbsPath> =
            outer.hidden.iter().filter(|hidden| hidden.is_beneath(path)).cloned().collect();
        let is_remote = self.host_mounts.remote_mount_points().any(|mount_point| mount_point == path);
        let is_in_layer =
            || self.plan.writes.layer.as_ref().is_some_and(|layer| layer.is_writable_by_default(path));
        let mode = match outer.mode {
            _ if is_remote => OverlayMode::ReadOnly,
            OverlayMode::AsNobody if !is_open_to_everyone(path) => {
                // The plan has a mount of its own for a closed path that it shows.
                return Ok(Vec::new());
            }
            OverlayMode::Layered if !is_in_layer() => OverlayMode::ReadOnly,
            mode => mode,
        };
        if !is_folder || (hidden.is_empty() && mode == OverlayMode::ReadOnly) {
            return Ok(Vec::from_iter(bind_entry(path)?));
        }
        let nested = Overlay { folder: path, hidden: &hidden, copies: outer.copies, stubs, mode };
        match self.prepare(&nested) {
            // The folder was removed after the one above it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.exists() => Ok(Vec::new()),
            result => result,
        }
    }
}

/// `None` if the entry was removed after its folder was listed.
fn bind_entry(path: &AbsPath) -> io::Result<Option<PendingMount>> {
    match DetachedMount::bind(path, mount::READ_ONLY) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        mount => Ok(Some(PendingMount::new(path, mount?))),
    }
}

/// A layer is passed by descriptor, because the options of overlayfs cannot quote every file name.
pub fn fd_path(folder: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

fn create_read_only(layers: &str) -> io::Result<DetachedMount> {
    // `userxattr` also disables overlayfs redirects, which a sandbox could set up in a folder that it can write.
    DetachedMount::create("overlay", &[("lowerdir", layers), ("userxattr", "")], mount::READ_ONLY)
}

/// Attaches `overlay` among its `files`, where it can be refreshed later. Returns that mount point.
fn keep(files: &AbsPath, name: &str, overlay: DetachedMount) -> io::Result<AbsPath> {
    let mount_point = files.join(name);
    fs::create_dir(&mount_point)?;
    overlay.attach(&mount_point).map(|_| mount_point)
}
