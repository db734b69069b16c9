//! Landlock, behind the mounts. It closes what mounts leave open: connecting to the host's sockets,
//! writing to its named pipes, reopening an inherited descriptor with more rights, and reading a
//! folder that the host puts in the place of a veiled one. Without namespaces it does all that it can alone.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use airlock_base::{AbsPath, Context};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use super::mount::locate;
use super::premises::Premises;
use crate::host::LANDLOCK_RENAMES;
use crate::launch::{SetupError, TOOL_SOCKET};
use crate::own_devices::NODES;
use crate::process::stdio::Stdio;
use crate::relocation::{OwnFolder, Relocation};
use crate::{MountKind, Plan};

const NEWEST: u32 = crate::host::LANDLOCK_RESOLVES_UNIX;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
const USE_FILE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

pub fn behind_mounts(
    plan: &Plan,
    has_tool_socket: bool,
    premises: &mut Premises,
) -> Result<Option<Rules>, SetupError> {
    // That is a gap, which has been accepted.
    if plan.landlock < LANDLOCK_RENAMES {
        return Ok(None);
    }
    let mut rules = Rules::new(plan.landlock).context("create the Landlock ruleset")?;
    // A socket made inside needs no right; a host socket in a writable folder must not get one.
    let write = BitFlags::<AccessFs>::all() & !AccessFs::ResolveUnix;
    let veils: Vec<&AbsPath> = plan
        .mounts
        .iter()
        .filter(|(_, mount)| matches!(mount.kind, MountKind::Veil { .. }))
        .map(|(path, _)| path)
        .collect();

    rules.allow_path(Path::new("/"), AccessFs::ReadDir.into())?;
    for (path, mount) in &plan.mounts {
        match mount.kind {
            MountKind::ReadOnly => rules.allow_around(path, &veils, false, premises)?,
            MountKind::Veil { .. } | MountKind::Text(_) => rules.allow_path(path, READ)?,
            MountKind::Writable { .. } | MountKind::Private | MountKind::StandIn(_) => {
                rules.allow_path(path, write)?
            }
            MountKind::Devices | MountKind::Processes => rules.allow_path(path, READ | USE_FILE)?,
            MountKind::BlankFolder | MountKind::BlankFile => {}
        }
    }
    let tool_socket = has_tool_socket.then_some(Path::new(TOOL_SOCKET));
    for socket in plan.sockets.iter().map(|socket| &**socket).chain(tool_socket) {
        rules.allow_path(socket, AccessFs::ResolveUnix.into())?;
    }
    Ok(Some(rules))
}

/// The whole plan by Landlock alone, with `own` folders and a `program` besides. Listing is allowed everywhere, as
/// programs list the folders above their own.
pub fn restrict_alone(
    plan: &Plan,
    own: &OwnFolder,
    moved: &Relocation,
    program: Option<&AbsPath>,
    stdio: &Stdio,
) -> Result<(), SetupError> {
    if plan.landlock == 0 {
        let error = SetupError::new("apply Landlock", "this kernel has none");
        return Err(error.advise("it takes Linux 5.13 or later, with landlock in the lsm= boot parameter"));
    }
    let mut rules = Rules::new(plan.landlock).context("create the Landlock ruleset")?;
    let closed = plan.mounts.iter().flat_map(|(path, mount)| match &mount.kind {
        MountKind::Veil { hidden } => hidden.iter().collect(),
        MountKind::ReadOnly | MountKind::Writable { .. } | MountKind::Text(_) => Vec::new(),
        _ => vec![path],
    });
    let (closed, write): (Vec<&AbsPath>, _) = (closed.collect(), BitFlags::all() & !AccessFs::ResolveUnix);
    rules.allow_path(Path::new("/"), AccessFs::ReadDir.into())?;
    for (path, mount) in &plan.mounts {
        match mount.kind {
            MountKind::ReadOnly | MountKind::Veil { .. } => {
                rules.allow_around(path, &closed, true, &mut Premises::default())?
            }
            MountKind::Writable { .. } => rules.allow_path(path, write)?,
            MountKind::Processes => rules.allow_path(path, READ)?,
            _ => {}
        }
    }
    let devices = NODES
        .iter()
        .chain(&["ptmx", "shm"])
        .filter_map(|name| Path::new("/dev").join(name).canonicalize().ok());
    for device in devices {
        rules.allow_path(&device, if device.is_dir() { write } else { USE_FILE })?;
    }
    moved.folders.values().try_for_each(|folder| rules.allow_path(folder, write))?;
    program.into_iter().chain([&own.0]).try_for_each(|path| rules.allow_path(path, READ))?;
    rules.enforce(stdio)
}

