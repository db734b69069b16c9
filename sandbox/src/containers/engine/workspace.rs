//! The workspace as containers see it: an overlay whose changes are discarded.
//!
//! The write broker serves only the session's processes, so no container may write the real workspace. The session
//! hides files with mounts, which a privileged container could remove. An overlay hides them with a layer instead.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::chown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, Context};
use airlock_layer::LayerFolder;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::MountAttrFlags;

use super::masks::{Masks, in_proc};
use super::session_files::SessionWorkspace;
use crate::backend::linux::mounts::{ScratchFs, fd_path, forget_lookups};
use crate::containers::protocol::EngineEnd;
use crate::containers::store::Slot;
use crate::error::SetupError;
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::linux::restrict_mounts;

/// How long a running container may see a file that the session has since replaced.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// A slow refresh is followed by a pause that is this many times as long.
const PAUSE_FACTOR: u32 = 10;
/// A container's lookup holds a folder open for a moment, so hiding a file is tried this often.
const HIDE_ATTEMPTS: usize = 10;
const HIDE_RETRY_DELAY: Duration = Duration::from_millis(2);
const MAX_REPORTED_NAMES: usize = 100;
const OPERATION: &str = "show the session's changes to containers";

/// The workspace's overlay.
pub struct Workspace {
    masks: Mutex<Masks>,
    overlay: OwnedFd,
    /// The layer with the containers' changes.
    upper: OwnedFd,
    /// These become ready when the masks may be outdated.
    mask_events: [OwnedFd; 2],
}

impl Workspace {
    /// Also returns the overlay's mount. The host's files must still be visible.
    pub fn create(
        session: SessionWorkspace,
        slot: &Slot,
        (user, group): (u32, u32),
    ) -> Result<(Self, DetachedMount), SetupError> {
        let operation = "prepare the workspace for containers";
        let SessionWorkspace { unmasked, view, mount_table } = session;
        let (lower, mask) = stage_lower_layers(unmasked).context(operation)?;
        let [upper, work] = ["upper", "work"].map(|name| slot.temporary().join(name));
        let create_upper_layer = || {
            fs::create_dir(&upper).and_then(|()| fs::create_dir(&work))?;
            fs::set_permissions(&upper, in_proc(&lower).metadata()?.permissions())?;
            chown(&upper, Some(user), Some(group))?;
            Ok::<_, io::Error>((mount::open_path(&upper)?, mount::open_path(&work)?))
        };
        let (upper, work) = create_upper_layer().context(operation)?;
        let options = [
            ("lowerdir", &*format!("{}:{}", fd_path(&mask), fd_path(&lower))),
            ("upperdir", &fd_path(&upper)),
            ("workdir", &fd_path(&work)),
            ("userxattr", ""),
            ("volatile", ""),
            ("index", "off"),
            // With this off, a file shows the inode number that it has in its layer.
            ("xino", "off"),
        ];
        let mount = DetachedMount::create("overlay", &options, mount::WRITABLE).map_err(|cause| {
            SetupError::new("mount the workspace for containers", cause).advise(
                "the state directory must be on a local file system, such as ext4; set AIRLOCK_DIR to one",
            )
        })?;
        let duplicate = |fd: &dyn AsFd| fd.as_fd().try_clone_to_owned().context(operation);
        let (overlay, table) = (duplicate(&mount)?, duplicate(&mount_table)?);
        let mut masks = Masks::new(mask, lower, view, mount_table).context(operation)?;
        masks.update().context(operation)?;
        let mask_events = [table, duplicate(&masks.moves)?];
        Ok((Self { masks: Mutex::new(masks), overlay, upper, mask_events }, mount))
    }

    /// Hides each file as soon as the session's mounts do. No container can delay this loop.
    pub fn follow_mounts(&self) -> Result<Infallible, EngineEnd> {
        loop {
            let [table, moves] = &self.mask_events;
            let mut fds = [PollFd::new(table, PollFlags::PRI), PollFd::new(moves, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, None)).context(OPERATION)?;
            self.update_masks()?;
        }
    }

    /// Shows the session's changes regularly, and before closing each connection of `requests`.
    pub fn serve_refreshes(&self, requests: &UnixListener) -> Result<Infallible, EngineEnd> {
        let mut pause = REFRESH_INTERVAL;
        loop {
            let request = accept_within(requests, pause).context(OPERATION)?;
            let start = Instant::now();
            // The first update copies the session's latest versions, which the containers' files are compared with.
            self.update_masks()?;
            self.remove_outdated_changes().context(OPERATION)?;
            self.update_masks()?;
            pause = REFRESH_INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
            drop(request);
        }
    }

    /// The entries at the top of the workspace in which containers have made changes, sorted.
    pub fn changed_names(&self) -> io::Result<Vec<String>> {
        let entries = in_proc(&self.upper).read_dir()?.take(MAX_REPORTED_NAMES);
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<BTreeSet<String>>>().map(Vec::from_iter)
    }

    /// Where both have changed a file, the session's later change replaces a container's.
    fn remove_outdated_changes(&self) -> io::Result<()> {
        let ([mask, lower], masked) = {
            let masks = self.masks();
            (masks.layers(), masks.paths())
        };
        let upper =
            |compared| File::open(in_proc(&self.upper)).map(|folder| LayerFolder::new(folder, compared));
        upper(mask)?.remove_outdated(&|_| true)?;
        // A comparison with a hidden folder would tell a container which names exist there.
        let is_shown = |path: &AbsPath| !masked.contains(&AbsPath::from_root(path.relative_to(&lower)));
        upper(lower.clone())?.remove_outdated(&is_shown).map(drop)
    }

    fn masks(&self) -> MutexGuard<'_, Masks> {
        self.masks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_masks(&self) -> Result<(), EngineEnd> {
        let update = || {
            let mut masks = self.masks();
            let mut visible = masks.update()?;
            for _ in 0..HIDE_ATTEMPTS {
                forget_lookups(&self.overlay, "", "rw")?;
                visible.retain(|path| masks.is_visible_in(&self.overlay, path));
                if visible.is_empty() {
                    break;
                }
                std::thread::sleep(HIDE_RETRY_DELAY);
            }
            Ok::<_, io::Error>(visible)
        };
        // A mask has no effect in a folder that was in use before the mask had that folder.
        match update().context(OPERATION)?.first() {
            Some(path) => Err(EngineEnd::CannotHide(path.relative_to_root().display().to_string())),
            None => Ok(()),
        }
    }
}

/// Attaches the workspace and an empty mask where the engine never sees them. Returns both folders.
fn stage_lower_layers(unmasked: DetachedMount) -> io::Result<(OwnedFd, OwnedFd)> {
    let mut scratch = ScratchFs::mount()?;
    let (lower, mask) = (scratch.create_folder()?, scratch.create_folder()?.join("mask"));
    // This process looks at files there by their paths, and the session can replace any folder with a symlink.
    restrict_mounts(unmasked.as_fd(), mount::READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW)?;
    unmasked.attach(&lower)?;
    fs::create_dir(&mask)?;
    Ok((mount::open_path(&lower)?, mount::open_path(&mask)?))
}

fn accept_within(listener: &UnixListener, timeout: Duration) -> io::Result<Option<UnixStream>> {
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    let mut fds = [PollFd::new(listener, PollFlags::IN)];
    if rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout)))? == 0 {
        return Ok(None);
    }
    Ok(Some(listener.accept()?.0))
}
