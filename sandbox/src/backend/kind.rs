//! The list of backends.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::host::LANDLOCK_RENAMES;
use crate::plan::{HostFacts, Plan, WriteRules};

/// The mechanism that enforces a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    /// Linux namespaces that Airlock creates, with Landlock and seccomp.
    Namespaces,
    /// Linux namespaces that the system's bubblewrap creates, with Landlock and seccomp.
    Bwrap,
    /// Landlock and seccomp, without namespaces.
    Landlock,
    /// The sandbox of macOS.
    Seatbelt,
    /// No sandbox: the machine itself is the boundary.
    None,
}

impl Backend {
    /// The backends that `auto` may select, strongest first. On any machine, each backend has at least the gaps of the
    /// backend before it.
    pub const SANDBOXES: [Self; 4] = [Self::Namespaces, Self::Bwrap, Self::Landlock, Self::Seatbelt];

    /// The backend's name in a policy.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Bwrap => "bwrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::None => "none",
        }
    }

    /// The backend with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::SANDBOXES.into_iter().chain([Self::None]).find(|backend| backend.name() == name)
    }

    /// The backend's name in session lists and in the audit log.
    pub const fn label(self) -> &'static str {
        match self {
            Self::None => "outer-boundary",
            _ => self.name(),
        }
    }

    /// Whether the backend's sandboxes have their own mounts, network and process ids.
    pub const fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces | Self::Bwrap)
    }

    /// Whether the backend exists on this operating system.
    pub const fn is_native(self) -> bool {
        match self {
            Self::None => true,
            Self::Seatbelt => cfg!(target_os = "macos"),
            Self::Namespaces | Self::Bwrap | Self::Landlock => !cfg!(target_os = "macos"),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A backend that a probe has found to work on this machine, and what that backend can do here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackendSupport {
    /// The backend.
    pub backend: Backend,
    /// Whether Airlock has capabilities in the sandbox's namespaces. Airlock needs them to accept connections on every
    /// port there, and to mount files later.
    pub can_join_namespaces: bool,
    /// Whether a broker can intercept the sandbox's system calls, and read their arguments.
    pub can_intercept_calls: bool,
}

impl BackendSupport {
    /// Whether the write broker works on a kernel with this Landlock version. It relies on Landlock to refuse the
    /// changes that it does not make itself.
    pub fn has_write_broker(self, landlock: u32) -> bool {
        self.can_intercept_calls && landlock >= LANDLOCK_RENAMES
    }

    /// Completes `host` with what this backend can do.
    pub fn describe_to(self, host: &mut HostFacts) {
        host.lacks_broker = !self.has_write_broker(host.landlock());
        host.has_overlays = self.backend == Backend::Namespaces;
    }

    /// The rules for the write broker of a sandbox with `plan`, if that sandbox has one.
    pub fn write_rules(self, plan: &Plan) -> Option<&WriteRules> {
        (self.has_write_broker(plan.landlock)
            && (!plan.writes.roots.is_empty() || plan.writes.layer.is_some()))
        .then_some(&plan.writes)
    }
}
