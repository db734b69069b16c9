//! The workspace as containers see it: for each container, an overlay whose changes are discarded.
//!
//! The write broker serves only the session's processes, so no container may write the real workspace. The session
//! hides files with mounts, which a privileged container could remove. An overlay hides them with a layer instead.
//!
//! An overlay keeps showing a file or a folder that is in use, even after the session has replaced it. If containers
//! shared an overlay, a running one would therefore make a new one see old files.

mod changes;
pub mod container_mounts;
mod masks;
mod overlays;
pub mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, Context};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::MountAttrFlags;

use self::changes::Changes;
use self::masks::Masks;
use self::overlays::{OverlayId, Overlays};
use self::requests::{PendingRequest, Request};
use super::lock;
use super::session_files::SessionWorkspace;
use crate::containers::protocol::EngineEnd;
use crate::error::SetupError;
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::linux::restrict_mounts;

/// The mount points that only the engine's first process uses: for the overlays' lower layers, and for their upper
/// layers. They are empty folders in the engine.
pub const LAYER_FOLDERS: [&str; 2] = ["/dev/airlock/lower", "/dev/airlock/upper"];
/// How long a running container may see a file that the session has since replaced.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// A slow refresh is followed by a pause that is this many times as long.
const PAUSE_FACTOR: u32 = 10;
/// A container's lookup holds a folder open for a moment, so hiding a file is tried this often.
const HIDE_ATTEMPTS: usize = 10;
const HIDE_RETRY_DELAY: Duration = Duration::from_millis(2);
const MAX_REPORTED_NAMES: usize = 100;
const OPERATION: &str = "show the workspace to containers";

/// The overlays of the workspace.
pub struct Workspace {
    /// No container can make a thread hold this lock for long.
    hiding: Mutex<(Masks, Overlays)>,
    discarded: Mutex<Discarded>,
    /// These become ready when the masks may be outdated.
    mask_events: [OwnedFd; 2],
    layers: Layers,
    /// The user and the group that are root in the engine.
    owner: (u32, u32),
}

/// The folders that the overlays are made of.
#[derive(Clone)]
struct Layers {
    /// The real workspace.
    workspace: AbsPath,
    /// The layer that hides files, which all overlays share. Its parent folder is for staging.
    mask: AbsPath,
    /// Has a folder for the changes of each overlay.
    changes: AbsPath,
}

#[derive(Default)]
struct Discarded {
    /// The changes of each overlay that still exists.
    changes: BTreeMap<OverlayId, Changes>,
    /// The entries at the top of the workspace in which the other overlays had changes.
    names: BTreeSet<String>,
}

impl Workspace {
    /// Mounts the layers in this process's namespace, of which the engine must have taken its copy. `changes` is a
    /// folder on the disk.
    pub fn new(
        session: SessionWorkspace,
        changes: DetachedMount,
        owner: (u32, u32),
    ) -> Result<Self, SetupError> {
        let SessionWorkspace { unmasked, view, mount_table } = session;
        let create = || {
            let layers = Layers::mount(unmasked, changes)?;
            let table = mount_table.try_clone()?.into();
            let mut masks = Masks::new(layers.clone(), view, mount_table)?;
            masks.update()?;
            let mask_events = [table, masks.moves.try_clone()?];
            let hiding = Mutex::new((masks, Overlays::new()?));
            Ok::<_, io::Error>(Self { hiding, discarded: Mutex::default(), mask_events, layers, owner })
        };
        Ok(create().context(OPERATION)?)
    }

    /// Returns the detached mount of a new overlay for `container`.
    pub fn create_overlay(&self, container: &str) -> Result<DetachedMount, SetupError> {
        let changes = Changes::create(&self.layers, self.owner).context(OPERATION)?;
        let (id, mount) = lock(&self.hiding).1.create(container, &self.layers, &changes).map_err(|cause| {
            SetupError::new("mount the workspace for a container", cause)
                .advise("the state directory must be on a local file system, such as ext4; set AIRLOCK_DIR to one")
        })?;
        lock(&self.discarded).changes.insert(id, changes);
        Ok(mount)
    }

