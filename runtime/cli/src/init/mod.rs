//! `airlock init`: writes a first policy for a project. The project's files are read as text, and nothing is executed.

mod ecosystems;
mod scan;
mod template;
mod urls;

use airlock_base::AbsPath;
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{FILE_NAMES, PolicyError, find_policy_file};

use self::scan::Findings;
use crate::error::Error;

/// Writes the policy into the current directory, and returns its path.
pub fn write_policy(context: &LaunchContext) -> Result<AbsPath, Error> {
    if context.home.is_within(&context.cwd) {
        let problem = "Airlock does not look for a policy here; run this in a project's folder";
        return Err(PolicyError::at(&context.cwd, problem).into());
    }
    if let Some(existing) = find_policy_file(&context.cwd)? {
        let problem = "there is a policy here already; edit it, or remove it first";
        return Err(PolicyError::at(context.display_name(&existing), problem).into());
    }
    let path = context.cwd.join(FILE_NAMES[0]);
    let text = template::render(&Findings::scan(context)?);
    airlock_policy::edit::save(&path, text.as_bytes(), false)?;
    Ok(path)
}
