//! The backends, what each can do on this machine, and what it leaves unenforced of a plan.

mod gap;

use std::fmt;

use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub(crate) use self::gap::unpinned_by_bwrap;
pub use self::gap::{Gap, GapKind, Needs};
use crate::launch::{SetupError, SetupErrorKind};

/// What enforces a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    /// Linux's namespaces, with Landlock and seccomp.
    Namespaces,
    /// The same, set up by the system's bubblewrap.
    Bwrap,
    /// Landlock and seccomp alone.
    Landlock,
    /// The sandbox of macOS.
    Seatbelt,
    /// Nothing: the machine is the boundary.
    None,
}

impl Backend {
    /// Those that `auto` may take, strongest first. On any machine, each has all the gaps of the one before it.
    pub const SANDBOXES: [Self; 4] = [Self::Namespaces, Self::Bwrap, Self::Landlock, Self::Seatbelt];

    /// As a policy writes it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Bwrap => "bwrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::None => "none",
        }
    }

    /// The reverse of [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::SANDBOXES.into_iter().chain([Self::None]).find(|backend| backend.name() == name)
    }

    /// As lists and the log show it.
    pub const fn label(self) -> &'static str {
        if matches!(self, Self::None) { "outer-boundary" } else { self.name() }
    }

    /// Whether its sandboxes have mounts, a network and process ids of their own.
    pub const fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces | Self::Bwrap)
    }

    /// Whether it is meant for this operating system.
    pub const fn is_native(self) -> bool {
        matches!(self, Self::None) || matches!(self, Self::Seatbelt) == cfg!(target_os = "macos")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A backend that has been seen to work here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ability {
    /// Which.
    pub backend: Backend,
    /// Whether Airlock has rights in its namespaces: to answer on any port there, and to protect a path again.
    pub joins: bool,
}

/// The backend to use, and why no stronger one is.
#[derive(Debug, Clone)]
pub struct Choice {
    /// `None` if none works.
    pub ability: Option<Ability>,
    /// Those that were tried first.
    pub failed: Vec<(Backend, SetupError)>,
}

impl Choice {
    /// The one that is `wanted`, or else the strongest that `probe` finds working.
    pub fn make(
        wanted: Option<Backend>,
        mut probe: impl FnMut(Backend) -> Result<Ability, SetupError>,
    ) -> Self {
        let mut failed = Vec::new();
        let usual = Backend::SANDBOXES.into_iter().filter(|backend| wanted.is_none() && backend.is_native());
        for backend in wanted.into_iter().chain(usual) {
            match probe(backend) {
                Ok(ability) => return Self { ability: Some(ability), failed },
                Err(error) => failed.push((backend, error)),
            }
            // A passing shortage is no reason for a weaker boundary.
            if failed.iter().any(|(_, error)| error.kind == SetupErrorKind::Busy) {
                break;
            }
        }
        Self { ability: None, failed }
    }

    /// A line for each backend that does not work.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.failed
            .iter()
            .map(|(backend, error)| format!("the {backend} backend does not work here: {error}"))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use airlock_base::Context;

    use super::*;

    #[test]
    fn auto_passes_over_a_backend_that_is_forbidden_but_not_one_that_is_short_of_memory() {
        let choose = |error| {
            let probe = |backend| match backend {
                Backend::Namespaces => Ok(Err(std::io::Error::from_raw_os_error(error)).context("fork")?),
                _ => Ok(Ability { backend, joins: true }),
            };
            Choice::make(None, probe).ability.map(|ability| ability.backend)
        };
        assert_eq!([libc::EPERM, libc::ENOMEM].map(choose), [Some(Backend::Bwrap), None]);
    }
}
