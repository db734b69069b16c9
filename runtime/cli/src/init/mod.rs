//! `airlock init`: writes a first policy for a project.
//!
//! A session or a stranger may have written the project's files, so they are only read as text, and the user approves
//! the result. The only programs that run are the user's own `git` and `ssh`, outside the project.

mod databases;
mod dev_ports;
mod findings;
mod import;
mod note;
mod offer;
mod private_addresses;
mod project;
mod registries;
mod remotes;
mod template;

use std::path::PathBuf;

use airlock_base::AbsPath;
use airlock_policy::context::LaunchContext;
use airlock_policy::credentials::UserSettings;
use airlock_policy::language::{
    FILE_NAMES, Layers, LoadedPolicy, Policy, PolicyError, ProjectPolicy, find_policy_file,
};
use airlock_policy::profile::Profiles;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_sandbox::Layer;

use self::findings::Findings;
pub use self::note::Note;
pub use self::offer::offer_policy;
use self::project::Project;
use crate::error::Error;

/// A policy that has not been written yet.
struct Draft {
    policy: ProjectPolicy,
    text: String,
    findings: Findings,
}

impl Draft {
    /// Examines `context.workspace`. `imports` replace the settings of other sandboxes that would be found.
    fn new(context: &LaunchContext, imports: &[PathBuf]) -> Result<Self, Error> {
        let user_policy = Layers::read_user_policy(context)?.policy;
        let project = Project::new(user_settings(&user_policy, context)?)?;
        let pinned_by_user =
            user_policy.network.pinned.iter().map(|(name, address)| (name.clone(), address.value));
        let mut findings = Findings { pinned_by_user: pinned_by_user.collect(), ..Findings::default() };
        remotes::find(&project, &mut findings);
        registries::find(&project, &mut findings)?;
        databases::find(&project, &mut findings)?;
        import::find(&project, imports, &mut findings)?;
        dev_ports::find(&project, &user_policy.network, &mut findings)?;
        Self::render(findings, context)
    }

    /// Keeps only the git credentials that are of use. This tells the user's credential helpers the remotes' URLs.
    fn with_checked_credentials(mut self, context: &LaunchContext) -> Result<Self, Error> {
        let user_policy = Layers::read_user_policy(context)?.policy;
        remotes::check_credentials(&user_settings(&user_policy, context)?, &mut self.findings);
        Self::render(self.findings, context)
    }

    /// Adds the addresses of the hosts that are on the user's own network. This sends the hosts' names to a DNS server.
    fn with_private_addresses(mut self, context: &LaunchContext) -> Result<Self, Error> {
        private_addresses::find(&mut self.findings)?;
        Self::render(self.findings, context)
    }

    fn render(findings: Findings, context: &LaunchContext) -> Result<Self, Error> {
        let (path, text) = (context.workspace.join(FILE_NAMES[0]), template::render(&findings));
        let loaded = LoadedPolicy::parse(&path, text.clone().into_bytes(), Layer::Project, context)?;
        loaded.policy.network.proxy_rules()?;
        Ok(Self { policy: ProjectPolicy { path, loaded, shadows: None }, text, findings })
    }

    fn save(&self) -> Result<(), Error> {
        Ok(airlock_policy::edit::save(&self.policy.path, self.text.as_bytes(), false)?)
    }
}

fn user_settings<'a>(user_policy: &Policy, context: &'a LaunchContext) -> Result<UserSettings<'a>, Error> {
    Ok(ResolvedPolicy::new(user_policy, context, &Profiles::read(context)?, None)?.user_settings(context)?)
}

/// Writes the policy into the current directory. Returns its path, and the notes for the user.
pub fn write_policy(context: &LaunchContext, imports: &[PathBuf]) -> Result<(AbsPath, Vec<Note>), Error> {
    if context.home.is_within(&context.cwd) {
        let problem = "Airlock does not look for a policy here; run this in a project's folder";
        return Err(PolicyError::at(&context.cwd, problem).into());
    }
    if let Some(existing) = find_policy_file(&context.cwd)? {
        let problem = "there is a policy here already; edit it, or remove it first";
        return Err(PolicyError::at(context.display_name(&existing), problem).into());
    }
    let draft =
        Draft::new(context, imports)?.with_checked_credentials(context)?.with_private_addresses(context)?;
    draft.save()?;
    Ok((draft.policy.path, draft.findings.notes))
}
