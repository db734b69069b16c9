//! The daemon's end of a channel, on the control connection of whatever carries it.

use std::io;

use airlock_actors::{Channel, Receiver, Sender};
use airlock_control::protocol::{Remark, Reply};
use airlock_remote::cipher::{Fault, Handshake, LARGEST_FRAME, Message, Opener, Sealer};
use airlock_remote::static_key::StaticKey;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A question that gets one answer, with the same id.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub id: u32,
    pub name: String,
    pub arguments: Value,
}

pub struct Link<'a> {
    pub inbound: Inbound<'a>,
    pub outbound: Outbound<'a>,
}

pub struct Inbound<'a> {
    carrier: &'a mut Receiver,
    pub opener: Opener,
}

pub struct Outbound<'a> {
    carrier: &'a mut Sender,
    sealer: Sealer,
    /// A send was given up halfway, so nothing that follows could be read.
    is_cut: bool,
}

impl<'a> Link<'a> {
    /// Returns also the fingerprint of the key that the client has proved to hold.
    pub async fn accept(
        carrier: &'a mut Channel,
        key: &StaticKey,
        prologue: String,
    ) -> Result<(Self, String), Fault> {
        let (Channel { sender, receiver }, mut handshake) = (carrier, Handshake::new(key, &prologue, false)?);
        handshake.hear(&frame(receiver).await?)?;
        sender.send(&Reply::Frame(handshake.print_notice()?), &[]).await.map_err(Fault::Carrier)?;
        handshake.hear(&frame(receiver).await?)?;
        let (client, (sealer, opener)) = (handshake.peer()?, handshake.finish()?);
        let outbound = Outbound { carrier: sender, sealer, is_cut: false };
        Ok((Self { inbound: Inbound { carrier: receiver, opener }, outbound }, client))
    }

    /// Has the carrier open a direct way to the client that made `offer`, and returns its answer. The carrier reads no more
    /// of the relay, so a frame that comes first was sent there for another purpose.
    pub async fn go_direct(&mut self, offer: String) -> Result<String, Fault> {
        self.outbound.carrier.send(&Reply::Offer(offer), &[]).await.map_err(Fault::Carrier)?;
        match self.inbound.carrier.receive().await.map_err(Fault::Carrier)?.0 {
            Remark::Answer(answer) => Ok(answer),
            _ => Err(Fault::Unfit),
        }
    }
}

async fn frame(carrier: &mut Receiver) -> Result<Vec<u8>, Fault> {
    match carrier.receive().await.map_err(Fault::Carrier)?.0 {
        Remark::Frame(frame) if frame.len() <= LARGEST_FRAME => Ok(frame),
        _ => Err(Fault::Forged),
    }
}

impl Inbound<'_> {
    /// Cancelling it loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Message<T>, Fault> {
        loop {
            if let Some(message) = self.opener.open(&frame(self.carrier).await?)? {
                return Ok(message);
            }
        }
    }

    /// The same where bytes have no place.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        if let Message::Json(message) = self.receive().await? { Ok(message) } else { Err(Fault::Unfit) }
    }
}

impl Outbound<'_> {
    pub async fn send(&mut self, message: &Value) -> Result<(), Fault> {
        let frames = self.sealer.json(message)?;
        self.pass(frames).await
    }

    pub async fn answer(&mut self, id: u32, result: Result<Value, String>) -> Result<(), Fault> {
        self.send(&match result {
            Ok(result) => json!({"type": "answer", "id": id, "result": result}),
            Err(error) => json!({"type": "answer", "id": id, "error": error}),
        })
        .await
    }

    pub async fn bytes(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let frames = self.sealer.bytes(bytes)?;
        self.pass(frames).await
    }

    async fn pass(&mut self, frames: Vec<Vec<u8>>) -> Result<(), Fault> {
        if std::mem::replace(&mut self.is_cut, true) {
            return Err(Fault::Carrier(io::ErrorKind::BrokenPipe.into()));
        }
        for frame in frames {
            self.carrier.send(&Reply::Frame(frame), &[]).await.map_err(Fault::Carrier)?;
        }
        self.is_cut = false;
        Ok(())
    }
}
