//! One control connection: the handshake, one request, and its reply.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::supervision::Reason;
use airlock_actors::{Channel, Daemon, SessionHandle, unblock};
use airlock_control::protocol::{Hello, Intent, PROTOCOL, Reply, Request, Status, VERSION, Welcome};

use super::error::RequestError;
use super::{session_client, session_requests, wing_requests};
use crate::channel_server;
use crate::operations::CallContext;
use crate::wing_services::WingServices;

/// How long a client has to complete the handshake and send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn serve(services: Arc<WingServices>, mut client: Channel) -> io::Result<()> {
    let received =
        tokio::time::timeout(REQUEST_TIMEOUT, receive_request(&services.daemon, &mut client)).await??;
    let Some((request, fds)) = received else { return Ok(()) };
    let reply = match dispatch(services, request, fds, &mut client).await {
        Ok(reply) => reply,
        Err(RequestError::Connection(error)) => return Err(error),
        Err(error) => Reply::Refused(error.to_string()),
    };
    client.sender.send(&reply, &[]).await
}

/// Performs the handshake. Returns `None` if no request follows it.
async fn receive_request(
    daemon: &Daemon,
    client: &mut Channel,
) -> io::Result<Option<(Request, Vec<OwnedFd>)>> {
    let (hello, _) = client.receiver.receive::<Hello>().await?;
    if hello.intent == Intent::ForceStop {
        daemon.root().stop(Reason::DaemonStopped);
    }
    let stop_if_idle =
        hello.intent == Intent::Stop || (hello.intent == Intent::RequestOrUpgrade && hello.is_newer());
    let sessions = if stop_if_idle { daemon.stop_if_idle().await } else { daemon.count().await };
    let is_stopping = daemon.root().reason().is_some();
    let welcome = Welcome { protocol: PROTOCOL, version: VERSION.to_owned(), sessions, is_stopping };
    client.sender.send(&welcome, &[]).await?;
    if is_stopping || hello.protocol != PROTOCOL || hello.intent == Intent::Stop {
        return Ok(None);
    }
    client.receiver.receive().await.map(Some)
}

async fn dispatch(
    services: Arc<WingServices>,
    request: Request,
    fds: Vec<OwnedFd>,
    client: &mut Channel,
) -> Result<Reply, RequestError> {
    let daemon = &services.daemon;
    match request {
        Request::Run(launch) => Ok(session_client::run(daemon, *launch, fds, client).await?),
        Request::Session(selector, request) => {
            session_requests::serve(daemon, &selector, request, client).await
        }
        Request::List => {
            Ok(Reply::Sessions(daemon.sessions().await.iter().map(SessionHandle::info).collect()))
        }
        Request::Revoke { sessions, keep_running } => {
            session_requests::revoke(daemon, &sessions, keep_running).await
        }
        Request::Allow(selector, grant) => {
            Ok(Reply::Granted(session_requests::find_live(daemon, &selector).await?.allow(grant).await?))
        }
        Request::Deny(selector, grant) => {
            session_requests::find_live(daemon, &selector).await?.deny(grant).await?;
            Ok(Reply::Done)
        }
        Request::PreviewRestart(selector) => {
            let session = session_requests::find_live(daemon, &selector).await?;
            Ok(Reply::RestartPreview { has_launcher: session.has_launcher(), granted: session.granted() })
        }
        Request::Restart(selector) => {
            let session = session_requests::find_live(daemon, &selector).await?;
            let by_launcher = session.has_launcher();
            Ok(Reply::Restarting { outcome: session.restart().await?, by_launcher })
        }
        Request::ReloadState(selector) => session_requests::reload_state(daemon, &selector).await,
        Request::Reload(selector, reload) => {
            let session = session_requests::find_live(daemon, &selector).await?;
            Ok(Reply::Reloaded(session.reload(reload).await?))
        }
        Request::Mcp(caller, request) => {
            let context = CallContext { services, caller: caller.into(), user: None };
            session_client::while_connected(client, wing_requests::serve_mcp(&context, request)).await?
        }
        Request::AccessStatus => wing_requests::status(&services),
        Request::ReloadAccess => {
            services.access.reload().await?;
            Ok(Reply::Done)
        }
        Request::ReloadPasskeys => wing_requests::reload_passkeys(&services).await,
        Request::MachineInfo => {
            let identity = unblock(move || channel_server::machine_identity(&services.state)).await?;
            Ok(Reply::Json(identity.to_string()))
        }
        Request::OpenChannel(request) => Ok(channel_server::serve(services, *request, client).await?),
        Request::SetUplink(config) => wing_requests::set_uplink(&services, config).await,
        Request::ReportUplink(status) => {
            services.uplink.set_status(status).await?;
            Ok(Reply::Done)
        }
        Request::ReportRelayRefusal(user, purpose) => {
            wing_requests::record_roost_refusal(daemon, user, &purpose).await
        }
        Request::Status => Ok(Reply::Status(daemon_status(daemon).await?)),
        Request::DisableIdleExit => {
            Ok(daemon.disable_idle_exit().map_or(Reply::ShuttingDown, |()| Reply::Done))
        }
        #[cfg(feature = "faults")]
        Request::Panic { role, session } => {
            let subtree = match session {
                Some(selector) => session_requests::find_live(daemon, &selector).await?.node().clone(),
                None => daemon.root().clone(),
            };
            if subtree.inject_panic(role) { Ok(Reply::Done) } else { Err(RequestError::NoSuchActor(role)) }
        }
    }
}

async fn daemon_status(daemon: &Daemon) -> io::Result<Status> {
    Ok(Status {
        pid: std::process::id(),
        version: VERSION.to_owned(),
        protocol: PROTOCOL,
        sessions: daemon.count().await,
        descriptors: unblock(|| std::fs::read_dir("/dev/fd").map(Iterator::count)).await?,
        tree: daemon.root().view(),
    })
}
