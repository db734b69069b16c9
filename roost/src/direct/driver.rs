//! The task that does the I/O and the timers of one WebRTC connection, since str0m does none itself.
//!
//! A binary message on the data channel is one frame. A text message closes the connection, and holds the reason.

use std::io;
use std::time::{Duration, Instant};

use airlock_remote::channel::{Frame, Transport};
use futures_util::SinkExt;
use str0m::channel::ChannelId;
use str0m::net::{Protocol, Receive};
use str0m::{Event, IceConnectionState, Input, Output, Rtc, RtcError};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::sockets::{Datagram, Sockets};

const FRAME_QUEUE_LEN: usize = 8;
const MAX_PACKET_BYTES: usize = 2048;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The connection is closed after this long without a packet. ICE disconnects 15 s after the peer's last connectivity
/// check, even if other packets have just arrived, which could cut off a call that follows a successful ping. With this
/// shorter timeout, a silent connection is either closed first, or resumes early enough for ICE to recover.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum DriverError {
    #[error(
        "a direct connection could not be made, and the relay is never used instead; let UDP pass between the two \
         machines, or set `stun` in roost.yaml"
    )]
    NeverConnected,
    #[error("the direct connection was lost; a call that was in progress may have run")]
    Lost,
    #[error("the direct connection has failed: {0}")]
    Rtc(#[from] RtcError),
    #[error("the direct connection has failed: {0}")]
    Socket(#[from] io::Error),
    /// The remote peer closed the connection, with this reason. The reason is empty for a normal close.
    #[error("{0}")]
    ClosedByPeer(String),
}

struct Driver {
    rtc: Rtc,
    sockets: Sockets,
    channel: ChannelId,
    received_frames: mpsc::Sender<Frame>,
    /// A frame for which the data channel has had no room yet.
    unsent_frame: Option<Frame>,
    /// Whether the data channel has opened.
    is_open: bool,
    /// Whether the local end has asked to close the connection.
    is_closing: bool,
    /// When the timeout that currently applies expires: `CONNECT_TIMEOUT`, `IDLE_TIMEOUT` or `CLOSE_TIMEOUT`.
    deadline: Instant,
}

/// Spawns the task. The task ends when either end closes or drops the connection, or on a timeout.
pub fn spawn(rtc: Rtc, sockets: Sockets, channel: ChannelId) -> Transport {
    let (outbound_sender, outbound_receiver) = mpsc::channel(FRAME_QUEUE_LEN);
    let (inbound_sender, mut inbound_receiver) = mpsc::channel(FRAME_QUEUE_LEN);
    let mut driver = Driver {
        rtc,
        sockets,
        channel,
        received_frames: inbound_sender,
        unsent_frame: None,
        is_open: false,
        is_closing: false,
        deadline: Instant::now() + CONNECT_TIMEOUT,
    };
    tokio::spawn(async move {
        let reason = match driver.run(outbound_receiver).await {
            Ok(()) => String::new(),
            Err(error) => error.to_string(),
        };
        // Sending fails only if the connection was dropped, and then no reader is left.
        driver.received_frames.send(Frame::Close(reason)).await.ok();
    });
    Transport::new(
        PollSender::new(outbound_sender).sink_map_err(|_| DriverError::Lost),
        futures_util::stream::poll_fn(move |context| inbound_receiver.poll_recv(context)),
    )
}

impl Driver {
    async fn run(&mut self, mut outbound_frames: mpsc::Receiver<Frame>) -> Result<(), DriverError> {
        let mut buffer = [0; MAX_PACKET_BYTES];
        loop {
            let mut next_timer = self.process_outputs().await?;
            if self.has_finished_closing() {
                return Ok(());
            }
            if self.try_write_frame()? {
                self.unsent_frame = None;
                next_timer = self.process_outputs().await?;
            }
            if self.deadline <= Instant::now() {
                return Err(self.disconnect_error());
            }
            let can_queue_frame = self.unsent_frame.is_none() && !self.is_closing;
            let input = tokio::select! {
                datagram = self.sockets.receive(&mut buffer) => self.accept_packet(datagram?, &buffer),
                frame = outbound_frames.recv(), if can_queue_frame => {
                    self.queue_frame(frame.unwrap_or(Frame::Close(String::new())));
                    None
                }
                () = tokio::time::sleep_until(self.deadline.min(next_timer).into()) => None,
            };
            self.rtc.handle_input(input.unwrap_or_else(|| Input::Timeout(Instant::now())))?;
        }
    }

    /// Whether the closing message, and every frame before it, has left the data channel's buffer.
    fn has_finished_closing(&mut self) -> bool {
        self.is_open
            && self.is_closing
            && self.unsent_frame.is_none()
            && self.rtc.channel(self.channel).is_some_and(|mut channel| channel.buffered_amount() == 0)
    }

    /// Returns whether the data channel accepted `unsent_frame`.
    fn try_write_frame(&mut self) -> Result<bool, RtcError> {
        if !self.is_open {
            return Ok(false);
        }
        let (Some(frame), Some(mut channel)) = (&self.unsent_frame, self.rtc.channel(self.channel)) else {
            return Ok(false);
        };
        match frame {
            Frame::Data(bytes) => channel.write(true, bytes),
            // The space keeps the message from being empty. The receiver trims it.
            Frame::Close(reason) => channel.write(false, format!("{reason} ").as_bytes()),
            // ICE has its own keepalive.
            Frame::Ping => Ok(true),
        }
    }

    fn queue_frame(&mut self, frame: Frame) {
        self.is_closing = matches!(frame, Frame::Close(_));
        self.unsent_frame = Some(frame);
        if self.is_closing && self.is_open {
            self.deadline = Instant::now() + CLOSE_TIMEOUT;
        }
    }

    /// Anyone can send to the port, so this returns `None` for a packet that does not belong to this connection.
    fn accept_packet<'a>(&mut self, datagram: Datagram, buffer: &'a [u8]) -> Option<Input<'a>> {
        let Datagram { len, source, destination } = datagram;
        let packet = Receive::new(Protocol::Udp, source, destination, &buffer[..len]).ok()?;
        let input = Input::Receive(Instant::now(), packet);
        if !self.rtc.accepts(&input) {
            return None;
        }
        if self.is_open && !self.is_closing {
            self.deadline = Instant::now() + IDLE_TIMEOUT;
        }
        Some(input)
    }

    /// Sends str0m's pending packets and handles its events. Returns the time of its next timer.
    async fn process_outputs(&mut self) -> Result<Instant, DriverError> {
        loop {
            match self.rtc.poll_output()? {
                Output::Timeout(_) if !self.rtc.is_alive() => return Err(self.disconnect_error()),
                Output::Timeout(next_timer) => return Ok(next_timer),
                Output::Transmit(packet) => {
                    self.sockets.send(packet.source, packet.destination, &packet.contents).await;
                }
                Output::Event(event) => self.handle_event(event).await?,
            }
        }
    }

    async fn handle_event(&mut self, event: Event) -> Result<(), DriverError> {
        match event {
            Event::ChannelOpen(id, _) if id == self.channel => {
                self.is_open = true;
                self.deadline = Instant::now() + IDLE_TIMEOUT;
            }
            Event::ChannelData(message) if message.binary => {
                // Sending fails only if the connection was dropped, which `run` is about to notice.
                self.received_frames.send(Frame::Data(message.data.into())).await.ok();
            }
            Event::ChannelData(message) => {
                let reason = String::from_utf8_lossy(&message.data).trim().to_owned();
                return Err(DriverError::ClosedByPeer(reason));
            }
            Event::IceConnectionStateChange(IceConnectionState::Disconnected) if self.is_open => {
                return Err(DriverError::Lost);
            }
            Event::ChannelClose(_) | Event::Closed => return Err(self.disconnect_error()),
            _ => {}
        }
        Ok(())
    }

    fn disconnect_error(&self) -> DriverError {
        if self.is_open { DriverError::Lost } else { DriverError::NeverConnected }
    }
}
