//! Takes the files that the engine shares with its session from the session's own mounts, so that whatever is hidden
//! or replaced there is the same in the engine.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context, framing, is_absent};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::MountAttrFlags;
use serde::{Deserialize, Serialize};

use crate::backend::linux::mounts::JoinedSandbox;
use crate::containers::ids::wait_for;
use crate::containers::protocol::EngineLaunch;
use crate::error::SetupError;
use crate::plan::Stub;
use crate::plan::builtin_paths::CONTAINER_SOCKET;
use crate::sys::SingleThread;
use crate::sys::linux::map_mount_owners;
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::mount_table::MountTable;

/// Without Landlock, the engine could use a socket or a named pipe in any folder that it sees. So it sees only the
/// folders for programs beneath these prefixes, and the [`SYSTEM_PATHS`].
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const PROGRAM_FOLDERS: [&str; 6] = ["bin", "sbin", "lib", "lib64", "libexec", "share"];
#[rustfmt::skip]
const SYSTEM_PATHS: &[&str] = &[
    "/sys", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/os-release", "/etc/protocols",
    // Root certificates.
    "/etc/ca-certificates", "/etc/pki", "/etc/ssl", "/var/lib/ca-certificates", "/dev/airlock/roots.pem",
    // The machine's settings for registries.
    "/etc/containers/certs.d", "/etc/containers/policy.json", "/etc/containers/registries.conf",
    "/etc/containers/registries.conf.d", "/etc/containers/registries.d",
    super::runtime::AIRLOCK_PROGRAM, CONTAINER_SOCKET,
];

/// The mounts and descriptors that the engine gets from its session.
pub struct SessionFiles {
    /// Each path with what to create there, and with its read-only mount unless it is a symlink.
    pub system: Vec<(AbsPath, Stub, Option<DetachedMount>)>,
    /// The folders within `system` that the session can write. A file there is hidden only until it is replaced, so
    /// the engine must not see them.
    pub withheld: Vec<AbsPath>,
    pub tmp: Option<DetachedMount>,
    pub workspace: Option<SessionWorkspace>,
}

/// The workspace, as a session has it.
pub struct SessionWorkspace {
    /// The workspace without the session's mounts in it. No container may get this mount.
    pub unmasked: DetachedMount,
    /// The folder among the session's mounts.
    pub view: OwnedFd,
    /// The session's `mountinfo`.
    pub mount_table: File,
}

/// Describes the descriptors that come with it: one for each entry of `system` that is no symlink, and then those for
/// `/tmp` and the workspace.
#[derive(Default, Serialize, Deserialize)]
struct Listing {
    system: Vec<(AbsPath, Stub)>,
    withheld: Vec<AbsPath>,
}

impl SessionFiles {
    /// A process cannot leave a user namespace, so a child joins the session's `namespaces` and passes the files back.
    pub fn collect(
        single_thread: &SingleThread,
        launch: &EngineLaunch,
        namespaces: [OwnedFd; 2],
    ) -> Result<Self, SetupError> {
        let operation = "copy the session's mounts";
        let (parent_end, child_end) = UnixStream::pair().context(operation)?;
        let Some((child, _)) =
            single_thread.fork_into(rustix::thread::UnshareFlags::empty()).context(operation)?
        else {
            let mut fds = Vec::new();
            let listing = list_in_session(launch, &namespaces, &mut fds);
            let fds: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
            std::process::exit(framing::send(&child_end, &listing, &fds).is_err().into());
        };
        drop(child_end);
        let received = framing::receive::<Result<Listing, SetupError>>(&parent_end).context(operation);
        wait_for(child)?;
        let (listing, fds) = received?;
        let (Listing { system: entries, withheld }, mut fds) = (listing?, fds.into_iter());
        let mut next = || fds.next().ok_or_else(|| SetupError::new(operation, "a descriptor is missing"));
        let mut system = Vec::new();
        for (path, stub) in entries {
            let mount = (!matches!(stub, Stub::Link(_))).then(&mut next).transpose()?;
            system.push((path, stub, mount.map(DetachedMount::from)));
        }
        let tmp = launch.shares_tmp.then(&mut next).transpose()?.map(DetachedMount::from);
        let mut workspace = None;
        if launch.shows_workspace {
            let (unmasked, view, mount_table) = (next()?.into(), next()?, next()?.into());
            workspace = Some(SessionWorkspace { unmasked, view, mount_table });
        }
        Ok(Self { system, withheld, tmp, workspace })
    }

