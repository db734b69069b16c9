//! Frames in order, both ways, whatever carries them. Each error says why the line has ended.

use std::fmt::Display;
use std::future::ready;
use std::pin::Pin;
use std::time::Duration;

use airlock_actors::Channel;
use airlock_control::protocol::{Remark, Reply};
use axum::body::Bytes;
use axum::extract::ws::{self, WebSocketUpgrade};
use axum::response::Response;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cipher::LARGEST_FRAME;

/// Of a WebSocket. The library's own would be most of what an idle wing costs.
pub const READ_BUFFER: usize = 4 << 10;
/// The most bytes that a WebSocket's last words can hold.
const LONGEST_REASON: usize = 123;
const CLOSING_TIME: Duration = Duration::from_secs(5);
const CLOSED: &str = "the connection has closed";
pub const PLAINTEXT: &str = "plaintext";
pub const DAEMON_GONE: &str = "the daemon has closed the channel";

pub enum Frame {
    Data(Bytes),
    /// The other end's WebSocket answers it by itself.
    Ping,
    End(String),
}

pub struct Line {
    pub outbound: Outbound,
    pub inbound: Inbound,
}

pub struct Outbound(Pin<Box<dyn Sink<Frame, Error = String> + Send>>);
pub struct Inbound(Pin<Box<dyn Stream<Item = Frame> + Send>>);

impl Outbound {
    pub async fn send(&mut self, frame: Frame) -> Result<(), String> {
        self.0.send(frame).await
    }

    pub async fn json(&mut self, message: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_vec(message).map_err(|error| error.to_string())?;
        self.send(Frame::Data(text.into())).await
    }
}

impl Inbound {
    /// `None` is a sign of life. Cancelling it loses nothing.
    pub async fn hear(&mut self) -> Result<Option<Bytes>, String> {
        match self.0.next().await {
            Some(Frame::Data(frame)) => Ok(Some(frame)),
            Some(Frame::Ping) => Ok(None),
            Some(Frame::End(reason)) if !reason.is_empty() => Err(reason),
            Some(Frame::End(_)) | None => Err(CLOSED.to_owned()),
        }
    }

    pub async fn receive(&mut self) -> Result<Bytes, String> {
        loop {
            if let Some(frame) = self.hear().await? {
                return Ok(frame);
            }
        }
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let unknown =
            |_| "a message is of no known kind; run the same Airlock on the roost and the wing".to_owned();
        serde_json::from_slice(&self.receive().await?).map_err(unknown)
    }
}

impl Line {
    pub fn new(
        outbound: impl Sink<Frame, Error: Display> + Send + 'static,
        inbound: impl Stream<Item = Frame> + Send + 'static,
    ) -> Self {
        let outbound = outbound.sink_map_err(|error| error.to_string());
        Self { outbound: Outbound(Box::pin(outbound)), inbound: Inbound(Box::pin(inbound.fuse())) }
    }

    /// Closing with unread frames would reset the connection, and the other end could miss the last ones.
    pub async fn close(mut self, reason: &str) {
        let end = Frame::End(reason[..reason.floor_char_boundary(LONGEST_REASON)].to_owned());
        let closing = async {
            self.outbound.send(end).await.ok();
            while self.inbound.0.next().await.is_some() {}
        };
        tokio::time::timeout(CLOSING_TIME, closing).await.ok();
    }

    /// Passes a channel's frames, without the keys to read them, until the daemon has an offer to answer or either end closes.
    pub async fn carry(&mut self, Channel { sender, receiver }: &mut Channel) -> Result<String, String> {
        let Self { outbound, inbound } = self;
        let up = async {
            while sender.send(&Remark::Frame(inbound.receive().await?.into()), &[]).await.is_ok() {}
            // What the daemon said last is still to be passed on.
            std::future::pending().await
        };
        let down = async {
            loop {
                match receiver.receive().await {
                    Ok((Reply::Frame(frame), _)) => outbound.send(Frame::Data(frame.into())).await?,
                    Ok((Reply::Offer(offer), _)) => return Ok(offer),
                    Ok((Reply::Refused(reason), _)) => return Err(reason),
                    Ok((Reply::Done, _)) => return Err(String::new()),
                    _ => return Err(DAEMON_GONE.to_owned()),
                }
            }
        };
        tokio::select! {
            ending = up => ending,
            ending = down => ending,
        }
    }

    /// A line on a WebSocket whose messages are `M`.
    pub fn over<M: Send + 'static, E: Display + Send + 'static>(
        socket: impl Sink<M, Error = E> + Stream<Item = Result<M, E>> + Send + 'static,
        wrap: fn(Frame) -> M,
        unwrap: fn(M) -> Frame,
    ) -> Self {
        let (sink, stream) = socket.split();
        Self::new(
            sink.with(move |frame| ready(Ok::<M, E>(wrap(frame)))),
            stream.map(move |message| {
                message
                    .map_or_else(|error| Frame::End(format!("the connection has broken ({error})")), unwrap)
            }),
        )
    }

    /// Agrees to a WebSocket, and has `serve` use it.
    pub fn accept<F: Future<Output = ()> + Send + 'static>(
        upgrade: WebSocketUpgrade,
        serve: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Response {
        let upgrade = upgrade
            .read_buffer_size(READ_BUFFER)
            .max_message_size(LARGEST_FRAME)
            .max_frame_size(LARGEST_FRAME);
        upgrade.on_upgrade(|socket| serve(Self::accepted(socket)))
    }

    fn accepted(socket: ws::WebSocket) -> Self {
        let wrap = |frame| match frame {
            Frame::Data(bytes) => ws::Message::Binary(bytes),
            Frame::Ping => ws::Message::Ping(Bytes::new()),
            Frame::End(reason) => ws::Message::Close(Some(ws::CloseFrame {
                code: ws::close_code::NORMAL,
                reason: reason.into(),
            })),
        };
        Self::over(socket, wrap, |message| match message {
            ws::Message::Binary(bytes) => Frame::Data(bytes),
            ws::Message::Ping(_) | ws::Message::Pong(_) => Frame::Ping,
            ws::Message::Text(_) => Frame::End(PLAINTEXT.to_owned()),
            ws::Message::Close(words) => {
                Frame::End(words.map(|words| words.reason.to_string()).unwrap_or_default())
            }
        })
    }
}
