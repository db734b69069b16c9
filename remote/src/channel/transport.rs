//! A bidirectional, ordered stream of frames that hides whether a WebSocket or a WebRTC data channel carries them.

use std::fmt::Display;
use std::pin::Pin;
use std::time::Duration;

use axum::body::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The maximum size of the reason in a WebSocket's close frame.
const MAX_CLOSE_REASON_LEN: usize = 123;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a transport cannot be used any further. The message is suitable as the reason for [`Transport::close`].
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// The connection closed without a reason.
    #[error("the connection has closed")]
    Closed,
    /// The connection closed with this reason, which comes from the other end or from the connection's library.
    #[error("{0}")]
    ClosedWithReason(String),
    /// The connection's library failed to send a frame, with this message.
    #[error("{0}")]
    Send(String),
    /// A message could not be encoded as JSON.
    #[error(transparent)]
    Encode(serde_json::Error),
    /// A received frame is not the JSON message that was expected.
    #[error("received a message of an unknown kind; run the same Airlock on the roost and the wing")]
    UnknownMessage,
    /// The daemon refused the channel, with this message.
    #[error("{0}")]
    DaemonRefused(String),
    /// The connection to the daemon closed, or the daemon is stopping.
    #[error("the daemon has closed the channel")]
    DaemonClosed,
}

/// The unit that a transport sends and receives.
pub enum Frame {
    /// A binary message.
    Data(Bytes),
    /// A keepalive. The other end's WebSocket library responds automatically, and the response is received as a `Ping`.
    Ping,
    /// The last frame, with the reason for closing. The reason may be empty.
    Close(String),
}

/// A connection that carries [`Frame`]s. Its two halves can be used concurrently.
pub struct Transport {
    /// The sending half.
    pub outbound: FrameSender,
    /// The receiving half.
    pub inbound: FrameReceiver,
}

impl Transport {
    /// Builds a transport from a sink and a stream of frames.
    pub fn new(
        outbound: impl Sink<Frame, Error: Display> + Send + 'static,
        inbound: impl Stream<Item = Frame> + Send + 'static,
    ) -> Self {
        let outbound = outbound.sink_map_err(|error| TransportError::Send(error.to_string()));
        Self { outbound: FrameSender(Box::pin(outbound)), inbound: FrameReceiver(Box::pin(inbound.fuse())) }
    }

    /// Sends a close frame with `reason`, which is truncated to fit, and waits briefly for the other end to close.
    pub async fn close(mut self, reason: &str) {
        let reason = reason[..reason.floor_char_boundary(MAX_CLOSE_REASON_LEN)].to_owned();
        let close_and_drain = async {
            self.outbound.send(Frame::Close(reason)).await.ok();
            // Closing a socket that has unread data resets the connection, and the other end could lose the last
            // frames.
            while self.inbound.0.next().await.is_some() {}
        };
        tokio::time::timeout(CLOSE_TIMEOUT, close_and_drain).await.ok();
    }
}

/// The sending half of a [`Transport`].
pub struct FrameSender(Pin<Box<dyn Sink<Frame, Error = TransportError> + Send>>);

impl FrameSender {
    /// Sends one frame.
    pub async fn send(&mut self, frame: Frame) -> Result<(), TransportError> {
        self.0.send(frame).await
    }

    /// Sends `message` as a data frame of JSON, without end-to-end encryption.
    pub async fn send_json(&mut self, message: &impl Serialize) -> Result<(), TransportError> {
        let json = serde_json::to_vec(message).map_err(TransportError::Encode)?;
        self.send(Frame::Data(json.into())).await
    }
}

/// The receiving half of a [`Transport`]. Its methods are cancel safe.
pub struct FrameReceiver(Pin<Box<dyn Stream<Item = Frame> + Send>>);

impl FrameReceiver {
    /// Waits for the next frame. Returns its data, or `None` for a keepalive.
    pub async fn receive_or_ping(&mut self) -> Result<Option<Bytes>, TransportError> {
        match self.0.next().await {
            Some(Frame::Data(data)) => Ok(Some(data)),
            Some(Frame::Ping) => Ok(None),
            Some(Frame::Close(reason)) if !reason.is_empty() => Err(TransportError::ClosedWithReason(reason)),
            Some(Frame::Close(_)) | None => Err(TransportError::Closed),
        }
    }

    /// Waits for the next data frame, and skips keepalives.
    pub async fn receive(&mut self) -> Result<Bytes, TransportError> {
        loop {
            if let Some(data) = self.receive_or_ping().await? {
                return Ok(data);
            }
        }
    }

    /// Waits for the next data frame, and parses it as JSON.
    pub async fn receive_json<T: DeserializeOwned>(&mut self) -> Result<T, TransportError> {
        serde_json::from_slice(&self.receive().await?).map_err(|_| TransportError::UnknownMessage)
    }
}
