//! Builds the engine's file system, and makes it the root of the calling process.
//!
//! The root is read-only. Docker's API creates the source of a bind mount if it is missing, so mounting a host's
//! folder that the engine lacks would otherwise give a container an empty folder, with no error.

use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::{fs, io};

use airlock_base::{AbsPath, Context};
use rustix::mount::{MountAttrFlags, MountFlags, mount_remount};

use super::api::client::PODMAN_SOCKET;
use super::session_files::SessionFiles;
use super::workspace::{self, requests};
use super::{podman, runtime};
use crate::containers::programs::Installation;
use crate::containers::store::Slot;
use crate::error::SetupError;
use crate::plan::Stub;
use crate::plan::builtin_paths::{DEVICE_LINKS, DEVICE_NODES};
use crate::sys::linux::mount::{self, DetachedMount};

/// The size of each of the engine's own folders in memory. Podman keeps only small files there.
const TMPFS_SIZE: &str = "64m";

/// The sockets of the engine's first process. They are in a folder that is read-only in the engine.
pub struct Listeners {
    /// The listener on which Podman is to serve the API.
    pub podman: UnixListener,
    /// Present if containers can mount the workspace.
    pub workspace: Option<UnixListener>,
}

/// What to create at a path, and what to mount there.
type Entry = (AbsPath, Stub, Option<DetachedMount>);

/// If there is a `workspace`, its path becomes an empty folder.
pub fn enter(
    files: SessionFiles,
    workspace: Option<&AbsPath>,
    slot: &Slot,
    installation: &Installation,
) -> Result<Listeners, SetupError> {
    let owner = installation.ids.engine_root();
    let own = own_mounts(files.tmp, slot, owner).context("prepare the mounts for containers")?;
    tmpfs("0755", owner)
        .and_then(|root| root.attach("/".as_ref()))
        .context("mount the root for containers")?;
    // No file of the host can be reached from here on, so following a symlink is harmless.
    for entry in own.into_iter().chain(files.system) {
        add(entry)?;
    }
    for path in files.withheld.iter().filter(|path| path.exists()) {
        cover(path).context(format_args!("hide {path} from containers"))?;
    }
    podman::write_settings(installation).context("write Podman's settings")?;
    let listeners = Listeners {
        podman: UnixListener::bind(PODMAN_SOCKET).context("create Podman's socket")?,
        workspace: workspace
            .map(prepare_for_workspace)
            .transpose()
            .context("prepare the workspace for containers")?,
    };
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount_remount("/", flags, "").context("make the root for containers read-only")?;
    Ok(listeners)
}

fn prepare_for_workspace(path: &AbsPath) -> io::Result<UnixListener> {
    workspace::LAYER_FOLDERS.iter().try_for_each(fs::create_dir).and_then(|()| fs::create_dir_all(path))?;
    symlink(path, runtime::WORKSPACE_LINK)?;
    let listener = UnixListener::bind(requests::SOCKET)?;
    fs::set_permissions(requests::SOCKET, fs::Permissions::from_mode(0o666)).map(|()| listener)
}

fn own_mounts(shared_tmp: Option<DetachedMount>, slot: &Slot, owner: (u32, u32)) -> io::Result<Vec<Entry>> {
    let folder = |path: &str, mount| (AbsPath::from_root(path), Stub::Folder, Some(mount));
    let link = |path: &str, target: &str| (AbsPath::from_root(path), Stub::Link(target.into()), None);
    let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let mut entries = vec![
        folder("/proc", DetachedMount::create("proc", &[], mount::WRITABLE | attributes)?),
        folder("/dev/pts", DetachedMount::create("devpts", &[("ptmxmode", "0666")], attributes)?),
        folder("/dev/shm", tmpfs("1777", owner)?),
        folder("/run", tmpfs("0755", owner)?),
        (AbsPath::from_root("/tmp"), Stub::Folder, shared_tmp),
        folder(podman::DATA_FOLDER, owned_folder(&slot.podman(), 0o711, owner)?),
        folder("/var/cache", tmpfs("0755", owner)?),
        // Downloads and build contexts can be too large for memory.
        folder("/var/tmp", owned_folder(&slot.temporary().join("tmp"), 0o1777, owner)?),
        link("/var/run", "/run"),
        link("/run/docker.sock", crate::plan::builtin_paths::CONTAINER_SOCKET),
    ];
    entries.extend(DEVICE_LINKS.map(|(name, target)| link(&format!("/dev/{name}"), target)));
    for path in DEVICE_NODES.map(|name| AbsPath::from_root("/dev").join(name)) {
        let device = DetachedMount::bind(&path, mount::DEVICE)?;
        entries.push((path, Stub::File, Some(device)));
    }
    Ok(entries)
}

fn owned_folder(folder: &AbsPath, mode: u32, (user, group): (u32, u32)) -> io::Result<DetachedMount> {
    fs::create_dir_all(folder)?;
    chown(folder, Some(user), Some(group))?;
    fs::set_permissions(folder, fs::Permissions::from_mode(mode))?;
    DetachedMount::bind(folder, mount::WRITABLE)
}

fn tmpfs(mode: &str, (user, group): (u32, u32)) -> io::Result<DetachedMount> {
    let (user, group) = (user.to_string(), group.to_string());
    DetachedMount::create(
        "tmpfs",
        &[("mode", mode), ("uid", &user), ("gid", &group), ("size", TMPFS_SIZE)],
        mount::WRITABLE,
    )
}

fn cover(path: &AbsPath) -> io::Result<()> {
    let blank = match path.is_dir() {
        true => DetachedMount::create("tmpfs", &[("mode", "0755")], mount::READ_ONLY)?,
        false => DetachedMount::bind("/dev/null".as_ref(), mount::DEVICE)?,
    };
    blank.attach(path).map(drop)
}

fn add((path, stub, mount): Entry) -> Result<(), SetupError> {
    let create = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match stub {
            Stub::Folder => fs::create_dir_all(&path),
            Stub::File => fs::write(&path, ""),
            Stub::Link(target) => symlink(target, &path),
        }?;
        mount.map_or(Ok(()), |mount| mount.attach(&path).map(drop))
    };
    Ok(create().context(format_args!("mount {path} for containers"))?)
}
