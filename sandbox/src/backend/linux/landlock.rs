//! Builds and enforces the Landlock rules for a plan.
//!
//! In a sandbox with mounts, Landlock denies what the mounts cannot: connecting to the host's sockets, writing to the
//! host's named pipes, reopening an inherited descriptor with more rights, and reading a folder that the host has put
//! in the place of an overlay's folder. In a sandbox without mounts, Landlock enforces as much of the plan as it can.
//!
//! In both, Landlock denies every change in the folders that the write broker serves. The broker has rules of its own,
//! which allow the changes that the policy allows.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use airlock_base::{AbsPath, Context};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use super::preconditions::Preconditions;
use crate::backend::airlock_folder::{AirlockFolder, ToolAccess};
use crate::backend::relocation::Relocation;
use crate::error::SetupError;
use crate::plan::builtin_paths::{CONTAINER_SOCKET, DEV_AND_PROC, DEVICE_NODES, TOOL_SOCKET};
use crate::plan::host::{LANDLOCK_RENAMES, LANDLOCK_RESOLVES_UNIX};
use crate::plan::{MountKind, OverlayMode, Plan, WriteRules};
use crate::sys::linux::mount::open_path;

/// The newest Landlock version whose rights these rules take into account.
const NEWEST_SUPPORTED: u32 = LANDLOCK_RESOLVES_UNIX;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
const USE_FILE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

/// The rights for a writable folder. Connecting to sockets is left out: a socket that the sandbox created needs no
/// right, and a host socket in a writable folder must not get the right.
fn write_rights() -> BitFlags<AccessFs> {
    BitFlags::all() & !AccessFs::ResolveUnix
}

/// The paths that a read rule on one of their ancestors must not cover.
#[derive(Clone, Copy)]
enum Exclusions<'a> {
    /// The mount points of overlays. The rule covers the overlay that is at such a path now, but not a folder that the
    /// host puts there later. (An overlay moves away with the folder that it is mounted on.)
    Overlays(&'a [&'a AbsPath]),
    /// Hidden paths, which get no rule at all.
    Hidden(&'a [&'a AbsPath]),
}

impl Exclusions<'_> {
    fn any_beneath(self, folder: &AbsPath) -> bool {
        let (Self::Overlays(paths) | Self::Hidden(paths)) = self;
        paths.iter().any(|path| path.is_beneath(folder))
    }

    fn hides(self, path: &AbsPath) -> bool {
        matches!(self, Self::Hidden(paths) if paths.contains(&path))
    }
}

/// A Landlock ruleset that is not enforced yet.
pub struct LandlockRules {
    ruleset: RulesetCreated,
    /// The rights that the ruleset denies unless a rule allows them.
    handled: BitFlags<AccessFs>,
    abi: ABI,
}

/// The files and folders that a sandbox may change. `relocation` is for a sandbox without mounts.
pub fn writable_paths(plan: &Plan, relocation: Option<&Relocation>) -> Vec<AbsPath> {
    let mut paths = Vec::new();
    for (path, mount) in &plan.mounts {
        match mount.kind {
            MountKind::Writable | MountKind::Overlay { mode: OverlayMode::Layered, .. } => {
                paths.push(path.clone())
            }
            MountKind::Private | MountKind::StandIn(_) if relocation.is_none() => paths.push(path.clone()),
            _ => {}
        }
    }
    if let Some(relocation) = relocation {
        paths.extend(relocation.folders.values().cloned());
        paths.extend(Path::new("/dev/shm").canonicalize().ok().and_then(AbsPath::new));
    }
    paths
}

