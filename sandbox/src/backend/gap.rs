//! What a backend cannot enforce of a plan. A rule counts only where it has something to protect.

use std::collections::BTreeSet;
use std::{fmt, io};

use airlock_base::AbsPath;

use super::{Ability, Backend};
use crate::host::{LANDLOCK_RENAMES, LANDLOCK_SCOPES};
use crate::{FsPolicy, Host, MountKind, Plan, Visibility};

/// What a sandbox asks for beyond its files.
#[derive(Debug, Clone, Copy, Default)]
pub struct Needs {
    /// It may reach some host.
    pub network: bool,
    /// It has resource limits.
    pub resources: bool,
}

/// A kind of gap. [`GapKind::words`] says what each is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum GapKind {
    Exposed,
    Writable,
    Movable,
    Unguarded,
    NoLandlock,
    Signals,
    Root,
    Names,
    Attributes,
    Processes,
    SharedMemory,
    Servers,
    Temporary,
    ProxyOnly,
    StaleFiles,
    Renames,
    Resources,
}

impl GapKind {
    /// Its name, which is stored with an acceptance, and what it means.
    pub const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Exposed => ("exposed", "should be hidden, but can be read and changed"),
            Self::Writable => ("writable", "should be read-only, but can be changed"),
            Self::Movable => ("movable", "can be moved or removed"),
            Self::Unguarded => (
                "unguarded",
                "in a writable folder, a protected path that appears or is replaced later stays unprotected",
            ),
            Self::NoLandlock => (
                "no-landlock",
                "the host's named pipes and new sockets are within reach, and a standard stream can be reopened with more rights",
            ),
            Self::Signals => (
                "signals",
                "your other processes can be signalled and killed, and by killing its keeper a process outlives the session, with no network",
            ),
            Self::Root => ("root", "any file of the system can be made setuid, or writable for other users"),
            Self::Names => ("names", "the names, sizes and extended attributes of hidden files show"),
            Self::Attributes => (
                "attributes",
                "your files' modes, times, ACLs and extended attributes can be changed, so a hidden one can be opened to other users",
            ),
            Self::Processes => {
                ("processes", "the host's processes and their arguments show, and yours can be slowed")
            }
            Self::SharedMemory => {
                ("shared-memory", "/dev/shm, System V IPC and message queues are the host's")
            }
            Self::Servers => (
                "servers",
                "a server inside takes a port of the host's loopback, where every user can reach it; UDP and abstract sockets do not work",
            ),
            Self::Temporary => ("temporary", "/tmp is closed, and only $TMPDIR is private"),
            Self::ProxyOnly => ("proxy-only", "a program that ignores HTTPS_PROXY reaches no host"),
            Self::StaleFiles => (
                "stale-files",
                "beside a hidden path, a file that the host creates or replaces is unreadable until the next launch",
            ),
            Self::Renames => ("renames", "nothing can be moved or linked from one folder to another"),
            Self::Resources => ("resources", "memory and the number of processes are not limited"),
        }
    }
}

/// One thing that is not enforced.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    /// What.
    pub kind: GapKind,
    /// Where, if it concerns one path.
    pub path: Option<AbsPath>,
}

impl Gap {
    /// What an acceptance of it is stored as.
    pub fn key(&self, backend: Backend) -> String {
        let path = self.path.as_ref().map(|path| format!(" {path}"));
        format!("{backend} {}{}", self.kind.words().0, path.unwrap_or_default())
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, meaning) = self.kind.words();
        match &self.path {
            Some(path) if self.kind == GapKind::Attributes => write!(out, "{name}: in {path}, {meaning}"),
            Some(path) => write!(out, "{name}: {path} {meaning}"),
            None => write!(out, "{name}: {meaning}"),
        }
    }
}

