//! Transports over WebSockets.

use std::fmt::Display;
use std::future::ready;

use axum::body::Bytes;
use axum::extract::ws::{CloseFrame, Message, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures_util::{Sink, SinkExt, Stream, StreamExt};

use super::cipher::MAX_FRAME_LEN;
use super::transport::{Frame, Transport};

/// The size of a WebSocket's read buffer. With the library's default size, the buffer would be most of the memory that
/// an idle wing needs.
pub const READ_BUFFER_SIZE: usize = 4 << 10;

/// The reason for closing a WebSocket that received a text message. Only binary messages are allowed.
pub const TEXT_MESSAGE_REASON: &str = "plaintext";

impl Transport {
    /// Builds a transport from any library's WebSocket. `to_message` and `to_frame` convert between frames and the
    /// library's message type `M`.
    pub fn from_websocket<M: Send + 'static, E: Display + Send + 'static>(
        socket: impl Sink<M, Error = E> + Stream<Item = Result<M, E>> + Send + 'static,
        to_message: fn(Frame) -> M,
        to_frame: fn(M) -> Frame,
    ) -> Self {
        let (sink, stream) = socket.split();
        let outbound = sink.with(move |frame| ready(Ok::<M, E>(to_message(frame))));
        let inbound = stream.map(move |received| match received {
            Ok(message) => to_frame(message),
            Err(error) => Frame::Close(format!("the connection has broken ({error})")),
        });
        Self::new(outbound, inbound)
    }

    /// Returns the response that accepts a WebSocket upgrade. After the upgrade, `serve` runs with the transport.
    pub fn accept_websocket<F: Future<Output = ()> + Send + 'static>(
        upgrade: WebSocketUpgrade,
        serve: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Response {
        upgrade
            .read_buffer_size(READ_BUFFER_SIZE)
            .max_message_size(MAX_FRAME_LEN)
            .max_frame_size(MAX_FRAME_LEN)
            .on_upgrade(|socket| serve(Self::from_websocket(socket, frame_to_message, message_to_frame)))
    }
}

fn frame_to_message(frame: Frame) -> Message {
    match frame {
        Frame::Data(bytes) => Message::Binary(bytes),
        Frame::Ping => Message::Ping(Bytes::new()),
        Frame::Close(reason) => {
            Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: reason.into() }))
        }
    }
}

fn message_to_frame(message: Message) -> Frame {
    match message {
        Message::Binary(bytes) => Frame::Data(bytes),
        Message::Ping(_) | Message::Pong(_) => Frame::Ping,
        Message::Text(_) => Frame::Close(TEXT_MESSAGE_REASON.to_owned()),
        Message::Close(Some(close)) => Frame::Close(close.reason.to_string()),
        Message::Close(None) => Frame::Close(String::new()),
    }
}
