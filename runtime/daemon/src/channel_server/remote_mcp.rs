//! The channels of MCP clients on other machines: WebRTC signalling, and tool calls.

use airlock_remote::channel::{ChannelError, MAX_CALL_LEN, PING};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ServeError;
use super::stream::{CallRequest, EncryptedStream};
use crate::operations::{CallContext, CallError};

const MAX_OFFER_BYTES: usize = 4 << 10;

/// The only message that a client may send through the relay on a signalling channel.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OfferRequest {
    offer: String,
}

/// Answers the client's WebRTC offer. The channel then continues on the direct connection.
pub async fn negotiate_direct_connection(
    context: &CallContext,
    stream: &mut EncryptedStream<'_>,
) -> Result<(), ServeError> {
    let OfferRequest { offer } = stream.reader.receive_json().await?;
    if offer.len() > MAX_OFFER_BYTES {
        return Err(ChannelError::UnexpectedMessage.into());
    }
    let answer = stream.switch_to_direct(offer).await?;
    let lease = context.services.access.current().map_err(ServeError::rejected)?.wing.direct_mcp.lease;
    let response = json!({"type": "signal", "answer": answer, "lease_seconds": lease.as_secs()});
    Ok(stream.writer.send_json(&response).await?)
}

/// Serves tool calls, one at a time. Closing the channel cancels the call in progress.
pub async fn serve(context: &CallContext, stream: &mut EncryptedStream<'_>) -> Result<(), ServeError> {
    let EncryptedStream { reader, writer } = stream;
    reader.set_max_message_size(MAX_CALL_LEN);
    loop {
        let CallRequest { id, name, arguments } = reader.receive_json().await?;
        tokio::select! {
            result = call(context, &name, arguments) => writer.respond(id, result).await?,
            second_call = reader.receive_json::<CallRequest>() => {
                second_call?;
                return Err(ChannelError::UnexpectedMessage.into());
            }
        }
    }
}

async fn call(context: &CallContext, name: &str, arguments: Value) -> Result<Value, CallError> {
    if name == PING { Ok(json!({})) } else { context.call(name, arguments).await }
}
