//! Plans the grant of one more path to a running sandbox.
//!
//! The policy is planned again with the new rules, and the part of that plan at the granted path is added to the
//! sandbox. So a granted folder has the hidden files and the held names that it would have had from a launch.

use std::collections::BTreeMap;

use airlock_base::AbsPath;
use airlock_base::resolve::PathKind;
use serde::{Deserialize, Serialize};

use super::build::Plan;
use super::builtin_paths::is_host_device;
use super::error::PlanError;
use super::host::HostFacts;
use super::mounts::{MountKind, OverlayMode, Stub};
use super::rule::{Access, FsPolicy, Layer, PathRule};
use super::view::Visibility;
use super::writes::WriteRules;

/// Why a path is not granted to a running sandbox.
#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    /// The new policy has no plan.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The host has no file or folder there.
    #[error("{0} does not exist; create it first")]
    Absent(AbsPath),
    /// A rule that no grant overrides hides the path.
    #[error("{0} cannot be granted, because Airlock's own rules protect it")]
    Protected(AbsPath),
    /// Only a new sandbox can have the path.
    #[error(transparent)]
    NeedsRestart(#[from] NeedsRestart),
}

/// Why only a new sandbox can have a path.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum NeedsRestart {
    #[error("it contains {0}, which the session has already")]
    Contains(AbsPath),
    #[error("it is inside {0}, which the session can write")]
    Inside(AbsPath),
    #[error(
        "a running session can be given a folder to write, or a file or folder to read, and nothing else"
    )]
    Kind,
    #[error("the session's Landlock rules are fixed, and do not cover it")]
    Landlock,
}

/// What a mount of the running sandbox means for a later grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum MountRole {
    /// A bind mount of the host's files. The folders above its overlays have no Landlock rule.
    ReadOnly,
    /// It has a Landlock rule for reading, and can be covered.
    Overlay,
    /// It hides a path, and has no Landlock rule.
    Cover,
    /// It has a Landlock rule for reading, and must not be covered.
    Needed,
    /// The write broker makes the changes in it.
    Brokered,
    /// The session changes it without the write broker.
    Direct,
}

/// What a running sandbox was planned from, with the grants since then.
#[derive(Debug, Clone)]
pub struct GrantPlanner {
    /// The caller sets the scopes and the secrets that were found before each grant.
    pub policy: FsPolicy,
    cwd: AbsPath,
    writes: WriteRules,
    /// The mounts from the launch, and the granted folders that are writable.
    mounts: BTreeMap<AbsPath, MountRole>,
    /// The paths of the grants so far.
    granted: Vec<AbsPath>,
}

/// The changes that grant one path.
pub struct PlannedGrant {
    /// Its mounts, its guard and its mask cover only the granted path. Its view is that of the whole sandbox.
    pub plan: Plan,
    /// The granted path, without symlinks.
    pub path: AbsPath,
    /// What to create in the sandbox, if the mount point is hidden there.
    pub stub: Option<Stub>,
    /// Present if the path becomes writable.
    pub writes: Option<WriteGrant>,
    /// The planner for the next grant.
    pub next: GrantPlanner,
}

/// Tells a write broker about a folder that has been mounted writable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteGrant {
    /// The folder.
    pub folder: AbsPath,
    /// All of the broker's rules from now on.
    pub rules: WriteRules,
}

impl GrantPlanner {
    /// `plan` was made from `policy`, for a command that starts in `cwd`.
    pub fn new(mut policy: FsPolicy, cwd: AbsPath, plan: &Plan) -> Self {
        let role = |path: &AbsPath, kind: &MountKind| match kind {
            MountKind::ReadOnly => MountRole::ReadOnly,
            MountKind::Overlay { mode: OverlayMode::Layered, .. } => MountRole::Needed,
            MountKind::Overlay { .. } => MountRole::Overlay,
            MountKind::BlankFile | MountKind::BlankFolder => MountRole::Cover,
            MountKind::Text(_) if plan.secrets.contains_key(path) => MountRole::Cover,
            MountKind::Text(_) | MountKind::Devices | MountKind::Processes => MountRole::Needed,
            _ if plan.writes.is_brokered(path) => MountRole::Brokered,
            MountKind::Writable | MountKind::Private | MountKind::StandIn(_) => MountRole::Direct,
        };
        let mounts =
            plan.mounts.iter().map(|(path, mount)| (path.clone(), role(path, &mount.kind))).collect();
        // No grant covers these files, and they can be large.
        (policy.generated_files, policy.appended_files, policy.git_exclude) = (Vec::new(), Vec::new(), None);
        policy.found_secrets.clear();
        Self { policy, cwd, writes: plan.writes.clone(), mounts, granted: Vec::new() }
    }

