//! Builds the sandbox's mounts from a [`Plan`], in two passes.
//!
//! [`prepare`] makes every mount detached while the host's files are still in sight, then turns the
//! host's whole tree read-only. [`Prepared::attach`] puts the mounts in place, outermost first.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use airlock_base::{AbsPath, Context};
use rustix::fs::Mode;
use rustix::mount::MountAttrFlags;

use super::devices::{BLANK_FILE, BLANK_FOLDER, Devices};
use super::helper::NAMESPACE_ADVICE;
use super::mount::{self, Attached, Detached};
use super::premises::Premises;
use super::scratch::{Scratch, make_stubs};
use super::veil;
use crate::launch::{SetupError, ToolAccess};
use crate::{Mount, MountKind, Plan, sys};

/// One mount waiting to be attached.
pub struct Step {
    path: AbsPath,
    mount: Detached,
    /// Whether the mount is there to be seen, rather than to be covered by a later one.
    shown: bool,
}

impl Step {
    pub fn shown(path: &AbsPath, mount: Detached) -> Self {
        Self { path: path.clone(), mount, shown: true }
    }

    fn covered(path: &AbsPath, mount: Detached) -> Self {
        Self { path: path.clone(), mount, shown: false }
    }
}

pub struct Prepared(Vec<Step>);

/// Returns the mounts, and the listening tool socket if `tools` asks for one.
pub fn prepare(
    plan: &Plan,
    tools: Option<&ToolAccess>,
    premises: &mut Premises,
) -> Result<(Prepared, Option<OwnedFd>), SetupError> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let root = mount::locate("/".as_ref()).context("open /")?;
    sys::restrict_mounts(root.as_fd(), MountAttrFlags::empty())
        .context("make the sandbox's mounts private")
        .map_err(|error| SetupError::from(error).advise(NAMESPACE_ADVICE))?;
    let mut scratch = Scratch::new().context("mount a tmpfs")?;
    let devices = scratch.folder().and_then(Devices::new).context("set up /dev")?;
    premises.note_ways(plan).context("inspect the folders above the mounts")?;

    let mut steps = Vec::new();
    for (path, mount) in &plan.mounts {
        let made = make(path, mount, &mut scratch, &devices, premises)
            .context(format_args!("prepare the mount at {path}"));
        steps.extend(made.map_err(|error| {
            match mount.kind {
                MountKind::Processes => SetupError::from(error)
                    .advise("a container must leave /proc unmasked for a sandbox to have its own"),
                _ => error.into(),
            }
        })?);
    }
    let offered = tools.map(|tools| {
        let offered = premises.note(&tools.program).and_then(|()| devices.offer_tools(tools));
        offered.context(format_args!("put {} on the sandbox's PATH", tools.program))
    });
    let (program, tool_socket) = offered.transpose()?.unzip();
    steps.extend(program);
    sys::restrict_mounts(root.as_fd(), mount::READ_ONLY).context("make the host's files read-only")?;
    Ok((Prepared(steps), tool_socket))
}

impl Prepared {
    /// Returns what should now be seen at each path.
    pub fn attach(self) -> Result<BTreeMap<AbsPath, Attached>, SetupError> {
        let mut seen = BTreeMap::new();
        for Step { path, mount, shown } in self.0 {
            let attached = mount.attach(&path).context(format_args!("mount {path}"))?;
            if shown {
                seen.insert(path, attached);
            }
        }
        Ok(seen)
    }
}

fn make(
    path: &AbsPath,
    mount: &Mount,
    scratch: &mut Scratch,
    devices: &Devices,
    premises: &mut Premises,
) -> io::Result<Vec<Step>> {
    let one = |mount: Detached| vec![Step::shown(path, mount)];
    let is_host_device = super::devices::is_host_device(path);
    match &mount.kind {
        MountKind::ReadOnly => premises.note(path)?,
        MountKind::Writable { pins } => pins.iter().chain([path]).try_for_each(|path| premises.note(path))?,
        _ => {}
    }
    Ok(match &mount.kind {
        MountKind::ReadOnly if path.parent().is_none() => Vec::new(),
        MountKind::ReadOnly | MountKind::Writable { .. } if is_host_device => {
            one(Detached::copy_of(path, mount::DEVICE)?)
        }
        MountKind::ReadOnly => one(Detached::copy_of(path, mount::READ_ONLY)?),
        MountKind::Writable { pins } => {
            let mut steps = pin(path, pins, devices)?;
            let place = if path.parent().is_none() { 0 } else { steps.len() };
            steps.insert(place, Step::shown(path, Detached::copy_of(path, mount::WRITABLE)?));
            steps
        }
        MountKind::Veil { hidden } => veil::prepare(scratch, path, hidden, &mount.stubs, premises)?,
        MountKind::BlankFile => one(Detached::copy_of(&devices.staged(BLANK_FILE), mount::READ_ONLY)?),
        MountKind::Text(content) => {
            let file = scratch.folder()?.join("text");
            fs::write(&file, content)?;
            one(Detached::copy_of(&file, mount::READ_ONLY)?)
        }
        MountKind::BlankFolder => {
            let folder = scratch.folder()?;
            make_stubs(&folder, path, &mount.stubs)?;
            one(Detached::copy_of(&folder, mount::READ_ONLY)?)
        }
        MountKind::Private => {
            let folder = scratch.folder()?;
            fs::set_permissions(&folder, Permissions::from_mode(0o1777))?;
            make_stubs(&folder, path, &mount.stubs)?;
            one(Detached::copy_of(&folder, mount::WRITABLE)?)
        }
        MountKind::StandIn(folder) => {
            make_stubs(folder, path, &mount.stubs)?;
            one(Detached::copy_of(folder, mount::WRITABLE)?)
        }
        MountKind::Devices => {
            make_stubs(&devices.folder, path, &mount.stubs)?;
            let mut steps = one(Detached::copy_of(&devices.folder, mount::READ_ONLY)?);
            steps.extend(devices.nodes()?);
            steps
        }
        MountKind::Processes => {
            // Root needs no capability to write much of `/proc/sys`, or to change modes in `/proc` for
            // the whole machine.
            let access =
                if rustix::process::geteuid().is_root() { mount::READ_ONLY } else { mount::WRITABLE };
            one(Detached::create("proc", &[], access | MountAttrFlags::MOUNT_ATTR_NOEXEC)?)
        }
    })
}

/// The kernel refuses to move or remove an entry that is a mount point anywhere in the namespace. A
/// visible mount would also break renames across it, so the pins go on a copy of `folder` that the
/// writable copy then covers.
fn pin(folder: &AbsPath, pins: &BTreeSet<AbsPath>, devices: &Devices) -> io::Result<Vec<Step>> {
    let mut steps = Vec::new();
    // Pivoting into a new root would discard a covered copy of `/`; that one goes where `/proc` covers it.
    let base = if folder.parent().is_none() { AbsPath::from_root("/proc") } else { folder.clone() };
    if pins.is_empty() {
        return Ok(steps);
    }
    steps.push(Step::covered(&base, Detached::copy_of(folder, mount::READ_ONLY)?));
    for pin in pins.iter().rev() {
        let blank = if pin.symlink_metadata()?.is_dir() { BLANK_FOLDER } else { BLANK_FILE };
        let mount = Detached::copy_of(&devices.staged(blank), mount::READ_ONLY)?;
        steps.push(Step::covered(&base.join(pin.relative_to(folder)), mount));
    }
    Ok(steps)
}
