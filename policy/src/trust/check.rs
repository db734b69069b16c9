//! Checks for an approval before a project's policy is used, and revokes approvals.

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context};
use serde::Serialize;

use super::history::find_approved;
use super::prompt::{ask, has_terminal, show};
use super::review::Review;
use super::store::{FolderId, Store};
use crate::Error;
use crate::context::LaunchContext;
use crate::language::{Layers, PolicyError, ProjectPolicy, find_policy_file, searched_folders};
use crate::profile::Profiles;

/// Whether the project's policy may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrustStatus {
    /// The user has approved the policy.
    Approved,
    /// The project has no policy, or `--policy` names the policy, or the policy only narrows what a session may do.
    NotNeeded,
    /// The policy needs an approval and has none.
    Pending,
}

/// Returns the status of the project's policy without prompting, and adds to `layers` the rules that come with the
/// approval.
pub fn check(
    layers: &mut Layers,
    context: &LaunchContext,
    profiles: &Profiles,
) -> Result<TrustStatus, Error> {
    review_project(layers, context, profiles, |_| Ok(TrustStatus::Pending))
}

/// Like [`check`], but prompts the user if an approval is pending. It is an error if the user declines, or if there
/// is no terminal.
pub fn require(layers: &mut Layers, context: &LaunchContext, profiles: &Profiles) -> Result<(), Error> {
    review_project(layers, context, profiles, prompt_for_approval)?;
    Ok(())
}

fn prompt_for_approval(review: &Review<'_>) -> Result<TrustStatus, Error> {
    show(review);
    if !has_terminal() || !ask("Approve this policy?")? {
        return Err(Error::Unapproved(review.name()));
    }
    review.approve()?;
    Ok(TrustStatus::Approved)
}

fn review_project(
    layers: &mut Layers,
    context: &LaunchContext,
    profiles: &Profiles,
    on_pending: impl FnOnce(&Review<'_>) -> Result<TrustStatus, Error>,
) -> Result<TrustStatus, Error> {
    if layers.is_explicit {
        return Ok(TrustStatus::NotNeeded);
    }
    if let Some(approved) = check_no_policy_was_deleted(context)? {
        print_notice(format_args!(
            "this commit has no {}, so the version that you approved applies; `airlock trust --revoke` ends that",
            context.display_name(&approved.path)
        ));
        layers.project = Some(approved);
    }
    let Some(project) = &layers.project else { return Ok(TrustStatus::NotNeeded) };
    let review = Review::new(project, layers, context, profiles)?;
    let status = match review.approved_in {
        Some(_) => TrustStatus::Approved,
        None if review.is_pending() => on_pending(&review)?,
        None => TrustStatus::NotNeeded,
    };
    let restrictions = review.other_worktree_restrictions();
    if let Some(project) = &mut layers.project {
        project.loaded.policy.fs.extend(restrictions);
        project.loaded.policy.is_unapproved = status != TrustStatus::Approved;
        project.loaded.policy.approved_file = (status == TrustStatus::Approved).then(|| project.path.clone());
    }
    Ok(status)
}

/// Whether the current commit lacks the workspace's approved policy. Fails if that policy was deleted instead.
pub fn is_approved_but_absent(context: &LaunchContext) -> Result<bool, Error> {
    Ok(check_no_policy_was_deleted(context)?.is_some())
}

/// Fails if an approved policy that has restrictions has been deleted, or if the removal of any policy is held.
/// Deleting the policy would be the simplest way for a session to drop its restrictions.
///
/// If the workspace has only checked out a commit without the policy, returns the approved policy instead.
fn check_no_policy_was_deleted(context: &LaunchContext) -> Result<Option<ProjectPolicy>, Error> {
    let store = Store::new(context);
    let mut from_history = None;
    for folder in searched_folders(context) {
        let removed = airlock_held::Store::new(&context.state.path, &folder).removed_policies();
        let is_searched = |path: &AbsPath| path.parent().is_some_and(|parent| context.cwd.is_within(&parent));
        if let Some(path) = removed.context("read the held changes")?.into_iter().find(is_searched) {
            let message =
                "a running session has removed this policy; run `airlock review` to accept or reject that";
            return Err(PolicyError::at(path, message).into());
        }
        if let Some(approval) = store.read(&folder)?
            && let Some(restriction) = approval.restrictions.first()
            && find_policy_file(&folder)?.is_none()
        {
            if folder == context.workspace {
                from_history =
                    find_approved(&approval, context).context("search git's history for the policy")?;
                if from_history.is_some() {
                    continue;
                }
            }
            let message = format!(
                "the policy that you approved here is gone, and with it {restriction}; \
                 restore the file, or run `airlock trust --revoke` in that folder"
            );
            return Err(PolicyError::at(folder, message).into());
        }
    }
    Ok(from_history)
}

/// Revokes the nearest approval, in every worktree, and returns its folder. The policy need not be valid or exist.
pub fn revoke(context: &LaunchContext) -> Result<Option<AbsPath>, Error> {
    let store = Store::new(context);
    for folder in searched_folders(context) {
        let was_approved_here = store.remove(&folder)?;
        let in_other_worktrees = store.read_other_worktrees(&FolderId::new(&folder, context))?;
        for approval in &in_other_worktrees {
            store.remove(&approval.folder()?)?;
        }
        if was_approved_here || !in_other_worktrees.is_empty() {
            return Ok(Some(folder));
        }
        if find_policy_file(&folder)?.is_some() {
            break;
        }
    }
    Ok(None)
}