impl LandlockRules {
    /// The rules for a sandbox whose mounts are in place. Returns `None` if the kernel has no usable Landlock, which is
    /// a gap that the user has accepted.
    pub fn with_mounts(
        plan: &Plan,
        tools: Option<&ToolAccess>,
        brokered: Option<&WriteRules>,
        preconditions: &mut Preconditions,
    ) -> Result<Option<Self>, SetupError> {
        if plan.landlock < LANDLOCK_RENAMES {
            return Ok(None);
        }
        let mut rules = Self::new(plan.landlock).context("create the Landlock ruleset")?;
        let overlays: Vec<&AbsPath> = plan
            .mounts
            .iter()
            .filter(|(_, mount)| matches!(mount.kind, MountKind::Overlay { .. }))
            .map(|(path, _)| path)
            .collect();

        rules.allow_path(Path::new("/"), AccessFs::ReadDir.into())?;
        for (path, mount) in &plan.mounts {
            match mount.kind {
                MountKind::ReadOnly => {
                    rules.allow_read_except(path, Exclusions::Overlays(&overlays), preconditions)?
                }
                MountKind::Overlay { .. } | MountKind::Text(_) => rules.allow_path(path, READ)?,
                // With the right to write, a process could lower its `oom_score_adj`.
                MountKind::Processes => rules.allow_path(path, READ)?,
                // A rule for all of `/dev` would also cover a workspace in `/dev/shm`.
                MountKind::Devices => {
                    rules.allow_path(path, READ)?;
                    for name in DEVICE_NODES.iter().chain(&["pts"]) {
                        rules.allow_path(&path.join(name), USE_FILE)?;
                    }
                }
                _ => {}
            }
        }
        rules.allow_writing(&writable_paths(plan, None), brokered)?;
        for socket in &plan.sockets {
            rules.allow_path(socket, AccessFs::ResolveUnix.into())?;
        }
        if tools.is_some() {
            rules.allow_path(Path::new(TOOL_SOCKET), AccessFs::ResolveUnix.into())?;
        }
        if tools.is_some_and(|tools| tools.has_containers) {
            rules.allow_path(Path::new(CONTAINER_SOCKET), AccessFs::ResolveUnix.into())?;
        }
        Ok(Some(rules))
    }

    /// The rules for a sandbox that has no mounts. They cover the plan, the folders that the keeper has created, and
    /// the `airlock` program. Listing is allowed everywhere, because programs list the ancestors of their own folders.
    pub fn without_mounts(
        plan: &Plan,
        tools: Option<&ToolAccess>,
        brokered: Option<&WriteRules>,
        airlock_folder: &AirlockFolder,
        relocation: &Relocation,
    ) -> Result<Self, SetupError> {
        if plan.landlock == 0 {
            return Err(SetupError::new("apply Landlock", "this kernel has none")
                .advise("it needs Linux 5.13 or later, with landlock in the lsm= boot parameter"));
        }
        let mut rules = Self::new(plan.landlock).context("create the Landlock ruleset")?;
        let hidden = hidden_host_paths(plan);

        rules.allow_path(Path::new("/"), AccessFs::ReadDir.into())?;
        for (path, mount) in &plan.mounts {
            match mount.kind {
                MountKind::ReadOnly | MountKind::Overlay { .. } => rules.allow_read_except(
                    path,
                    Exclusions::Hidden(&hidden),
                    &mut Preconditions::disabled(),
                )?,
                MountKind::Processes => rules.allow_path(path, READ)?,
                _ => {}
            }
        }
        for name in DEVICE_NODES.iter().chain(&["ptmx"]) {
            if let Ok(device) = Path::new("/dev").join(name).canonicalize() {
                rules.allow_path(&device, USE_FILE)?;
            }
        }
        rules.allow_writing(&writable_paths(plan, Some(relocation)), brokered)?;
        if let Some(tools) = tools {
            rules.allow_path(&tools.program, READ)?;
        }
        rules.allow_path(&airlock_folder.path, READ)?;
        Ok(rules)
    }

    /// The rules for a write broker, which may change the `writable` paths and open ptys. The sandbox enforces its own
    /// rules on top of these, which also lets the broker inspect the sandbox's processes and no others.
    pub fn for_broker(version: u32, writable: &[AbsPath]) -> Result<Self, SetupError> {
        let changes = write_rights() & !(READ | AccessFs::IoctlDev);
        let mut rules = Self::handling(version, changes, BitFlags::empty())
            .context("create the broker's Landlock ruleset")?;
        rules.allow_writing(writable, None)?;
        for folder in DEV_AND_PROC {
            rules.allow_path(Path::new(folder), USE_FILE)?;
        }
        Ok(rules)
    }

