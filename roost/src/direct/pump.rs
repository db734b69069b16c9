//! Drives one WebRTC connection, and makes its data channel a [`Line`]. A text message is the line's last, and says why.

use std::time::{Duration, Instant};

use airlock_remote::line::{Frame, Line};
use futures_util::SinkExt;
use str0m::channel::ChannelId;
use str0m::net::{Protocol, Receive};
use str0m::{Event, IceConnectionState, Input, Output, Rtc};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

use super::sockets::Sockets;

const QUEUE: usize = 8;
const LARGEST_PACKET: usize = 2048;
const OPENING_TIME: Duration = Duration::from_secs(10);
/// ICE gives up after 15 s, even on a connection that has just carried an answer. Before that, it has time to recover.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const CLOSING_TIME: Duration = Duration::from_secs(2);
const NO_WAY: &str = "no direct connection came about, and the relay is never used instead; let UDP pass between the two \
    machines, or set `stun` in roost.yaml";
const LOST: &str = "the direct connection was lost; a call that was under way may have been carried out";

struct Pump {
    rtc: Rtc,
    sockets: Sockets,
    channel: ChannelId,
    inbound: mpsc::Sender<Frame>,
    is_open: bool,
    /// For opening, then for the next packet, and at last for closing.
    deadline: Instant,
}

pub fn start(rtc: Rtc, sockets: Sockets, channel: ChannelId) -> Line {
    let ((to_pump, outbound), (inbound, mut from_pump)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    let mut pump =
        Pump { rtc, sockets, channel, inbound, is_open: false, deadline: Instant::now() + OPENING_TIME };
    tokio::spawn(async move {
        let reason = pump.run(outbound).await.err().unwrap_or_default();
        pump.inbound.send(Frame::End(reason)).await.ok();
    });
    Line::new(
        PollSender::new(to_pump).sink_map_err(|_| LOST),
        futures_util::stream::poll_fn(move |context| from_pump.poll_recv(context)),
    )
}

fn broken(error: impl std::fmt::Display) -> String {
    format!("the direct connection has failed: {error}")
}

impl Pump {
    async fn run(&mut self, mut outbound: mpsc::Receiver<Frame>) -> Result<(), String> {
        let (mut packet, mut unsent, mut is_closing) = ([0; LARGEST_PACKET], None, false);
        loop {
            let mut wake = self.drain().await?;
            if let Some(mut channel) = self.rtc.channel(self.channel).filter(|_| self.is_open) {
                let is_sent = match &unsent {
                    Some(Frame::Data(bytes)) => channel.write(true, bytes).map_err(broken)?,
                    Some(Frame::End(reason)) => {
                        channel.write(false, format!("{reason} ").as_bytes()).map_err(broken)?
                    }
                    Some(Frame::Ping) => true,
                    None if is_closing && channel.buffered_amount() == 0 => return Ok(()),
                    None => false,
                };
                if is_sent {
                    unsent = None;
                    wake = self.drain().await?;
                }
            }
            if self.deadline <= Instant::now() {
                return Err(self.loss());
            }
            let input = tokio::select! {
                received = self.sockets.receive(&mut packet) => {
                    let (size, from, to) = received.map_err(broken)?;
                    // Anyone can send to the port.
                    let input = Receive::new(Protocol::Udp, from, to, &packet[..size]).map(|packet| Input::Receive(Instant::now(), packet));
                    let input = input.ok().filter(|input| self.rtc.accepts(input));
                    if input.is_some() && self.is_open && !is_closing {
                        self.deadline = Instant::now() + LONGEST_SILENCE;
                    }
                    input
                }
                frame = outbound.recv(), if unsent.is_none() && !is_closing => {
                    unsent = Some(frame.unwrap_or(Frame::End(String::new())));
                    is_closing = matches!(unsent, Some(Frame::End(_)));
                    if is_closing && self.is_open {
                        self.deadline = Instant::now() + CLOSING_TIME;
                    }
                    None
                }
                () = tokio::time::sleep_until(self.deadline.min(wake).into()) => None,
            };
            self.rtc.handle_input(input.unwrap_or_else(|| Input::Timeout(Instant::now()))).map_err(broken)?;
        }
    }

    /// Carries out all that the connection asks for, and returns when it is next to be woken.
    async fn drain(&mut self) -> Result<Instant, String> {
        loop {
            match self.rtc.poll_output().map_err(broken)? {
                Output::Timeout(_) if !self.rtc.is_alive() => return Err(self.loss()),
                Output::Timeout(wake) => return Ok(wake),
                Output::Transmit(packet) => {
                    self.sockets.send(packet.source, packet.destination, &packet.contents).await
                }
                Output::Event(Event::ChannelOpen(id, _)) if id == self.channel => {
                    (self.is_open, self.deadline) = (true, Instant::now() + LONGEST_SILENCE)
                }
                Output::Event(Event::ChannelData(message)) if message.binary => {
                    // If the line was dropped, `run` is about to close.
                    self.inbound.send(Frame::Data(message.data.into())).await.ok();
                }
                Output::Event(Event::ChannelData(last)) => {
                    return Err(String::from_utf8_lossy(&last.data).trim().to_owned());
                }
                Output::Event(Event::IceConnectionStateChange(IceConnectionState::Disconnected))
                    if self.is_open =>
                {
                    return Err(self.loss());
                }
                Output::Event(Event::ChannelClose(_) | Event::Closed) => return Err(self.loss()),
                Output::Event(_) => {}
            }
        }
    }

    fn loss(&self) -> String {
        if self.is_open { LOST } else { NO_WAY }.to_owned()
    }
}
