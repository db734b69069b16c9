//! `airlock trust`.

use airlock_base::output::{print, print_notice};
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, PolicyFlags};
use airlock_policy::profile::Profiles;
use airlock_policy::trust::{self, Review};
use clap::Args;

use crate::error::Error;

#[derive(Args)]
#[group(multiple = false)]
pub struct TrustArgs {
    /// Approve the policy without asking
    #[arg(short, long)]
    yes: bool,
    /// Approve the policy without asking, but only if it has this SHA-256 digest
    #[arg(long, value_name = "HASH")]
    expect_sha256: Option<String>,
    /// Withdraw the approval, in every git worktree of the project
    #[arg(long)]
    revoke: bool,
}

impl TrustArgs {
    pub fn run(self) -> Result<(), Error> {
        let mut context = LaunchContext::current()?;
        if self.revoke {
            return revoke_approval(&context);
        }
        let layers = Layers::read(&mut context, &PolicyFlags::default())?;
        // Report an invalid policy before asking the user to approve it.
        layers.merged()?;
        let project = layers.project.as_ref().ok_or(Error::NoProjectPolicy)?;
        let review = Review::new(project, &layers, &context, &Profiles::read(&context)?)?;
        trust::show(&review);

        let is_approved_here = review.approved_in.is_some() && !review.is_approved_in_other_worktree();
        let should_approve = match self.expect_sha256 {
            Some(expected) if expected.trim().eq_ignore_ascii_case(&review.digest) => true,
            Some(_) => return Err(Error::DigestMismatch { policy: review.name() }),
            None if self.yes || is_approved_here => true,
            None if trust::has_terminal() => trust::ask("Approve this policy?")?,
            // With no terminal to ask at, only a policy that has nothing to review is approved.
            None => review.grants.is_empty() && review.concerns.is_empty(),
        };
        if !should_approve {
            return Err(airlock_policy::Error::Unapproved(review.name()).into());
        }
        review.approve()?;
        Ok(print(format_args!("approved {}", review.name()))?)
    }
}

fn revoke_approval(context: &LaunchContext) -> Result<(), Error> {
    match trust::revoke(context)? {
        Some(directory) => print(format_args!("withdrew the approval for {directory}"))?,
        None => print_notice("there is no approval to withdraw here"),
    }
    Ok(())
}
