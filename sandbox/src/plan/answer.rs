//! What a plan means for one path, for `explain`.

use std::io;

use airlock_base::AbsPath;
use airlock_base::resolve::{PathKind, resolve};

use super::{MountKind, Plan};
use crate::{PathRule, Visibility};

/// What a sandbox can do with a path, and why.
#[derive(Debug, Clone)]
pub struct Answer {
    /// Where the path leads.
    pub target: AbsPath,
    /// What the host has there.
    pub found: PathKind,
    /// What the sandbox can do with that.
    pub visibility: Visibility,
    /// The rule that decides. Without one, nothing shows.
    pub rule: Option<PathRule>,
    /// Whether it can be moved or removed.
    pub movable: bool,
    /// The rule names a path that is absent beneath a writable folder, and so holds only once that appears.
    pub holds_later: bool,
}

impl Plan {
    /// Follows `path` as a process in the sandbox would.
    pub fn answer(&self, path: &AbsPath) -> io::Result<Answer> {
        let to = resolve(path)?;
        let view = &self.view;
        // A symlink that the sandbox does not have leads nowhere, whatever its target.
        let is_missing = |link: &&AbsPath| {
            let veiled = view.around(link) == Visibility::ReadOnly && view.at(link) == Visibility::Hidden;
            (veiled || !view.around(link).shows_host()) && view.links.iter().all(|made| made.path != **link)
        };
        let decided_at = to.links.iter().map(|link| &link.path).find(is_missing).unwrap_or(&to.target);
        let decider = view.entry_for(decided_at);
        let visibility = decider.map_or(Visibility::Hidden, |(_, entry)| entry.visibility);
        let is_pinned = self.mounts.iter().any(|(point, mount)| {
            *point == to.target
                || matches!(&mount.kind, MountKind::Writable { pins } if pins.contains(&to.target))
        });
        Ok(Answer {
            movable: visibility == Visibility::Writable && !is_pinned,
            holds_later: decider.is_some_and(|(path, entry)| {
                !entry.found.exists()
                    && entry.visibility != Visibility::Writable
                    && view.around(path) == Visibility::Writable
            }),
            rule: decider.map(|(path, entry)| PathRule {
                path: path.clone(),
                access: entry.access,
                source: entry.source.clone(),
            }),
            target: to.target,
            found: to.kind,
            visibility,
        })
    }
}
