//! Finds the gaps: the parts of a plan that a backend cannot enforce. A rule that has nothing to protect causes no gap.

use std::collections::BTreeSet;
use std::{fmt, io};

use airlock_base::AbsPath;
use rustix::process::geteuid;

use super::kind::{Backend, BackendSupport};
use crate::plan::builtin_paths::is_in_dev_or_proc;
use crate::plan::host::{LANDLOCK_RENAMES, LANDLOCK_SCOPES};
use crate::plan::{FsPolicy, HostFacts, Plan, Visibility};

/// What a sandbox requires of its backend, besides the file system.
#[derive(Debug, Clone, Copy, Default)]
pub struct Requirements {
    /// The sandbox may reach at least one network host.
    pub network: bool,
    /// The sandbox has resource limits.
    pub resources: bool,
}

/// The kinds of gap, from the most serious to the least serious.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GapKind {
    /// A path that should be hidden is accessible.
    Exposed,
    /// A path that should be read-only is writable.
    Writable,
    /// A path that should stay in place can be moved or removed.
    Movable,
    /// There is no write broker, so changes in writable folders are not judged by name.
    Unbrokered,
    /// A path is not hidden again when it is created or replaced.
    Unguarded,
    /// The kernel lacks a usable version of Landlock.
    NoLandlock,
    /// Processes outside the sandbox can be signalled.
    Signals,
    /// The user is root, and so can change the mode of any file.
    Root,
    /// The user is root, and so can read the files that only root can.
    RootFiles,
    /// The metadata of hidden files is visible.
    Names,
    /// The metadata of the user's files can be changed.
    Attributes,
    /// The host's processes are visible.
    Processes,
    /// Shared memory is shared with the host.
    SharedMemory,
    /// Servers listen on the host's loopback interface.
    Servers,
    /// There is no private `/tmp`.
    Temporary,
    /// The network is reachable only for programs that use the proxy.
    ProxyOnly,
    /// Some files that the host creates after the launch are unreadable.
    StaleFiles,
    /// The session's versions of held files cannot be mounted.
    Held,
    /// Files cannot be moved between folders.
    Renames,
    /// Resource limits are not enforced.
    Resources,
}

impl GapKind {
    /// The name that the user sees. It is also stored when the user accepts a gap, so it must not change.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exposed => "exposed",
            Self::Writable => "writable",
            Self::Movable => "movable",
            Self::Unbrokered => "unbrokered",
            Self::Unguarded => "unguarded",
            Self::NoLandlock => "no-landlock",
            Self::Signals => "signals",
            Self::Root => "root",
            Self::RootFiles => "root-files",
            Self::Names => "names",
            Self::Attributes => "attributes",
            Self::Processes => "processes",
            Self::SharedMemory => "shared-memory",
            Self::Servers => "servers",
            Self::Temporary => "temporary",
            Self::ProxyOnly => "proxy-only",
            Self::StaleFiles => "stale-files",
            Self::Held => "held",
            Self::Renames => "renames",
            Self::Resources => "resources",
        }
    }

    /// The explanation that the user sees.
    pub const fn description(self) -> &'static str {
        match self {
            Self::Exposed => "should be hidden, but can be read",
            Self::Writable => "should be read-only, but can be changed",
            Self::Movable => "can be moved or removed",
            Self::Unbrokered => {
                "no change is held for review, so the session can leave files that the host runs; git's \
                 configuration is read-only; rules that limit writing cover only paths that exist now, and \
                 the folders above a restricted path can be moved"
            }
            Self::Unguarded => {
                "a secret that appears later stays readable, as does a replaced one in a writable folder"
            }
            Self::NoLandlock => {
                "the host's named pipes and new sockets are within reach, and a standard stream can be \
                 reopened with more rights"
            }
            Self::Signals => {
                "your other processes can be signalled and killed, and by killing its keeper a process \
                 outlives the session, with no network"
            }
            Self::Root => "any file of the system can be made setuid, or writable for other users",
            Self::RootFiles => "files that only root can read, such as /etc/shadow, can be read",
            Self::Names => "the names, sizes and extended attributes of hidden files are visible",
            Self::Attributes => {
                "your files' modes, times, ACLs and extended attributes can be changed, so a hidden one can \
                 be opened to other users"
            }
            Self::Processes => {
                "the host's processes and their arguments are visible, and yours can be slowed"
            }
            Self::SharedMemory => "/dev/shm, System V IPC and message queues are the host's",
            Self::Servers => {
                "a server inside takes a port of the host's loopback, where every user can reach it; UDP and \
                 abstract sockets do not work"
            }
            Self::Temporary => "/tmp is closed, and only $TMPDIR is private",
            Self::ProxyOnly => "a program that ignores HTTPS_PROXY reaches no host",
            Self::StaleFiles => {
                "beside a hidden path, a file that the host creates or replaces is unreadable until the next \
                 launch"
            }
            Self::Held => "the session does not see its own change to a held file until you accept it",
            Self::Renames => "nothing can be moved or linked from one folder to another",
            Self::Resources => "memory and the number of processes are not limited",
        }
    }
}

