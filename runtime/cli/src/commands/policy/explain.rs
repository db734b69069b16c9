//! `airlock explain`.

use std::ffi::{OsStr, OsString};

use airlock_actors::tool_protocol::{ExplainQuery, Explanation};
use airlock_base::output::{print, print_json, print_notice};
use airlock_base::paths::real_path;
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, PolicyError, PolicyFlags};
use airlock_policy::profile::Profiles;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::summary::{BackendReport, Summary};
use airlock_policy::trust;
use airlock_policy::trust::TrustStatus;
use airlock_proxy::Target;
use clap::Args;
use rustix::fs::{Access, access};

use crate::commands::sessions::absolute;
use crate::error::Error;
use crate::explain::{HostExplanation, HostQuery, PathExplanation, print_summary};
use crate::tool_client;

#[derive(Args)]
pub struct ExplainArgs {
    /// Include the profile of this agent, such as claude or codex
    #[arg(conflicts_with = "profile")]
    agent: Option<String>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Show only what a session can do with this path, and which rule decides
    #[arg(long, conflicts_with = "host")]
    path: Option<OsString>,
    /// Show only whether a session can reach this host, and which rule decides
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<HostQuery>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl ExplainArgs {
    pub fn run(self) -> Result<(), Error> {
        if tool_client::is_inside_session() {
            return self.explain_own_session();
        }
        let mut context = LaunchContext::current()?;
        let mut layers = Layers::read(&mut context, &self.policy)?;
        let profiles = Profiles::read(&context)?;
        let approval = trust::check(&mut layers, &context, &profiles)?;
        let policy = layers.merged()?;
        let profile = match &self.agent {
            Some(agent) => Some(profiles.require(agent, "explain", &context)?),
            None => profiles.select(self.policy.profile.as_deref(), None, &context)?,
        };
        let resolved = ResolvedPolicy::new(&policy, &context, &profiles, profile)?;

        if let Some(path) = &self.path {
            self.explain_path(&resolved, path)?;
        } else if let Some(query) = &self.host {
            let explanation = HostExplanation::new(&resolved, query)?;
            if self.json { print_json(&explanation)? } else { explanation.print()? }
        } else {
            let summary = Summary::new(&resolved, &layers, approval)?;
            if self.json { print_json(&summary)? } else { print_summary(&summary)? }
        }

        if approval == TrustStatus::Pending {
            print_notice(
                "the project's policy is not approved yet, so `airlock run` would ask first; \
                 `airlock trust` approves it",
            );
        }
        if let Err(error) = resolved.check_workspace() {
            print_notice(format_args!("`airlock run` would refuse: {error}"));
        }
        Ok(())
    }

    fn explain_own_session(&self) -> Result<(), Error> {
        if self.agent.is_some() || !self.policy.to_arguments().is_empty() {
            return Err(Error::ExplainOptionsInside);
        }
        let query = match (&self.path, &self.host) {
            (Some(path), _) => {
                let path = real_path(&absolute(path)?)?;
                ExplainQuery::Path { is_visible: access(&*path, Access::READ_OK).is_ok(), path }
            }
            (_, Some(query)) => {
                let Target { host, port } = query.target();
                ExplainQuery::Host(host, port)
            }
            _ => ExplainQuery::Session,
        };
        let Explanation { lines, json } = tool_client::explain(query)?;
        Ok(if self.json { vec![json] } else { lines }.iter().try_for_each(print)?)
    }

    fn explain_path(&self, resolved: &ResolvedPolicy<'_>, path: &OsStr) -> Result<(), Error> {
        let context = resolved.context;
        let path = context
            .expand_path(path.as_ref(), &context.cwd)
            .map_err(|problem| PolicyError::at("--path", problem))?;
        let boundary = BackendReport::new(resolved, std::slice::from_ref(&path))?;
        let explanation = PathExplanation::new(resolved, &boundary.plan, &path)?;
        if self.json {
            print_json(&explanation)?;
        } else {
            explanation.print()?;
        }

        if resolved.is_unsandboxed() {
            print_notice("that is what the policy specifies, but with no sandbox nothing enforces it");
        } else if !boundary.gaps.is_empty() {
            print_notice(format_args!(
                "that is what the policy specifies, but the backend here ({}) does not enforce all of it; \
                 `airlock explain` lists the gaps",
                boundary.backend
            ));
        }
        Ok(())
    }
}