    /// Adds rules for the command's standard `streams`, and restricts this thread to the ruleset.
    pub fn enforce(mut self, streams: &[OwnedFd]) -> Result<(), SetupError> {
        for stream in streams {
            self.allow_reopening(stream).context("let Landlock reopen stdio")?;
        }
        let operation = "apply Landlock";
        match self.ruleset.restrict_self().map_err(io::Error::other).context(operation)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(SetupError::new(operation, "the kernel enforces only a part of the ruleset")),
        }
    }

    fn new(version: u32) -> io::Result<Self> {
        Self::handling(version, BitFlags::all(), BitFlags::all())
    }

    /// A ruleset for those of `rights` and `scopes` that this Landlock version defines.
    fn handling(version: u32, rights: BitFlags<AccessFs>, scopes: BitFlags<Scope>) -> io::Result<Self> {
        let abi = ABI::from(version.min(NEWEST_SUPPORTED) as i32);
        let (handled, scopes) = (rights & AccessFs::from_all(abi), scopes & Scope::from_all(abi));
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = ruleset.handle_access(handled).map_err(io::Error::other)?;
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes).map_err(io::Error::other)?;
        }
        Ok(Self { ruleset: ruleset.create().map_err(io::Error::other)?, handled, abi })
    }

    /// Allows changes to `paths`. A folder in which the broker for `brokered` makes the changes is only readable.
    fn allow_writing(&mut self, paths: &[AbsPath], brokered: Option<&WriteRules>) -> Result<(), SetupError> {
        for path in paths {
            let is_brokered = brokered.is_some_and(|rules| rules.is_brokered(path));
            self.allow_path(path, if is_brokered { READ } else { write_rights() })?;
        }
        Ok(())
    }

    /// Allows the subset of `rights` that the ruleset handles and that applies to the type of `file`.
    fn allow(&mut self, file: impl AsFd, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let rights = match FileType::from_raw_mode(fstat(&file)?.st_mode) {
            FileType::Directory => rights & self.handled,
            _ => rights & self.handled & AccessFs::from_file(self.abi),
        };
        if !rights.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn allow_path(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), SetupError> {
        open_path(path)
            .and_then(|file| self.allow(file, rights))
            .context(format_args!("add a Landlock rule for {}", path.display()))?;
        Ok(())
    }

    /// Allows reading beneath `path`. Landlock has no deny rules, so a folder that contains an excluded path gets no
    /// rule itself. Instead, each of that folder's current entries gets a rule.
    fn allow_read_except(
        &mut self,
        path: &AbsPath,
        exclusions: Exclusions<'_>,
        preconditions: &mut Preconditions,
    ) -> Result<(), SetupError> {
        if !exclusions.any_beneath(path) {
            return self.allow_path(path, READ);
        }
        let operation = format_args!("list {path} for Landlock");
        preconditions.record_entries(path).context(operation)?;
        let entries = match fs::read_dir(path) {
            // A folder that cannot be listed gets no rule, and so stays inaccessible.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            result => result.context(operation)?,
        };
        for entry in entries {
            let entry = entry.context(operation)?;
            let child = path.join(entry.file_name());
            if exclusions.hides(&child) {
                continue;
            }
            if exclusions.any_beneath(&child) {
                self.allow_read_except(&child, exclusions, preconditions)?;
                continue;
            }
            if entry.file_type().is_ok_and(|file_type| file_type.is_symlink()) {
                continue;
            }
            // An entry that has vanished, or is an unreachable network mount, gets no rule and stays inaccessible.
            if let Ok(file) = open_path(&child)
                && fstat(&file).is_ok()
            {
                self.allow(file, READ).context(format_args!("add a Landlock rule for {child}"))?;
            }
        }
        Ok(())
    }

    /// Allows reopening `stream`, as through `/dev/stdout`, with no more rights than the stream was opened with.
    fn allow_reopening(&mut self, stream: impl AsFd) -> io::Result<()> {
        let file_type = FileType::from_raw_mode(fstat(&stream)?.st_mode);
        if !matches!(file_type, FileType::RegularFile | FileType::CharacterDevice | FileType::Fifo) {
            return Ok(());
        }
        let rights = match fcntl_getfl(&stream)? & OFlags::RWMODE {
            OFlags::WRONLY => USE_FILE & !AccessFs::ReadFile,
            OFlags::RDWR => USE_FILE,
            _ => AccessFs::ReadFile.into(),
        };
        match self.allow(stream, rights) {
            // Pipes and memfds have no path. Landlock rejects a rule for them, and never denies access to them.
            Err(error) if is_caused_by_ebadfd(&error) => Ok(()),
            result => result,
        }
    }
}

/// The host paths that the plan's mounts would hide or replace.
fn hidden_host_paths(plan: &Plan) -> Vec<&AbsPath> {
    let mut paths = Vec::new();
    for (path, mount) in &plan.mounts {
        match &mount.kind {
            MountKind::Overlay { hidden, .. } => paths.extend(hidden),
            MountKind::ReadOnly | MountKind::Writable | MountKind::Text(_) => {}
            _ => paths.push(path),
        }
    }
    paths
}

fn is_caused_by_ebadfd(error: &io::Error) -> bool {
    let library_error = error.get_ref().map(|inner| inner as &dyn std::error::Error);
    std::iter::successors(library_error, |error| error.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.raw_os_error() == Some(libc::EBADFD))
}
