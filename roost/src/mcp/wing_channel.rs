//! The client end of an encrypted channel to a wing's daemon. A channel has at most one call in progress.

use std::io;
use std::time::Duration;

use airlock_control::remote_channel::Purpose;
use airlock_remote::channel::{
    ChannelError, Decryptor, Encryptor, Frame, Handshake, MAX_CALL_LEN, Message, PING, StaticKey, Transport,
    TransportError,
};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_RESPONSE_BYTES: usize = 32 << 20;
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// An error after which the channel cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum WingChannelError {
    #[error("{0}")]
    Connection(TransportError),
    #[error(transparent)]
    Io(io::Error),
    #[error("the handshake with the wing has failed; something else may be answering in its place")]
    Handshake,
    #[error("a frame was not what the wing sent, so the connection was closed")]
    Decryption,
    #[error("unexpected response from the wing; run the same Airlock on both machines")]
    UnexpectedResponse,
    /// The wing closed the channel, with this message.
    #[error("{0}")]
    Rejected(String),
}

impl From<ChannelError> for WingChannelError {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Io(error) => Self::Io(error),
            ChannelError::Handshake => Self::Handshake,
            ChannelError::ForgedFrame => Self::Decryption,
            ChannelError::UnexpectedMessage => Self::UnexpectedResponse,
        }
    }
}

/// The failure of one call. The channel stays usable.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("the arguments are longer than {MAX_CALL_LEN} bytes; send less at a time")]
    ArgumentsTooLarge,
    /// The tool failed on the wing, with this message.
    #[error("{0}")]
    Failed(String),
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum WingResponse {
    #[serde(rename = "signal")]
    Signal { answer: String, lease_seconds: u64 },
    #[serde(rename = "answer")]
    CallResult { result: Option<Value>, error: Option<String> },
    #[serde(rename = "refused")]
    Rejected { message: String },
}

/// The wing's response to a WebRTC offer.
pub struct SignalResponse {
    /// The wing's WebRTC answer.
    pub answer: String,
    /// How long the wing will serve the direct connection.
    pub lease: Duration,
}

/// A handshake in which the wing has proved its key, and the client has not yet revealed its own key.
///
/// The caller must verify [`Self::wing_fingerprint`] before it calls [`Self::finish_handshake`].
pub struct UnverifiedChannel {
    connection: Transport,
    handshake: Handshake,
    pub wing_fingerprint: String,
}

impl UnverifiedChannel {
    /// `listed_fingerprint` is the wing's fingerprint in the roost's directory. The handshake fails unless the wing
    /// uses the same fingerprint and the same `purpose`.
    pub async fn start_handshake(
        mut connection: Transport,
        client_key: &StaticKey,
        listed_fingerprint: &str,
        purpose: Purpose,
    ) -> Result<Self, WingChannelError> {
        let mut handshake = Handshake::initiator(client_key, &purpose.prologue(listed_fingerprint))?;
        send_handshake_message(&mut connection, &mut handshake).await?;
        handshake.read_message(&connection.inbound.receive().await.map_err(WingChannelError::Connection)?)?;
        let wing_fingerprint = handshake.peer_fingerprint()?;
        Ok(Self { connection, handshake, wing_fingerprint })
    }

    pub async fn finish_handshake(mut self) -> Result<WingChannel, WingChannelError> {
        send_handshake_message(&mut self.connection, &mut self.handshake).await?;
        let (encryptor, mut decryptor) = self.handshake.finish()?;
        decryptor.max_message_len = MAX_RESPONSE_BYTES;
        Ok(WingChannel { connection: self.connection, encryptor, decryptor })
    }
}

async fn send_handshake_message(
    connection: &mut Transport,
    handshake: &mut Handshake,
) -> Result<(), WingChannelError> {
    let Err(send_error) = send_frames(connection, vec![handshake.write_message()?]).await else {
        return Ok(());
    };
    // If the peer has closed the connection, its close reason is more useful than the error from sending.
    connection.inbound.receive().await.map_err(WingChannelError::Connection)?;
    Err(send_error)
}

async fn send_frames(connection: &mut Transport, frames: Vec<Vec<u8>>) -> Result<(), WingChannelError> {
    for frame in frames {
        connection.outbound.send(Frame::Data(frame.into())).await.map_err(WingChannelError::Connection)?;
    }
    Ok(())
}

pub struct WingChannel {
    connection: Transport,
    encryptor: Encryptor,
    decryptor: Decryptor,
}

impl WingChannel {
    /// Sends a WebRTC offer to the wing.
    pub async fn send_offer(&mut self, offer: &str) -> Result<SignalResponse, WingChannelError> {
        match self.request(&json!({"offer": offer})).await? {
            WingResponse::Signal { answer, lease_seconds } => {
                Ok(SignalResponse { answer, lease: Duration::from_secs(lease_seconds) })
            }
            _ => Err(WingChannelError::UnexpectedResponse),
        }
    }

    /// Continues the channel, with the same keys, over another connection.
    pub fn switch_to(&mut self, connection: Transport) {
        self.connection = connection;
    }

    pub async fn call_tool(
        &mut self,
        name: &str,
        arguments: Value,
    ) -> Result<Result<Value, ToolError>, WingChannelError> {
        let request = json!({"id": 0, "name": name, "arguments": arguments});
        if request.to_string().len() > MAX_CALL_LEN {
            return Ok(Err(ToolError::ArgumentsTooLarge));
        }
        match self.request(&request).await? {
            WingResponse::CallResult { error: Some(message), .. } => Ok(Err(ToolError::Failed(message))),
            WingResponse::CallResult { result: Some(result), .. } => Ok(Ok(result)),
            _ => Err(WingChannelError::UnexpectedResponse),
        }
    }

    /// Pings the wing. Check this before reusing an idle channel: when a call gets no response, the caller cannot know
    /// whether the wing ran the call.
    pub async fn is_alive(&mut self) -> bool {
        let response = tokio::time::timeout(PING_TIMEOUT, self.call_tool(PING, Value::Null)).await;
        matches!(response, Ok(Ok(Ok(_))))
    }

    async fn request(&mut self, request: &Value) -> Result<WingResponse, WingChannelError> {
        // Read even if sending fails, because a wing that has closed the channel may have sent its reason first.
        let send_result = send_frames(&mut self.connection, self.encryptor.encrypt_json(request)?).await;
        loop {
            let frame = self.connection.inbound.receive().await.map_err(WingChannelError::Connection)?;
            match self.decryptor.decrypt(&frame)? {
                // The message continues in the next frame.
                None => {}
                Some(Message::Json(WingResponse::Rejected { message })) => {
                    return Err(WingChannelError::Rejected(message));
                }
                Some(Message::Json(response)) => return send_result.map(|()| response),
                Some(Message::Bytes(_)) => return Err(WingChannelError::UnexpectedResponse),
            }
        }
    }
}