pub struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn new(version: u32) -> io::Result<Self> {
        let abi = ABI::from(version.min(NEWEST) as i32);
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi)).map_err(io::Error::other)?;
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
        }
        Ok(Self { ruleset: ruleset.create().map_err(io::Error::other)?, abi })
    }

    /// Allows those of `rights` that this version knows and that apply to the kind of file.
    fn allow(&mut self, file: impl AsFd, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let rights = match FileType::from_raw_mode(fstat(&file)?.st_mode) {
            FileType::Directory => rights & AccessFs::from_all(self.abi),
            _ => rights & AccessFs::from_file(self.abi),
        };
        if !rights.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn allow_path(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), SetupError> {
        let allowed = locate(path).and_then(|file| self.allow(file, rights));
        Ok(allowed.context(format_args!("add a Landlock rule for {}", path.display()))?)
    }

    /// Allows reading `path`; but on the way down to a veil, only the entries that are there now. A
    /// veil moves with its folder, and what the host puts in its place must not be readable. With
    /// `are_closed`, those paths themselves are left out.
    fn allow_around(
        &mut self,
        path: &AbsPath,
        veils: &[&AbsPath],
        are_closed: bool,
        premises: &mut Premises,
    ) -> Result<(), SetupError> {
        if !veils.iter().any(|veil| veil.is_beneath(path)) {
            return self.allow_path(path, READ);
        }
        let operation = format_args!("list {path} for Landlock");
        premises.note_entries(path).context(operation)?;
        let entries = match fs::read_dir(path) {
            // What cannot be listed gets no rule, and so stays closed.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            listed => listed.context(operation)?,
        };
        for entry in entries {
            let entry = entry.context(operation)?;
            let path = path.join(entry.file_name());
            if are_closed && veils.contains(&&path) {
                continue;
            }
            if veils.iter().any(|veil| veil.is_beneath(&path)) {
                self.allow_around(&path, veils, are_closed, premises)?;
            } else if !entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                // Likewise for an entry that has vanished, or is a dead network mount.
                let Ok(file) = locate(&path).and_then(|file| Ok(fstat(&file).map(|_| file)?)) else {
                    continue;
                };
                self.allow(file, READ).context(format_args!("add a Landlock rule for {path}"))?;
            }
        }
        Ok(())
    }

    /// Lets `/dev/stdout` and its like reopen a file with the rights that it was opened with.
    fn allow_as_opened(&mut self, stream: impl AsFd) -> io::Result<()> {
        if !matches!(
            FileType::from_raw_mode(fstat(&stream)?.st_mode),
            FileType::RegularFile | FileType::CharacterDevice | FileType::Fifo
        ) {
            return Ok(());
        }
        let rights = match fcntl_getfl(&stream)? & OFlags::RWMODE {
            OFlags::WRONLY => USE_FILE & !AccessFs::ReadFile,
            OFlags::RDWR => USE_FILE,
            _ => AccessFs::ReadFile.into(),
        };
        match self.allow(stream, rights) {
            // Pipes and memfds are on no path. Landlock takes no rule for them and never refuses them.
            Err(error) if has_no_path(&error) => Ok(()),
            other => other,
        }
    }

    pub fn enforce(mut self, stdio: &Stdio) -> Result<(), SetupError> {
        stdio
            .streams()
            .try_for_each(|stream| self.allow_as_opened(stream))
            .context("let Landlock reopen stdio")?;
        let operation = "apply Landlock";
        match self.ruleset.restrict_self().map_err(io::Error::other).context(operation)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(SetupError::new(operation, "the kernel enforces only a part of the ruleset")),
        }
    }
}

fn has_no_path(error: &io::Error) -> bool {
    let first = error.get_ref().map(|inner| inner as &dyn std::error::Error);
    std::iter::successors(first, |error| error.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.raw_os_error() == Some(libc::EBADFD))
}
