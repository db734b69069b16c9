//! `airlock explain`.

use std::ffi::OsString;

use airlock_base::output::{print_json, print_notice};
use airlock_policy::blueprint::Blueprint;
use airlock_policy::language::{Layers, PolicyError, PolicyFlags};
use airlock_policy::profile::Profiles;
use airlock_policy::setting::Setting;
use airlock_policy::summary::{Boundary, Summary};
use airlock_policy::trust;
use airlock_policy::trust::Standing;
use clap::Args;

use crate::Error;
use crate::explain::{HostAnswer, PathAnswer, Question};

#[derive(Args)]
pub struct Explain {
    /// The agent whose profile to add
    #[arg(conflicts_with = "profile")]
    agent: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only say what a session can do with this path, and why
    #[arg(long, conflicts_with = "host")]
    path: Option<OsString>,
    /// Only say whether a session can reach this host, and why
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<Question>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Explain {
    pub fn run(self) -> Result<(), Error> {
        let mut setting = Setting::of_this_process()?;
        let mut layers = Layers::read(&mut setting, &self.policy)?;
        let profiles = Profiles::read(&setting)?;
        let standing = trust::weigh(&mut layers, &setting, &profiles)?;
        let policy = layers.merged()?;
        let profile = match &self.agent {
            Some(agent) => Some(profiles.require(agent, "explain", &setting)?),
            None => profiles.select(self.policy.profile.as_deref(), None, &setting)?,
        };
        let blueprint = Blueprint::new(&policy, &setting, &profiles, profile)?;
        if let Some(path) = &self.path {
            let path = setting
                .path(path.as_ref(), &setting.cwd)
                .map_err(|problem| PolicyError::at("--path", problem))?;
            let plan = blueprint.plan()?;
            let answer = PathAnswer::new(&blueprint, &plan, &path)?;
            if self.json { print_json(&answer) } else { Ok(answer.print()?) }?;
            let boundary = Boundary::new(&blueprint, &plan)?;
            if blueprint.is_unsandboxed() {
                print_notice("that is the policy's answer, but with no sandbox nothing enforces it");
            } else if !boundary.gaps.is_empty() {
                print_notice(format_args!(
                    "that is the policy's answer, and the backend here ({}) does not enforce all of it; `airlock explain` says more",
                    boundary.backend
                ));
            }
        } else if let Some(question) = &self.host {
            let answer = HostAnswer::new(&blueprint, question)?;
            if self.json { print_json(&answer) } else { Ok(answer.print()?) }?;
        } else {
            let summary = Summary::new(&blueprint, &layers, standing)?;
            if self.json { print_json(&summary)? } else { crate::explain::print_summary(&summary)? }
        }
        if standing == Standing::Pending {
            print_notice(
                "the project's policy is not approved yet, so `airlock run` would ask first; `airlock trust` approves it",
            );
        }
        blueprint
            .check()
            .err()
            .inspect(|error| print_notice(format_args!("`airlock run` would refuse: {error}")));
        Ok(())
    }
}
