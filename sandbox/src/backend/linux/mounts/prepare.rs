//! Creates the mounts of a [`Plan`], which is the first of two passes.
//!
//! [`prepare_mounts`] creates every mount detached, while the host's files are still visible, and then makes the host's
//! whole tree read-only. In the second pass, [`PendingMounts::attach`] attaches the mounts, outermost first.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use airlock_base::{AbsPath, Context};
use rustix::fs::Mode;
use rustix::mount::MountAttrFlags;

use super::devices::{BLANK_FILE, DevFolder};
use super::overlay::{Overlay, OverlayBuilder};
use super::pending::{PendingMount, PendingMounts};
use super::scratch::ScratchFs;
use super::stubs::create_stubs;
use crate::backend::airlock_folder::ToolAccess;
use crate::backend::linux::preconditions::Preconditions;
use crate::error::{SetupError, with_namespace_advice};
use crate::launch::{FdRole, SandboxFds};
use crate::plan::builtin_paths::is_host_device;
use crate::plan::{Mount, MountKind, Plan};
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::linux::restrict_mounts;
use crate::sys::mount_table::MountTable;

const PROC_ADVICE: &str = "a container must leave /proc unmasked for a sandbox to have its own";

/// Returns the detached mounts, and the descriptors for the daemon.
pub fn prepare_mounts(
    plan: &Plan,
    tools: Option<&ToolAccess>,
    preconditions: &mut Preconditions,
) -> Result<(PendingMounts, SandboxFds), SetupError> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let root = mount::open_path("/".as_ref()).context("open /")?;
    restrict_mounts(root.as_fd(), MountAttrFlags::empty())
        .context("make the sandbox's mounts private")
        .map_err(with_namespace_advice)?;
    let host_mounts = MountTable::read().context("read the host's mounts")?;
    let mut scratch = ScratchFs::mount().context("mount a tmpfs")?;
    scratch.mount_private(plan.private_size).context("mount a tmpfs")?;
    let dev = scratch.create_folder().and_then(DevFolder::populate).context("set up /dev")?;
    preconditions.record_overlay_folders(plan).context("inspect the folders above the mounts")?;

    let mut preparer = Preparer { plan, host_mounts, scratch, dev, preconditions, mounts: Vec::new() };
    for (path, mount) in &plan.mounts {
        if let Err(error) =
            preparer.add_mount(path, mount).context(format_args!("prepare the mount at {path}"))
        {
            let error = SetupError::from(error);
            return Err(if mount.kind == MountKind::Processes { error.advise(PROC_ADVICE) } else { error });
        }
    }
    let scratch =
        DetachedMount::bind(&ScratchFs::path(), mount::WRITABLE).context("keep the overlays' files")?;
    let mut daemon_fds = vec![(FdRole::Scratch, scratch.into())];
    if let Some(tools) = tools {
        let socket =
            preparer.add_tools(tools).context(format_args!("put {} on the sandbox's PATH", tools.program))?;
        daemon_fds.push((FdRole::ToolSocket, socket));
        if tools.has_containers {
            let socket = preparer.dev.listen_for_containers().context("create the socket for containers")?;
            daemon_fds.push((FdRole::ContainerSocket, socket));
        }
    }
    restrict_mounts(root.as_fd(), mount::READ_ONLY).context("make the host's files read-only")?;
    Ok((PendingMounts(preparer.mounts), daemon_fds))
}

struct Preparer<'a> {
    plan: &'a Plan,
    host_mounts: MountTable,
    scratch: ScratchFs,
    dev: DevFolder,
    preconditions: &'a mut Preconditions,
    mounts: Vec<PendingMount>,
}

impl Preparer<'_> {
    fn add_mount(&mut self, path: &AbsPath, mount: &Mount) -> io::Result<()> {
        match &mount.kind {
            MountKind::ReadOnly => self.add_read_only(path),
            MountKind::Writable => self.add_writable(path),
            MountKind::Overlay { hidden, copies, mode } => {
                let overlay = Overlay { folder: path, hidden, copies, stubs: &mount.stubs, mode: *mode };
                let Self { plan, host_mounts, scratch, preconditions, mounts, .. } = self;
                mounts
                    .extend(OverlayBuilder { plan, host_mounts, scratch, preconditions }.prepare(&overlay)?);
                Ok(())
            }
            MountKind::BlankFile => self.add_bind(&self.dev.staged_path(BLANK_FILE), path, mount::READ_ONLY),
            MountKind::Text(content) => {
                let file = self.scratch.create_folder()?.join("text");
                fs::write(&file, content)?;
                self.add_bind(&file, path, mount::READ_ONLY)
            }
            MountKind::BlankFolder => {
                let folder = self.scratch.create_folder()?;
                create_stubs(&folder, path, &mount.stubs)?;
                self.add_bind(&folder, path, mount::READ_ONLY)
            }
            MountKind::Private => {
                let folder = self.scratch.create_private_folder()?;
                fs::set_permissions(&folder, Permissions::from_mode(0o1777))?;
                create_stubs(&folder, path, &mount.stubs)?;
                self.add_bind(&folder, path, mount::WRITABLE)
            }
            MountKind::StandIn(folder) => {
                create_stubs(folder, path, &mount.stubs)?;
                self.add_bind(folder, path, mount::WRITABLE)
            }
            MountKind::Devices => {
                let folder = self.dev.path.clone();
                create_stubs(&folder, path, &mount.stubs)?;
                self.add_bind(&folder, path, mount::READ_ONLY)?;
                self.mounts.extend(self.dev.device_mounts()?);
                Ok(())
            }
            MountKind::Processes => self.add_proc(path),
        }
    }

    fn add_bind(
        &mut self,
        source: &AbsPath,
        mount_point: &AbsPath,
        attributes: MountAttrFlags,
    ) -> io::Result<()> {
        self.mounts.push(PendingMount::new(mount_point, DetachedMount::bind(source, attributes)?));
        Ok(())
    }

    fn add_read_only(&mut self, path: &AbsPath) -> io::Result<()> {
        self.preconditions.record_file(path)?;
        // A read-only `/` needs no mount, because the host's whole tree is made read-only.
        if path.parent().is_none() {
            return Ok(());
        }
        self.add_bind(path, path, if is_host_device(path) { mount::DEVICE } else { mount::READ_ONLY })
    }

    fn add_writable(&mut self, path: &AbsPath) -> io::Result<()> {
        self.preconditions.record_file(path)?;
        self.add_bind(path, path, if is_host_device(path) { mount::DEVICE } else { mount::WRITABLE })
    }

    fn add_proc(&mut self, path: &AbsPath) -> io::Result<()> {
        // Even without capabilities, root could write much of `/proc/sys`, and change modes in `/proc` for the whole
        // machine.
        let access = if rustix::process::geteuid().is_root() { mount::READ_ONLY } else { mount::WRITABLE };
        let procfs = DetachedMount::create("proc", &[], access | MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
        self.mounts.push(PendingMount::new(path, procfs));
        Ok(())
    }

    /// Returns the listening tool socket.
    fn add_tools(&mut self, tools: &ToolAccess) -> io::Result<OwnedFd> {
        self.preconditions.record_file(&tools.program)?;
        let (program, socket) = self.dev.install_tools(tools)?;
        self.mounts.push(program);
        Ok(socket)
    }
}