    /// Plans the rule `grant`, together with the `restrictions` beneath it. Returns `None` if the sandbox has that
    /// access already. This call blocks.
    pub fn plan(
        mut self,
        grant: &PathRule,
        restrictions: &[PathRule],
        host: &HostFacts,
    ) -> Result<Option<PlannedGrant>, GrantError> {
        let is_known = |new: &PathRule| {
            let is_same = |old: &PathRule| {
                (&old.path, &old.pattern, old.access) == (&new.path, &new.pattern, new.access)
            };
            self.policy.rules.iter().any(|old| old.source.layer > Layer::Profile && is_same(old))
        };
        if self.granted.contains(&grant.path) && [grant].into_iter().chain(restrictions).all(is_known) {
            return Ok(None);
        }
        let is_write = grant.access == Access::ReadWrite;
        let before = Plan::new(&self.policy, &self.cwd, host)?;
        let lookup_error = |cause| PlanError::Lookup { path: grant.path.clone(), cause };
        let old_access = before.access_to(&grant.path).map_err(lookup_error)?;
        let path = old_access.target;
        if !old_access.kind.exists() {
            return Err(GrantError::Absent(grant.path.clone()));
        }
        if old_access.visibility == Visibility::Writable
            && old_access.held.is_none()
            && restrictions.is_empty()
        {
            return Ok(None);
        }

        // Within one layer the stricter rule would win, but a grant is the later decision.
        let is_replaced = |old: &PathRule| {
            old.source.layer == grant.source.layer && old.pattern.is_none() && old.path == grant.path
        };
        self.policy.rules.retain(|old| !is_replaced(old));
        self.policy.rules.push(grant.clone());
        self.policy.rules.extend_from_slice(restrictions);
        let mut plan = Plan::with_mount_at(&self.policy, &self.cwd, host, &path)?;
        let wanted = if is_write { Visibility::Writable } else { Visibility::ReadOnly };
        if plan.view.at(&path) != wanted {
            return Err(GrantError::Protected(path));
        }
        let reveals_secret =
            before.secrets.keys().any(|it| it.is_within(&path) && !plan.secrets.contains_key(it));
        if old_access.visibility == wanted && !is_write && !reveals_secret && restrictions.is_empty() {
            return Ok(None);
        }
        let is_supported =
            old_access.kind == PathKind::Dir || (old_access.kind == PathKind::File && !is_write);
        if !is_supported || grant.pattern.is_some() || is_host_device(&path) {
            return Err(NeedsRestart::Kind.into());
        }
        plan.restrict_to(&path);
        self.check_fits(&path, &plan, is_write)?;

        let stub = if old_access.kind == PathKind::Dir { Stub::Folder } else { Stub::File };
        let stub = (!before.view.at(&path).shows_host() || old_access.is_root_only).then_some(stub);
        let writes = is_write.then(|| {
            self.writes.add_folder(&path, &plan.writes);
            self.mounts.insert(path.clone(), MountRole::Brokered);
            WriteGrant { folder: path.clone(), rules: self.writes.clone() }
        });
        self.policy.found_secrets.clear();
        self.granted.push(grant.path.clone());
        Ok(Some(PlannedGrant { plan, path, stub, writes, next: self }))
    }

    /// Checks that the mounts of `plan` work in the running sandbox, and cover nothing that the sandbox needs.
    fn check_fits(&self, path: &AbsPath, plan: &Plan, is_write: bool) -> Result<(), NeedsRestart> {
        use MountRole::{Brokered, Cover, Direct, Needed, Overlay, ReadOnly};
        let is_needed = |role: &MountRole| matches!(role, Needed | Brokered | Direct);
        let mut covered = self.mounts.iter().filter(|(point, role)| point.is_within(path) && is_needed(role));
        let mut added = plan.mounts.iter().filter(|(point, mount)| match mount.kind {
            MountKind::Writable => *point != path,
            MountKind::Overlay { mode, .. } => mode == OverlayMode::Layered,
            MountKind::Private | MountKind::StandIn(_) | MountKind::Devices | MountKind::Processes => true,
            _ => false,
        });
        if let Some(point) = covered.next().map(|(point, _)| point).or(added.next().map(|(point, _)| point)) {
            return Err(NeedsRestart::Contains(point.clone()));
        }

        let above = || self.mounts.iter().rev().filter(|(point, _)| path.is_beneath(point));
        // The session's Landlock rule for such a folder would let it write the granted folder without the broker.
        let blocks_writing =
            |(point, role): &(&AbsPath, &MountRole)| **role == Direct || self.writes.roots.contains(point);
        if let Some((point, _)) = above().find(blocks_writing).filter(|_| is_write) {
            return Err(NeedsRestart::Inside(point.clone()));
        }

        // Landlock allows reading the new mount only through a rule for a folder above it, or for its own root.
        let has_overlay_within = |folder: &AbsPath| {
            self.mounts
                .iter()
                .any(|(point, role)| point.is_within(folder) && matches!(role, Overlay | Needed))
        };
        let keeps_root = matches!(plan.mounts[path].kind, MountKind::ReadOnly | MountKind::Writable);
        let ruled_folder = if keeps_root { Some(path.clone()) } else { path.parent() };
        let is_readable = above().any(|(_, role)| match role {
            Cover => false,
            ReadOnly => ruled_folder.as_ref().is_some_and(|folder| !has_overlay_within(folder)),
            Overlay | Needed | Brokered | Direct => true,
        });
        if is_readable { Ok(()) } else { Err(NeedsRestart::Landlock) }
    }
}

impl Plan {
    /// Drops the mounts and the guarded paths outside `path`.
    fn restrict_to(&mut self, path: &AbsPath) {
        self.mounts.retain(|mount_point, _| mount_point.is_within(path));
        self.guard.restrict_to(path, &self.view);
        self.live_mask.restrict_to(path);
    }
}
