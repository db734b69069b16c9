//! The tools that describe the caller's rights and a folder's policy.

use airlock_actors::unblock;
use airlock_control::protocol::VERSION;
use airlock_policy::context::LaunchContext;
use airlock_policy::profile::{Profile, Profiles};
use airlock_policy::summary::Summary;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::access::{Rights, name_or_local};
use crate::mcp_tools::arguments::ExplainArgs;
use crate::operations::action::{Action, CallDetails, ready};
use crate::operations::context::{CallContext, Permissions};
use crate::operations::denial::{Denial, SessionPolicyError};
use crate::operations::launch::{FolderPolicy, default_folder, member_launch_context};

pub async fn capabilities(context: &CallContext, permissions: Permissions) -> Result<Action, Denial> {
    let Rights { principal, grants, bounds, member } = &permissions.rights;
    let agents = unblock({
        let context = context.clone();
        let member = member.clone();
        move || list_agents(context.host_launch_context()?, member.as_deref()).map_err(Denial::Policy)
    });
    let agents = agents.await?;
    let usage = context.services.access.usage(&principal.name);
    Ok(ready(json!({
        "version": VERSION,
        "principal": principal.name,
        "owner": name_or_local(principal.owner.as_deref()),
        "grants": grants,
        "tools": permissions.tool_names(),
        "bounds": bounds,
        "used": {"sessions": usage.sessions, "spawns_this_hour": usage.spawns_this_hour},
        "paths": permissions.allowed_paths(),
        "cwd": default_folder(context, &permissions),
        "sandboxed": !context.caller.is_unsandboxed,
        "agents": agents,
    })))
}

fn list_agents(host: LaunchContext, member: Option<&str>) -> Result<Vec<Value>, SessionPolicyError> {
    let launch_context = match member {
        Some(member) => member_launch_context(&host, member)?,
        None => host,
    };
    let profiles = Profiles::read(&launch_context)?;
    let mut agents = Vec::new();
    for name in profiles.names() {
        let Profile { programs, headless, .. } = profiles.require(name, "agent", &launch_context)?;
        let mut programs = programs.iter().map(String::as_str).chain([name]);
        let is_installed = programs.any(|program| launch_context.has_program(program));
        agents.push(json!({"name": name, "installed": is_installed, "headless": headless.is_some()}));
    }
    Ok(agents)
}

pub async fn explain(
    context: &CallContext,
    permissions: Permissions,
    args: ExplainArgs,
    details: &mut CallDetails,
) -> Result<Action, Denial> {
    let context = context.clone();
    let task = spawn_blocking(move || summarize(&context, &permissions, &args));
    let (folder, summary) = task.await.map_err(Denial::policy)??;
    details.target = Some(folder);
    Ok(ready(summary))
}

/// Returns the resolved folder, and the summary of its policy.
fn summarize(
    context: &CallContext,
    permissions: &Permissions,
    args: &ExplainArgs,
) -> Result<(String, Value), Denial> {
    let folder = FolderPolicy::read(context, permissions, args.cwd.as_deref())?;
    let profile = match &args.agent {
        Some(agent) => Some(folder.agent_profile(agent)?),
        None => folder.profile_for_program(None)?,
    };
    let summary =
        Summary::new(&folder.resolved(profile)?, &folder.layers, folder.trust).map_err(Denial::policy)?;
    Ok((folder.launch_context.cwd.to_string(), json!(summary)))
}
