//! A workspace's images and volumes. `containers/DIGEST` in the state directory contains:
//!
//! | Entry             | Contents                                                                     |
//! |-------------------|------------------------------------------------------------------------------|
//! | `store.json`      | The format's version, and the workspace                                      |
//! | `N/`              | The slot of one engine at a time, which locks this folder                    |
//! | `N/podman/`       | The engine's `/var/lib/containers`, with `storage/` and `volumes/`           |
//! | `N/temporary/`    | While the engine runs: its `/var/tmp`, and its changes to the workspace      |
//!
//! Two engines cannot share Podman's storage, so sessions that use containers at the same time get a slot each.
//! Subordinate ids own many of the files, so only a process in a user namespace can measure or remove them.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use airlock_base::folder::{create_private, remove_tree};
use airlock_base::state_dir::{digest_name, write_private};
use airlock_base::{AbsPath, Context, IoError, framing, is_absent};
use airlock_layer::{children, measure};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::ids::{ContainerIds, wait_for};
use crate::error::SetupError;
use crate::sys::SingleThread;

const VERSION: u32 = 1;
const STORES_FOLDER: &str = "containers";
const DESCRIPTION: &str = "store.json";

/// The content of `store.json`. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Description {
    v: u32,
    workspace: String,
}

/// The images and volumes of one workspace.
pub struct Store {
    root: AbsPath,
    /// The workspace.
    pub workspace: AbsPath,
}

/// What [`Store::clean`] removes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// It only measures.
    Nothing,
    /// Everything but the volumes.
    Images,
    /// The volumes too.
    Everything,
}

/// The disk space of the slots that no session uses.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoreUsage {
    /// The bytes that [`Removal::Images`] frees.
    pub image_bytes: u64,
    /// The bytes of the volumes.
    pub volume_bytes: u64,
    /// Whether a session uses a slot, which is neither measured nor changed.
    pub is_in_use: bool,
}

/// One engine's part of a store. It is locked while any copy of this value's descriptor is open.
pub(super) struct Slot {
    folder: AbsPath,
    _lock: File,
}

impl Store {
    /// The stores of all workspaces.
    pub fn all(state_dir: &AbsPath) -> Result<Vec<Self>, IoError> {
        let mut stores = Vec::new();
        for root in children(&state_dir.join(STORES_FOLDER)).context("list the stores of images")? {
            // An engine is creating a store that has no description yet.
            if let Some(description) = read_description(&root)? {
                stores.push(Self { root, workspace: AbsPath::from_root(description.workspace) });
            }
        }
        Ok(stores)
    }

    /// When an engine last started.
    pub fn last_used(&self) -> Result<SystemTime, IoError> {
        let description = self.root.join(DESCRIPTION);
        description.metadata().and_then(|file| file.modified()).context(format_args!("inspect {description}"))
    }

    /// Returns the usage before the removal. The calling process must have one thread.
    pub fn clean(&self, removal: Removal) -> Result<StoreUsage, SetupError> {
        let operation = format!("clean the images of {}", self.workspace);
        let single_thread = SingleThread::check().context(&operation)?;
        let (parent_end, child_end) = UnixStream::pair().context(&operation)?;
        let Some(child) = ContainerIds::of_this_user()?.fork(&single_thread, UnshareFlags::empty())? else {
            let result = self.clean_slots(removal).context(&operation).map_err(SetupError::from);
            std::process::exit(framing::send(&child_end, &result, &[]).is_err().into());
        };
        drop(child_end);
        let received = framing::receive(&parent_end).context(&operation);
        wait_for(child).and(received?.0)
    }

    fn clean_slots(&self, removal: Removal) -> io::Result<StoreUsage> {
        let mut usage = StoreUsage::default();
        for folder in children(&self.root)?.into_iter().filter(|folder| folder.is_dir()) {
            let Some(slot) = Slot::try_lock(folder)? else {
                usage.is_in_use = true;
                continue;
            };
            let [storage, volumes] = ["storage", "volumes"].map(|name| slot.podman().join(name));
            let has_volumes = !entries_of(&volumes)?.is_empty();
            // Podman's database lists the volumes. Its name depends on Podman's version.
            let kept_with_volumes = [volumes, storage.join("libpod"), storage.join("db.sql")];
            let entries = [entries_of(&storage)?, children(&slot.podman())?, vec![slot.temporary()]];
            for entry in entries.concat().iter().filter(|entry| **entry != storage) {
                let is_volume_data = has_volumes && kept_with_volumes.contains(entry);
                let bytes = if is_volume_data { &mut usage.volume_bytes } else { &mut usage.image_bytes };
                *bytes = bytes.saturating_add(measure(entry)?);
                if removal == Removal::Images && !is_volume_data {
                    remove_if_present(entry)?;
                }
            }
            if removal == Removal::Everything || (removal == Removal::Images && !has_volumes) {
                [slot.podman(), slot.temporary()].iter().try_for_each(remove_if_present)?;
            }
        }
        Ok(usage)
    }
}

impl Slot {
    /// Locks the first free slot of the workspace's store, and creates both if necessary.
    pub fn claim(state_dir: &AbsPath, workspace: &AbsPath) -> Result<Self, IoError> {
        let root = state_dir.join(STORES_FOLDER).join(digest_name(workspace));
        let operation = format!("open {root}");
        read_description(&root)?;
        let description = Description { v: VERSION, workspace: workspace.to_string() };
        write_private(&root.join(DESCRIPTION), &serde_json::to_vec(&description).context(&operation)?)?;
        let mut number = 0_u64;
        loop {
            let folder = root.join(number.to_string());
            if let Some(slot) =
                create_private(&folder).and_then(|()| Self::try_lock(folder)).context(&operation)?
            {
                return Ok(slot);
            }
            number += 1;
        }
    }

    fn try_lock(folder: AbsPath) -> io::Result<Option<Self>> {
        let lock = File::open(&folder)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { folder, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The engine can write anything in this folder.
    pub fn podman(&self) -> AbsPath {
        self.folder.join("podman")
    }

    pub fn temporary(&self) -> AbsPath {
        self.folder.join("temporary")
    }

    /// Creates the temporary folder, without the files that a killed engine has left. Returns the open folder.
    pub fn reset_temporary(&self) -> io::Result<File> {
        remove_if_present(&self.temporary())?;
        fs::create_dir(self.temporary()).and_then(|()| File::open(self.temporary()))
    }
}

pub(super) fn remove_if_present(path: &AbsPath) -> io::Result<()> {
    remove_tree(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Like [`children`], for a path at which an engine may have left a symlink.
fn entries_of(folder: &AbsPath) -> io::Result<Vec<AbsPath>> {
    if folder.is_symlink() { Ok(Vec::new()) } else { children(folder) }
}

fn read_description(root: &AbsPath) -> Result<Option<Description>, IoError> {
    let path = root.join(DESCRIPTION);
    let operation = format!("read {path}");
    let bytes = match fs::read(&path) {
        Err(error) if is_absent(&error) => return Ok(None),
        bytes => bytes.context(&operation)?,
    };
    let description = serde_json::from_slice(&bytes).ok().filter(|it: &Description| it.v == VERSION);
    let unreadable = "it is damaged or from a newer Airlock; upgrade Airlock, or remove that file";
    description.map(Some).ok_or_else(|| io::Error::other(unreadable)).context(operation)
}