impl Ability {
    /// How well it does, in a few words.
    pub fn summary(self, landlock: u32) -> &'static str {
        match self.backend {
            Backend::Landlock | Backend::None => {
                "always with gaps, which `airlock explain --sandbox landlock` lists"
            }
            Backend::Seatbelt => "with no gaps, but for limits on memory and processes",
            _ if landlock < LANDLOCK_RENAMES => {
                "with a gap: the kernel lacks Landlock 2 (Linux 5.19, and landlock in the lsm= boot parameter)"
            }
            _ if !self.joins => "with gaps: Airlock may not join its namespaces",
            Backend::Bwrap if rustix::process::geteuid().is_root() => {
                "with a gap for root: the modes of devices"
            }
            _ => "with no gaps",
        }
    }

    /// Those of a session: of its agent's `plan`, and of its `tools`, which start in `workspace`. A tool that has no plan
    /// says so when it is called.
    pub fn gaps_with_tools(
        self,
        plan: &Plan,
        needs: Needs,
        tools: &[FsPolicy],
        workspace: &AbsPath,
    ) -> io::Result<Vec<Gap>> {
        let mut gaps = BTreeSet::from_iter(self.gaps(plan, needs));
        if !tools.is_empty() {
            let host = Host::probe_as(plan.landlock)?;
            gaps.extend(
                tools
                    .iter()
                    .flat_map(|files| Plan::new(files, workspace, &host))
                    .flat_map(|plan| self.gaps(&plan, needs)),
            );
        }
        Ok(gaps.into_iter().collect())
    }

    /// Whether its gaps depend on a plan's paths.
    pub fn has_gaps_by_path(self) -> bool {
        matches!(self.backend, Backend::Bwrap | Backend::Landlock)
    }

    /// The gravest first.
    pub fn gaps(self, plan: &Plan, needs: Needs) -> Vec<Gap> {
        use GapKind::*;
        let (mut gaps, is_guarded) = (BTreeSet::new(), !plan.guard.is_empty());
        let kinds: &[(GapKind, bool)] = match self.backend {
            Backend::Namespaces | Backend::Bwrap => &[
                (NoLandlock, plan.landlock < LANDLOCK_RENAMES),
                (Unguarded, !self.joins && is_guarded),
                (ProxyOnly, !self.joins && needs.network),
            ],
            Backend::Landlock => &[
                (Unguarded, is_guarded),
                (Signals, plan.landlock < LANDLOCK_SCOPES),
                (Root, rustix::process::geteuid().is_root()),
                (Names, true),
                (Attributes, true),
                (Processes, true),
                (SharedMemory, true),
                (Servers, true),
                (Temporary, plan.view.at(&AbsPath::from_root("/tmp")) == Visibility::Private),
                (ProxyOnly, needs.network),
                (StaleFiles, true),
                (Renames, plan.landlock < LANDLOCK_RENAMES),
            ],
            Backend::Seatbelt => &[(Resources, needs.resources)],
            Backend::None => &[],
        };
        gaps.extend(
            kinds.iter().filter(|(_, is_there)| *is_there).map(|(kind, _)| Gap { kind: *kind, path: None }),
        );
        let at = |(kind, path): (GapKind, &AbsPath)| Gap { kind, path: Some(path.clone()) };
        if self.backend == Backend::Landlock {
            gaps.extend(beneath_writable(plan).chain(in_shared_memory(plan)).map(at));
        }
        if self.backend == Backend::Bwrap {
            gaps.extend(unpinned_by_bwrap(plan).map(|path| at((Movable, path))));
            // It cannot make a device's node read-only and leave the device usable.
            gaps.extend(
                rustix::process::geteuid().is_root().then(|| at((Attributes, &AbsPath::from_root("/dev")))),
            );
        }
        gaps.into_iter().collect()
    }
}

/// Landlock's rights only add up, so nothing beneath a writable folder can have fewer.
fn beneath_writable(plan: &Plan) -> impl Iterator<Item = (GapKind, &AbsPath)> {
    let view = &plan.view;
    let is_beneath = |path: &AbsPath| view.writable().any(|folder| path.is_beneath(folder));
    let changes = view
        .entries
        .iter()
        .filter(|(path, entry)| entry.found.exists() && entry.visibility != view.around(path));
    let protected =
        changes.filter(|(path, _)| !crate::view::OWN_FOLDERS.iter().any(|own| path.starts_with(own)));
    let protected = protected.filter_map(|(path, entry)| Some((lost(entry.visibility)?, path)));
    let anchored = view
        .anchored
        .iter()
        .filter(|path| view.at(path) == Visibility::Writable && path.symlink_metadata().is_ok());
    protected.chain(anchored.map(|path| (GapKind::Movable, path))).filter(move |(_, path)| is_beneath(path))
}

/// The host's `/dev/shm` is writable as a whole.
fn in_shared_memory(plan: &Plan) -> impl Iterator<Item = (GapKind, &AbsPath)> {
    let named = plan
        .view
        .entries
        .iter()
        .filter(|(path, entry)| path.is_beneath(&AbsPath::from_root("/dev/shm")) && entry.found.exists());
    named.filter_map(|(path, entry)| Some((lost(entry.visibility)?, path)))
}

fn lost(visibility: Visibility) -> Option<GapKind> {
    match visibility {
        Visibility::Hidden | Visibility::Private => Some(GapKind::Exposed),
        Visibility::ReadOnly => Some(GapKind::Writable),
        Visibility::Writable => None,
    }
}

/// Bubblewrap follows a symlink rather than mount on it, and keeps nothing beneath a covered `/`.
pub(crate) fn unpinned_by_bwrap(plan: &Plan) -> impl Iterator<Item = &AbsPath> {
    let pins = plan.mounts.iter().filter_map(|(point, mount)| match &mount.kind {
        MountKind::Writable { pins } => {
            Some(pins.iter().filter(|pin| point.parent().is_none() || pin.is_symlink()))
        }
        _ => None,
    });
    pins.flatten().chain(plan.mounts.keys().filter(|point| point.is_symlink()))
}
