//! `airlock trust`.

use airlock_base::output::{print, print_notice};
use airlock_policy::language::{Layers, PolicyFlags};
use airlock_policy::profile::Profiles;
use airlock_policy::setting::Setting;
use airlock_policy::trust;
use airlock_policy::trust::Review;
use clap::Args;

use crate::Error;

#[derive(Args)]
#[group(multiple = false)]
pub struct Trust {
    /// Approve it without asking
    #[arg(short, long)]
    yes: bool,
    /// Approve it without asking, if it has this SHA-256
    #[arg(long, value_name = "HASH")]
    expect_sha256: Option<String>,
    /// Withdraw the approval, in every worktree
    #[arg(long)]
    revoke: bool,
}

impl Trust {
    pub fn run(self) -> Result<(), Error> {
        let mut setting = Setting::of_this_process()?;
        if self.revoke {
            return match trust::revoke(&setting)? {
                Some(folder) => Ok(print(format_args!("withdrew the approval for {folder}"))?),
                None => {
                    print_notice("there is no approval to withdraw here");
                    Ok(())
                }
            };
        }
        let layers = Layers::read(&mut setting, &PolicyFlags::default())?;
        layers.merged()?;
        let project = layers.project.as_ref().ok_or(Error::NoProjectPolicy)?;
        let review = Review::new(project, &layers, &setting, &Profiles::read(&setting)?)?;
        trust::show(&review);
        let is_approved = match self.expect_sha256 {
            Some(expected) if expected.trim().eq_ignore_ascii_case(&review.digest) => true,
            Some(_) => return Err(Error::OtherDigest(review.name())),
            None if self.yes || (review.approved_in.is_some() && !review.is_lent()) => true,
            None if trust::has_terminal() => trust::ask("Approve this policy?")?,
            None => review.grants.is_empty() && review.concerns.is_empty(),
        };
        if !is_approved {
            return Err(airlock_policy::Error::Unapproved(review.name()).into());
        }
        review.approve()?;
        Ok(print(format_args!("approved {}", review.name()))?)
    }
}