    /// Hides each file as soon as the session's mounts do, and shows the session's changes to the running containers.
    /// Unlike [`Self::serve`], this loop never waits for a client.
    pub fn follow_mounts(&self) -> Result<Infallible, EngineEnd> {
        let timeout = Timespec::try_from(REFRESH_INTERVAL).map_err(io::Error::other).context(OPERATION)?;
        loop {
            let [table, moves] = &self.mask_events;
            let mut fds = [PollFd::new(table, PollFlags::PRI), PollFd::new(moves, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout))).context(OPERATION)?;
            self.update_masks()?;
        }
    }

    /// Serves the requests on `listener`, and regularly removes the containers' outdated changes.
    pub fn serve(&self, listener: &UnixListener) -> Result<Infallible, EngineEnd> {
        let mut next_refresh = Instant::now();
        loop {
            let pause = next_refresh.saturating_duration_since(Instant::now());
            match PendingRequest::accept_within(listener, pause).context(OPERATION)? {
                Some(pending) => match &pending.request {
                    Request::Create { container, folders } => {
                        self.update_masks()?;
                        let prepare = |folder| lock(&self.hiding).0.prepare_folder(folder);
                        folders.iter().try_for_each(prepare).context(OPERATION)?;
                        let created = self.create_overlay(container);
                        pending.respond(created.as_ref().map(|mount| Some(mount.as_fd())));
                    }
                    Request::Refresh => {
                        // A container's files are compared with the copies of the session's latest versions.
                        self.update_masks().and_then(|()| self.remove_outdated())?;
                        pending.respond(Ok(None));
                    }
                    Request::Release(container) => {
                        lock(&self.hiding).1.release(container);
                        pending.respond(Ok(None));
                    }
                },
                None => {
                    let start = Instant::now();
                    self.remove_outdated()?;
                    next_refresh = Instant::now() + REFRESH_INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
                    self.remove_unused_changes().context("remove a container's changes")?;
                }
            }
        }
    }

    /// Stops changing the layers for good. Returns the entries at the top of the workspace in which containers have
    /// made changes, sorted.
    pub fn finish(&self) -> io::Result<Vec<String>> {
        let mut discarded = lock(&self.discarded);
        let Discarded { changes, names } = &mut *discarded;
        let result = changes.values().try_for_each(|changes| changes.add_names(names, MAX_REPORTED_NAMES));
        let names = Vec::from_iter(names.iter().cloned());
        std::mem::forget(discarded);
        result.map(|()| names)
    }

    fn remove_outdated(&self) -> Result<(), EngineEnd> {
        let mut has_removed = false;
        for changes in lock(&self.discarded).changes.values_mut() {
            has_removed |= changes.remove_outdated(&self.layers).context(OPERATION)?;
        }
        if has_removed { self.update_masks() } else { Ok(()) }
    }

    fn remove_unused_changes(&self) -> io::Result<()> {
        let destroyed = lock(&self.hiding).1.take_destroyed()?;
        let Discarded { changes, names } = &mut *lock(&self.discarded);
        for changes in destroyed.iter().filter_map(|id| changes.remove(id)) {
            changes.add_names(names, MAX_REPORTED_NAMES)?;
            changes.remove()?;
        }
        Ok(())
    }

    fn update_masks(&self) -> Result<(), EngineEnd> {
        let update = || {
            let (masks, overlays) = &mut *lock(&self.hiding);
            let mut visible = masks.update()?;
            for _ in 0..HIDE_ATTEMPTS {
                overlays.forget_lookups()?;
                visible
                    .retain(|path| !overlays.all_hide(path, &self.layers).is_ok_and(|is_hidden| is_hidden));
                if visible.is_empty() {
                    break;
                }
                std::thread::sleep(HIDE_RETRY_DELAY);
            }
            Ok::<_, io::Error>(visible)
        };
        match update().context(OPERATION)?.first() {
            Some(path) => Err(EngineEnd::CannotHide(path.relative_to_root().display().to_string())),
            None => Ok(()),
        }
    }
}

impl Layers {
    fn mount(unmasked: DetachedMount, changes_mount: DetachedMount) -> io::Result<Self> {
        let [lower, changes] = LAYER_FOLDERS.map(AbsPath::from_root);
        let layers = Self { workspace: lower.join("workspace"), mask: lower.join("staging/mask"), changes };
        DetachedMount::create("tmpfs", &[("mode", "0700")], mount::WRITABLE)?.attach(&lower)?;
        fs::create_dir(&layers.workspace).and_then(|()| fs::create_dir_all(&layers.mask))?;
        // This process looks at files there by their paths, and the session can replace any folder with a symlink.
        restrict_mounts(unmasked.as_fd(), mount::READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW)?;
        unmasked.attach(&layers.workspace)?;
        changes_mount.attach(&layers.changes).map(|_| layers)
    }

    /// The status of the real workspace's entry at `path`. `None` if it is absent or cannot be reached.
    fn original(&self, path: &AbsPath) -> Option<fs::Metadata> {
        path.stored_in(&self.workspace).symlink_metadata().ok()
    }
}

/// A new name in `folder`.
fn unused_path(folder: &AbsPath) -> io::Result<AbsPath> {
    Ok(folder.join(format!(".airlock-{}", hex::encode(airlock_base::random::<8>()?))))
}