/// One part of a plan that the backend does not enforce.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    /// What is not enforced.
    pub kind: GapKind,
    /// The affected path, if the gap concerns one path.
    pub path: Option<AbsPath>,
}

impl Gap {
    fn at(kind: GapKind, path: &AbsPath) -> Self {
        Self { kind, path: Some(path.clone()) }
    }

    /// The text that is stored when the user accepts this gap for `backend`.
    pub fn key(&self, backend: Backend) -> String {
        let name = self.kind.name();
        match &self.path {
            Some(path) => format!("{backend} {name} {path}"),
            None => format!("{backend} {name}"),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.kind.name();
        let description = self.kind.description();
        match &self.path {
            Some(path) if self.kind == GapKind::Attributes => write!(out, "{name}: in {path}, {description}"),
            Some(path) => write!(out, "{name}: {path} {description}"),
            None => write!(out, "{name}: {description}"),
        }
    }
}

impl BackendSupport {
    /// A short description of the backend's gaps on a kernel with this Landlock version, for `airlock doctor`.
    pub fn summary(self, landlock: u32) -> &'static str {
        match self.backend {
            Backend::Landlock | Backend::None => {
                "always with gaps, which `airlock explain --sandbox landlock` lists"
            }
            Backend::Seatbelt => {
                "with gaps: no change is held for review, and memory and processes are not limited"
            }
            _ if landlock < LANDLOCK_RENAMES => {
                "with a gap: the kernel lacks Landlock 2 (Linux 5.19, and landlock in the lsm= boot parameter)"
            }
            _ if !self.can_intercept_calls => {
                "with a gap: the write broker cannot run, so no change is held for review"
            }
            _ if !self.can_join_namespaces => "with gaps: Airlock may not join its namespaces",
            Backend::Bwrap if geteuid().is_root() => {
                "with gaps for root: its own files, and the modes of devices"
            }
            _ => "with no gaps",
        }
    }

    /// The gaps of a whole session: those of the agent's `plan`, and those of the `tools`, which start in `workspace`.
    /// A tool whose plan cannot be made is skipped, because that error is reported when the tool is called.
    pub fn gaps_with_tools(
        self,
        plan: &Plan,
        requirements: Requirements,
        tools: &[FsPolicy],
        workspace: &AbsPath,
    ) -> io::Result<Vec<Gap>> {
        let mut gaps = BTreeSet::from_iter(self.gaps(plan, requirements));
        if !tools.is_empty() {
            let mut host = HostFacts::probe_with_max_landlock(plan.landlock)?;
            self.describe_to(&mut host);
            for tool_policy in tools {
                if let Ok(tool_plan) = Plan::new(tool_policy, workspace, &host) {
                    gaps.extend(self.gaps(&tool_plan, requirements));
                }
            }
        }
        Ok(gaps.into_iter().collect())
    }

    /// Whether the backend's gaps depend on the paths in a plan.
    pub fn has_gaps_by_path(self) -> bool {
        matches!(self.backend, Backend::Bwrap | Backend::Landlock)
    }

