//! Extracts from a plan the facts that a Seatbelt profile needs.

use std::collections::BTreeSet;

use airlock_base::{AbsPath, is_dotenv_name};
use serde::{Deserialize, Serialize};

use crate::plan::{Plan, View, Visibility};

/// A port of the host's loopback interface that the sandbox may use.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LoopbackPort {
    /// The sandbox may connect to the port.
    Local(u16),
    /// The sandbox may listen on the port, and connect to it.
    Published(u16),
}

/// The parts of a plan from which the keeper writes a profile. Unlike a mount, a profile's rule also applies to a path
/// that does not exist.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeatbeltRules {
    pub(super) paths: Vec<(AbsPath, Visibility)>,
    /// The paths that must not be moved or removed.
    pub(super) pinned: BTreeSet<AbsPath>,
    /// The symlinks that lead to a granted path.
    pub(super) links: BTreeSet<AbsPath>,
    pub(super) sockets: Vec<AbsPath>,
    /// The paths that are exempt from the patterns for `.env` files and git hooks. `None` if the policy does not build
    /// on the built-in base, in which case the profile has no such patterns.
    pub(super) pattern_exemptions: Option<BTreeSet<AbsPath>>,
    pub(super) ports: Vec<LoopbackPort>,
}

impl SeatbeltRules {
    /// The rules for a sandbox that has the files of `plan` and may use `ports`.
    pub fn new(plan: &Plan, ports: Vec<LoopbackPort>) -> Self {
        let view = &plan.view;
        let mut paths = Vec::new();
        for (path, entry) in &view.entries {
            // A rule cannot widen access to a path that does not exist.
            if entry.kind.exists()
                || !entry.visibility.shows_host()
                || view.enclosing(path) == Visibility::Writable
            {
                paths.push((path.clone(), entry.visibility));
            }
        }
        Self {
            pinned: pinned_paths(view, &paths),
            paths,
            links: view.links.iter().map(|link| link.path.clone()).collect(),
            sockets: plan.sockets.clone(),
            pattern_exemptions: pattern_exemptions(plan),
            ports,
        }
    }
}

/// The protected paths and their ancestors, as far as the sandbox could otherwise move them.
fn pinned_paths(view: &View, paths: &[(AbsPath, Visibility)]) -> BTreeSet<AbsPath> {
    let is_writable = |path: &AbsPath| view.at(path) == Visibility::Writable;
    let protected =
        paths.iter().filter(|(_, visibility)| *visibility != Visibility::Writable).map(|(path, _)| path);
    protected
        .chain(view.unmovable())
        .flat_map(AbsPath::self_and_ancestors)
        .filter(|path| is_writable(path) && path.parent().is_some_and(|parent| is_writable(&parent)))
        .collect()
}

/// The `.env` files that git stores, and the `.env` files and hook folders that a rule grants.
fn pattern_exemptions(plan: &Plan) -> Option<BTreeSet<AbsPath>> {
    let mut exemptions: BTreeSet<AbsPath> =
        plan.guard.dotenv_files_stored_in_git()?.iter().cloned().collect();
    for (path, entry) in &plan.view.entries {
        let matches_pattern = path.file_name().is_some_and(is_dotenv_name) || path.ends_with(".git/hooks");
        if entry.access.grants() && matches_pattern {
            exemptions.insert(path.clone());
        }
    }
    Some(exemptions)
}
