//! Compares a project's policy with the stored approvals.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, PathRule};

use super::effects::PolicyEffects;
use super::store::{Approval, FolderId, Store};
use crate::Error;
use crate::context::LaunchContext;
use crate::language::{Layers, ProjectPolicy};
use crate::profile::Profiles;

/// Whether a project's policy is approved, and what the user would agree to by approving it.
pub struct Review<'a> {
    pub(super) context: &'a LaunchContext,
    /// The policy under review.
    pub project: &'a ProjectPolicy,
    /// The SHA-256 of the policy and its bases.
    pub digest: String,
    /// What the policy allows beyond the user's own policy, as lines for the prompt.
    pub grants: Vec<String>,
    /// The other reasons why the policy needs approval, as lines for the prompt.
    pub concerns: Vec<String>,
    /// The folder in which exactly this policy was approved: the workspace, or another worktree.
    pub approved_in: Option<AbsPath>,
    /// If the policy is not approved, the grants of the version that was.
    pub(super) approved_grants: Option<BTreeSet<String>>,
    /// The restrictions that the approved version does not have.
    pub(super) added_restrictions: Vec<String>,
    /// What [`Self::approve`] stores.
    new_approval: Approval,
}

impl<'a> Review<'a> {
    /// Reviews `project` against the user's policy and the flags in `layers`.
    pub fn new(
        project: &'a ProjectPolicy,
        layers: &Layers,
        context: &'a LaunchContext,
        profiles: &Profiles,
    ) -> Result<Self, Error> {
        let store = Store::new(context);
        let workspace = &context.workspace;
        let folder_id = FolderId::new(workspace, context);
        let digest = project.loaded.digest();
        let effects = PolicyEffects::new(&project.loaded.policy, &layers.user.policy, context)?;
        let new_approval = Approval::new(&folder_id, &digest, &effects);
        let mut review = Self {
            context,
            project,
            digest,
            grants: Vec::new(),
            concerns: Vec::new(),
            approved_in: None,
            approved_grants: None,
            added_restrictions: Vec::new(),
            new_approval,
        };

        let local = store.read(workspace)?;
        if local.as_ref().is_some_and(|approval| approval.covers(&review.new_approval)) {
            review.approved_in = Some(workspace.clone());
            review.grants = effects.grants;
            return Ok(review);
        }
        let in_other_worktrees = store.read_other_worktrees(&folder_id)?;
        if let Some(approval) =
            in_other_worktrees.iter().find(|approval| approval.covers(&review.new_approval))
        {
            review.approved_in = Some(approval.folder()?);
        }
        if local.as_ref().is_some_and(|approval| approval.sha256 == review.digest) {
            review.concerns.push("follow a path that leads elsewhere than when you approved it".to_owned());
        }
        let earlier = match local {
            Some(approval) => vec![approval],
            None => in_other_worktrees,
        };
        if review.approved_in.is_none()
            && let Some(approval) = earlier.iter().find(|approval| approval.grants.is_some())
        {
            review.approved_grants.clone_from(&approval.grants);
            review.added_restrictions =
                effects.restrictions.difference(&approval.restrictions).cloned().collect();
        }
        review.add_dropped_restrictions(&earlier);
        review.add_location_concerns();
        review.grants = effects.grants_beyond(&layers.without_project(), context, profiles)?;
        Ok(review)
    }

    fn add_dropped_restrictions(&mut self, earlier: &[Approval]) {
        let kept = &self.new_approval.restrictions;
        let dropped: BTreeSet<&String> =
            earlier.iter().flat_map(|approval| approval.restrictions.difference(kept)).collect();
        for restriction in dropped {
            self.concerns.push(format!("drop a restriction that you approved: {restriction}"));
        }
    }

    fn add_location_concerns(&mut self) {
        if let Some(shadowed) = &self.project.shadows {
            self.concerns
                .push(format!("take the place of {shadowed}, whose rules would no longer apply here"));
        }
        // Anyone can leave a policy in a shared folder above the user's current directory.
        let LaunchContext { workspace, cwd, .. } = self.context;
        let owner = |path: &AbsPath| path.symlink_metadata().ok().map(|metadata| metadata.uid());
        let trusted_owners = [Some(rustix::process::geteuid().as_raw()), owner(cwd)];
        // A policy that is only proposed has no file yet.
        let file_owner = owner(&self.project.path);
        if workspace != cwd && file_owner.is_some() && !trusted_owners.contains(&file_owner) {
            self.concerns.push(format!("make {workspace} the workspace, though the file is another user's"));
        }
    }

    /// Whether the policy needs an approval and has none.
    pub fn is_pending(&self) -> bool {
        self.approved_in.is_none() && !(self.grants.is_empty() && self.concerns.is_empty())
    }

    /// Whether the approval was given in another worktree of the repository.
    pub fn is_approved_in_other_worktree(&self) -> bool {
        self.other_worktree().is_some()
    }

    fn other_worktree(&self) -> Option<&AbsPath> {
        self.approved_in.as_ref().filter(|folder| **folder != self.context.workspace)
    }

    /// The name of the policy file, for messages.
    pub fn name(&self) -> String {
        self.context.display_name(&self.project.path)
    }

    /// The grants of the approved version that this one lacks.
    pub(super) fn withdrawn_grants(&self) -> Vec<&String> {
        let sets = self.approved_grants.as_ref().zip(self.new_approval.grants.as_ref());
        sets.into_iter().flat_map(|(old, new)| old.difference(new)).collect()
    }

    /// Stores the approval for this workspace. It replaces the approvals of earlier versions, which may allow more.
    pub fn approve(&self) -> Result<(), Error> {
        self.store(|previous| previous.sha256 == self.digest && previous.covers(&self.new_approval))
    }

    /// Like [`Self::approve`], for a policy that is known to be the approved one with one more grant. The earlier
    /// versions stay approved.
    pub fn approve_as_extension(&self) -> Result<(), Error> {
        self.store(|previous| previous.grants.is_none() || self.new_approval.extends(previous))
    }

    fn store(&self, keeps: impl FnOnce(&Approval) -> bool) -> Result<(), Error> {
        self.context.state.prepare()?;
        let (store, mut approval) = (Store::new(self.context), self.new_approval.clone());
        if let Some(previous) = store.read(&self.context.workspace)?.filter(keeps) {
            approval.keep_versions_of(&previous);
        }
        Ok(store.write(&approval)?)
    }

    /// The policy's restrictions, applied to the other worktree in which it was approved. The user approved the policy
    /// with that worktree's files protected, and a session there could create a new worktree to escape that protection.
    pub(super) fn other_worktree_restrictions(&self) -> Vec<PathRule> {
        let Some(other_worktree) = self.other_worktree() else { return Vec::new() };
        let workspace = &self.context.workspace;
        let is_in_workspace = |rule: &&PathRule| {
            rule.path.is_beneath(workspace) || (rule.path == *workspace && rule.pattern.is_some())
        };
        let mut rules = Vec::new();
        for rule in self.project.loaded.policy.fs.iter().filter(is_in_workspace) {
            let access = match rule.access {
                Access::ReadWrite => continue,
                Access::ReadOnly => Access::DenyWrite,
                access => access,
            };
            let path = other_worktree.join(rule.path.relative_to(workspace));
            rules.push(PathRule { path, access, ..rule.clone() });
        }
        rules
    }
}