    /// The gaps of one sandbox, the most serious first.
    pub fn gaps(self, plan: &Plan, requirements: Requirements) -> Vec<Gap> {
        let general_gaps = self.general_gaps(plan, requirements).into_iter();
        let mut gaps: BTreeSet<Gap> = general_gaps.map(|kind| Gap { kind, path: None }).collect();
        match self.backend {
            Backend::Landlock => gaps.extend(landlock_path_gaps(plan, self.has_write_broker(plan.landlock))),
            // Bubblewrap cannot make a device node read-only and keep the device usable.
            Backend::Bwrap if geteuid().is_root() => {
                gaps.insert(Gap::at(GapKind::Attributes, &AbsPath::from_root("/dev")));
            }
            _ => {}
        }
        gaps.into_iter().collect()
    }

    /// The gaps that do not concern one particular path.
    fn general_gaps(self, plan: &Plan, requirements: Requirements) -> Vec<GapKind> {
        use GapKind::*;
        let needs_guard = !plan.guard.is_empty();
        let has_broker = self.has_write_broker(plan.landlock);
        let is_unbrokered = !has_broker && !plan.writes.roots.is_empty();
        let hides_versions = has_broker && !self.can_join_namespaces && !plan.writes.holding_roots.is_empty();
        let conditions: &[(GapKind, bool)] = match self.backend {
            Backend::Namespaces | Backend::Bwrap => &[
                (NoLandlock, plan.landlock < LANDLOCK_RENAMES),
                (RootFiles, plan.shows_root_files),
                (Unbrokered, is_unbrokered),
                (Held, hides_versions),
                (Unguarded, !self.can_join_namespaces && needs_guard),
                (ProxyOnly, !self.can_join_namespaces && requirements.network),
            ],
            Backend::Landlock => &[
                (Unbrokered, is_unbrokered),
                (Held, hides_versions),
                (Unguarded, needs_guard),
                (Signals, plan.landlock < LANDLOCK_SCOPES),
                (Root, geteuid().is_root()),
                (RootFiles, plan.shows_root_files),
                (Names, true),
                (Attributes, true),
                (Processes, true),
                (SharedMemory, true),
                (Servers, true),
                (Temporary, plan.view.at(&AbsPath::from_root("/tmp")) == Visibility::Private),
                (ProxyOnly, requirements.network),
                (StaleFiles, true),
                (Renames, plan.landlock < LANDLOCK_RENAMES),
            ],
            Backend::Seatbelt => &[(Unbrokered, is_unbrokered), (Resources, requirements.resources)],
            Backend::None => &[],
        };
        conditions.iter().filter(|(_, applies)| *applies).map(|(kind, _)| *kind).collect()
    }
}

/// Landlock rules only add rights, so no path beneath a writable folder can have fewer rights than that folder. The
/// write broker makes up for that, except for reading.
fn landlock_path_gaps(plan: &Plan, has_broker: bool) -> Vec<Gap> {
    let view = &plan.view;
    let is_beneath_writable = |path: &AbsPath| view.writable().any(|folder| path.is_beneath(folder));
    // The `landlock` backend makes all of the host's `/dev/shm` writable.
    let shared_memory = AbsPath::from_root("/dev/shm");

    let mut gaps = Vec::new();
    for (path, entry) in view.entries.iter().filter(|(_, entry)| entry.kind.exists()) {
        let kind = match entry.visibility {
            Visibility::Hidden | Visibility::Private => GapKind::Exposed,
            Visibility::ReadOnly if has_broker && plan.writes.covers(path) => continue,
            Visibility::ReadOnly => GapKind::Writable,
            Visibility::Writable => continue,
        };
        let needs_own_mount = entry.visibility != view.enclosing(path) && !is_in_dev_or_proc(path);
        if (needs_own_mount && is_beneath_writable(path)) || path.is_beneath(&shared_memory) {
            gaps.push(Gap::at(kind, path));
        }
    }
    let git_configs = plan.secrets.keys().filter(|path| view.at(path).shows_host());
    gaps.extend(git_configs.map(|path| Gap::at(GapKind::Exposed, path)));
    for path in view.unmovable().filter(|_| !has_broker) {
        if view.at(path) == Visibility::Writable
            && path.symlink_metadata().is_ok()
            && is_beneath_writable(path)
        {
            gaps.push(Gap::at(GapKind::Movable, path));
        }
    }
    gaps
}
