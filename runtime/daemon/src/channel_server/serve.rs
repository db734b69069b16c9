//! The life of one channel: the handshake, the service for its purpose, and the record of a protocol error.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::Event;
use airlock_actors::{Channel, Stopwatch, unblock};
use airlock_base::StateDir;
use airlock_control::protocol::Reply;
use airlock_control::remote_channel::{ChannelRequest, Purpose, RELAY_DENIED};
use airlock_remote::channel::{ChannelError, StaticKey};
use serde_json::{Value, json};

use super::client::ChannelClient;
use super::error::ServeError;
use super::stream::EncryptedStream;
use super::{dashboard, passkey, remote_mcp, terminal};
use crate::access::ChannelUser;
use crate::operations::CallContext;
use crate::wing_services::WingServices;
use crate::wing_services::passkey_gate::PeerIdentity;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The machine's key fingerprint and host name. This blocks.
pub fn machine_identity(state: &StateDir) -> Result<Value, airlock_remote::Error> {
    let key = StaticKey::for_machine(state)?;
    Ok(json!({"id": key.fingerprint, "name": rustix::system::uname().nodename().to_string_lossy()}))
}

/// Serves a channel until it closes. The carrier can read the returned reply, so the reply reveals nothing about the
/// channel's contents.
pub async fn serve(
    services: Arc<WingServices>,
    request: ChannelRequest,
    carrier: &mut Channel,
) -> io::Result<Reply> {
    let state = services.state.clone();
    let machine_key = match unblock(move || StaticKey::for_machine(&state)).await {
        Ok(key) => key,
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let daemon = services.daemon.clone();
    let user = request.user.clone();
    let purpose = request.purpose.name();
    let is_relayed = request.relayed.is_some();
    let relay_refusal = |reason| Event::RelayRefuse { user: user.clone(), purpose, reason, by: "wing" };
    if request.relayed.is_some_and(|(_, hosted_relay)| !request.purpose.may_be_relayed(hosted_relay)) {
        daemon.record(relay_refusal("hosted-relay")).await?;
        return Ok(Reply::Refused(RELAY_DENIED.to_owned()));
    }
    let result = tokio::select! {
        result = accept_and_serve(services, request, &machine_key, carrier) => result,
        () = daemon.root().stop_requested() => return Ok(Reply::ShuttingDown),
    };
    let reason = match result {
        Ok(()) => return Ok(Reply::Done),
        Err(ChannelError::Io(error)) => return Err(error),
        Err(ChannelError::Handshake) => "handshake",
        Err(ChannelError::ForgedFrame) => "forged-frame",
        Err(ChannelError::UnexpectedMessage) => "unfit-message",
    };
    if is_relayed {
        daemon.record(relay_refusal(reason)).await?;
    }
    daemon.record(Event::ChannelRefuse { user, purpose, reason }).await?;
    Ok(Reply::Refused(reason.to_owned()))
}

async fn accept_and_serve(
    services: Arc<WingServices>,
    ChannelRequest { caller, user, origin, purpose, relayed }: ChannelRequest,
    machine_key: &StaticKey,
    carrier: &mut Channel,
) -> Result<(), ChannelError> {
    let lease_age = Stopwatch::start();
    let handshake = EncryptedStream::accept(carrier, machine_key, purpose.prologue(&machine_key.fingerprint));
    let (mut stream, client_key) =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| ChannelError::Handshake)??;

    let is_agent = matches!(purpose, Purpose::Signaling | Purpose::Mcp);
    let identity = PeerIdentity { user: user.clone(), key: client_key, is_agent };
    let user = ChannelUser { name: user, is_agent, claim: relayed.map(|(claim, _)| claim) };
    let context = CallContext { services, caller: caller.into(), user: Some(user.clone()) };
    let client = ChannelClient { context, user, identity, origin, lease_age };
    match serve_while_allowed(&client, &purpose, &mut stream).await {
        Ok(()) => Ok(()),
        Err(ServeError::Protocol(error)) => Err(error),
        Err(ServeError::Rejected(rejection)) => {
            let message = json!({"type": "refused", "message": rejection.to_string()});
            stream.writer.send_json(&message).await
        }
    }
}

async fn serve_while_allowed(
    client: &ChannelClient,
    purpose: &Purpose,
    stream: &mut EncryptedStream<'_>,
) -> Result<(), ServeError> {
    client.context.services.gate.reload().await.map_err(ServeError::rejected)?;
    // The access check is polled first at every wake-up, so nothing passes once `wing lock` has returned.
    tokio::select! {
        biased;
        rejection = client.access_lost(purpose) => Err(rejection.into()),
        result = serve_purpose(client, purpose, stream) => result,
    }
}

async fn serve_purpose(
    client: &ChannelClient,
    purpose: &Purpose,
    stream: &mut EncryptedStream<'_>,
) -> Result<(), ServeError> {
    let context = &client.context;
    match purpose {
        Purpose::Passkey => passkey::serve(client, stream).await,
        Purpose::Control => dashboard::serve(context, stream).await,
        Purpose::Terminal(session_id) => terminal::serve(context, session_id, stream).await,
        Purpose::Signaling => {
            remote_mcp::negotiate_direct_connection(context, stream).await?;
            remote_mcp::serve(context, stream).await
        }
        Purpose::Mcp => remote_mcp::serve(context, stream).await,
    }
}
