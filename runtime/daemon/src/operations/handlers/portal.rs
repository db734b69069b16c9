//! The tools that only a person at a portal has.

use airlock_actors::{SessionHandle, unblock};
use airlock_policy::spec::Grant;
use airlock_proxy::HostPattern;
use serde_json::json;

use crate::mcp_tools::PortalCall;
use crate::operations::action::{Action, CallDetails, ready};
use crate::operations::context::{CallContext, Permissions};
use crate::operations::denial::{ArgumentError, Denial, GrantError, NotFound};
use crate::operations::sessions::{find_session, identify, is_unsandboxed};
use crate::preview;

pub async fn authorize(
    context: &CallContext,
    permissions: Permissions,
    call: PortalCall,
    details: &mut CallDetails,
) -> Result<Action, Denial> {
    let visible = context.visible_sessions(&permissions).await?;
    Ok(match call {
        PortalCall::Attach(args) => {
            let session = find_session(visible, &args.session, details)?;
            permissions.check_unsandboxed(args.control && is_unsandboxed(&session))?;
            ready(identify(&session))
        }
        PortalCall::Policy(args) => {
            let session = find_session(visible, &args.session, details)?;
            Box::pin(async move { Ok(json!(session.policy_snapshot().await?)) })
        }
        PortalCall::Preview(args) => {
            let workspace = find_session(visible, &args.session, details)?.workspace();
            Box::pin(async move { Ok(unblock(move || preview::read(&workspace)).await?) })
        }
        PortalCall::Decide(args) => {
            if permissions.rights.member.is_some() {
                return Err(GrantError::MemberCannotDecide.into());
            }
            let session = find_session(visible, &args.session, details)?;
            let host = waiting_host(&session, &args.waiting)?;
            Box::pin(async move {
                let grant = Grant::Host(host);
                if args.allow { session.allow(grant).await.map(drop) } else { session.deny(grant).await }?;
                Ok(identify(&session))
            })
        }
        PortalCall::Revoke(args) => {
            let session = find_session(visible, &args.session, details)?;
            if session.outcome().is_some() {
                return Err(NotFound::SessionEnded.into());
            }
            Box::pin(async move {
                session.revoke(args.keep_running).await;
                Ok(identify(&session))
            })
        }
    })
}

/// The host of `target`, which is `host:port`. The portal can decide only on a target that the session is waiting for.
fn waiting_host(session: &SessionHandle, target: &str) -> Result<HostPattern, ArgumentError> {
    let is_waiting = session.info().waiting.iter().any(|waiting| waiting == target);
    match target.rsplit_once(':') {
        Some((host, _port)) if is_waiting => host.parse().map_err(ArgumentError::Host),
        _ => Err(ArgumentError::HostNotWaiting),
    }
}