    /// Changes the owners that the workspace and `/tmp` show, by the id maps of the user namespace `mapping`.
    pub fn map_owners(&self, mapping: &OwnedFd) -> Result<(), SetupError> {
        for mount in self.tmp.iter().chain(self.workspace.iter().map(|workspace| &workspace.unmasked)) {
            map_mount_owners(mount.as_fd(), mapping.as_fd()).map_err(|cause| {
                SetupError::new("give root's files to the containers' root", cause).advise(
                    "that needs Linux 6.3, and a workspace on a file system with id-mapped mounts, such as ext4, \
                     XFS or Btrfs; otherwise run Airlock as another user",
                )
            })?;
        }
        Ok(())
    }
}

fn list_in_session(
    launch: &EngineLaunch,
    namespaces: &[OwnedFd],
    fds: &mut Vec<OwnedFd>,
) -> Result<Listing, SetupError> {
    // The session's `/proc` does not show this process.
    let own_folder = File::open("/proc/self").context("open /proc/self")?;
    JoinedSandbox::join_user_namespace(namespaces)?.join_mount_namespace()?;
    let mount_table = openat(own_folder, "mountinfo", OFlags::CLOEXEC, Mode::empty());
    let mount_table = File::from(mount_table.context("open the session's mountinfo")?);
    let table = MountTable::read_from(&mount_table).context("read the session's mountinfo")?;

    let mut listing = Listing::default();
    let program_folders =
        PREFIXES.iter().flat_map(|prefix| PROGRAM_FOLDERS.map(|name| format!("{prefix}/{name}")));
    for path in program_folders.map(AbsPath::from_root).chain(SYSTEM_PATHS.iter().map(AbsPath::from_root)) {
        let Some((stub, mount)) =
            copy_system_path(&path).context(format_args!("show {path} to containers"))?
        else {
            continue;
        };
        let writable =
            table.entries.iter().filter(|entry| !entry.read_only && entry.mount_point.is_beneath(&path));
        listing.withheld.extend(writable.map(|entry| entry.mount_point.clone()));
        listing.system.push((path, stub));
        fds.extend(mount.map(OwnedFd::from));
    }
    if launch.shares_tmp {
        let tmp = mount::open_path("/tmp".as_ref()).and_then(mount::writable_copy);
        fds.push(tmp.context("share the session's /tmp")?);
    }
    if launch.shows_workspace {
        let operation = format!("show {} to containers", launch.workspace);
        let view = mount::open_path(&launch.workspace).context(&operation)?;
        let unmasked = mount::writable_copy(&view).map_err(|cause| {
            SetupError::new(operation, cause).advise("no other file system may be mounted in the workspace")
        })?;
        fds.extend([unmasked, view, mount_table.into()]);
    }
    Ok(listing)
}

/// `None` if the session cannot see `path`, or can write it. A symlink to a file is replaced by that file.
fn copy_system_path(path: &AbsPath) -> io::Result<Option<(Stub, Option<DetachedMount>)>> {
    let metadata = match path.metadata() {
        Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
            return Ok(None);
        }
        metadata => metadata?,
    };
    if metadata.is_dir() && path.is_symlink() {
        return Ok(Some((Stub::Link(fs::read_link(path)?.into()), None)));
    }
    let target = resolve(path)?.target;
    if !rustix::fs::statvfs(&*target)?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) {
        return Ok(None);
    }
    let mount = DetachedMount::bind(&target, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    Ok(Some((if metadata.is_dir() { Stub::Folder } else { Stub::File }, Some(mount))))
}
