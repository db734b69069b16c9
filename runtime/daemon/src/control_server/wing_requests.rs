//! The requests of the `wing` commands, the uplink and local MCP servers.

use airlock_actors::Daemon;
use airlock_actors::audit::Event;
use airlock_control::protocol::{McpRequest, Reply};
use airlock_control::remote_channel::Purpose;
use airlock_control::uplink::UplinkConfig;
use serde_json::json;

use super::error::RequestError;
use crate::operations::CallContext;
use crate::wing_services::WingServices;
use crate::wing_services::uplink::UplinkTarget;

/// The access policy in effect, and the state of the uplink.
pub fn status(services: &WingServices) -> Result<Reply, RequestError> {
    let mut status = json!(*services.access.current()?);
    status["uplink"] = json!(services.uplink.status());
    Ok(Reply::Json(status.to_string()))
}

/// Applies a change that a command has made to `passkeys.json`. The change takes effect before its audit record is
/// written, so a slow audit log does not delay locking the wing.
pub async fn reload_passkeys(services: &WingServices) -> Result<Reply, RequestError> {
    let passkeys = services.gate.reload().await?;
    let pinned = passkeys.pinned().map(|key| key.fingerprint.clone()).collect();
    let event = Event::PasskeyChange { locked: passkeys.locked_since.is_some(), pinned };
    services.daemon.record(event).await.map_err(RequestError::PasskeyChangeNotRecorded)?;
    Ok(Reply::Done)
}

/// Stops the running uplink, and starts a new one if there is a `config`.
pub async fn set_uplink(
    services: &WingServices,
    config: Option<Box<UplinkConfig>>,
) -> Result<Reply, RequestError> {
    match config.map(|config| uplink_target(services, *config)).transpose() {
        Ok(target) => services.uplink.set_target(target).await?,
        Err(error) => {
            // Stop the running uplink even though no new one starts, because it must not outlive its enrolment.
            services.uplink.set_target(None).await?;
            return Err(error);
        }
    }
    Ok(Reply::Done)
}

fn uplink_target(services: &WingServices, config: UplinkConfig) -> Result<UplinkTarget, RequestError> {
    let policy = services.access.current()?;
    let roost = policy.roost.as_ref().ok_or(RequestError::NotEnrolled)?;
    Ok(UplinkTarget { roost_url: roost.url.clone(), config })
}

/// Records that the roost has refused to relay a channel, because this wing has `hosted_relay: deny`.
pub async fn record_roost_refusal(
    daemon: &Daemon,
    user: String,
    purpose: &Purpose,
) -> Result<Reply, RequestError> {
    let event = Event::RelayRefuse { user, purpose: purpose.name(), reason: "hosted-relay", by: "roost" };
    daemon.record(event).await?;
    Ok(Reply::Done)
}

/// Serves a request of `airlock mcp stdio`.
pub async fn serve_mcp(context: &CallContext, request: McpRequest) -> Result<Reply, RequestError> {
    match request {
        McpRequest::ListTools => {
            let names = context.permissions()?.tool_names();
            Ok(Reply::Tools(names.into_iter().map(str::to_owned).collect()))
        }
        McpRequest::WaitForToolsChange(current_tools) => {
            Ok(wait_for_other_tools(context, &current_tools).await)
        }
        McpRequest::CallTool { tool, arguments } => {
            let arguments = serde_json::from_str(&arguments).map_err(RequestError::ArgumentsNotJson)?;
            Ok(Reply::Json(context.call(&tool, arguments).await?.to_string()))
        }
    }
}

/// Completes when the caller's tools differ from `current_tools`. A caller without any rights has no tools.
async fn wait_for_other_tools(context: &CallContext, current_tools: &[String]) -> Reply {
    loop {
        let next_reload = context.services.access.next_reload();
        let tools = context.permissions().map(|permissions| permissions.tool_names()).unwrap_or_default();
        if tools != current_tools {
            return Reply::Done;
        }
        tokio::select! {
            () = next_reload => {}
            () = context.services.daemon.root().stop_requested() => return Reply::ShuttingDown,
        }
    }
}
