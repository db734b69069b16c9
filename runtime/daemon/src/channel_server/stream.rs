//! Encrypts and decrypts a channel's messages, whose frames travel on the carrier's control connection.

use std::fmt::Display;
use std::io;

use airlock_actors::{Channel, Receiver, Sender};
use airlock_control::protocol::{Remark, Reply};
use airlock_remote::cipher::{Fault, Handshake, LARGEST_FRAME, Message, Opener, Sealer};
use airlock_remote::static_key::StaticKey;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A tool call. It gets one response, with the same id.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    pub id: u32,
    pub name: String,
    pub arguments: Value,
}

pub struct EncryptedStream<'a> {
    pub reader: StreamReader<'a>,
    pub writer: StreamWriter<'a>,
}

pub struct StreamReader<'a> {
    carrier: &'a mut Receiver,
    decryptor: Opener,
}

pub struct StreamWriter<'a> {
    carrier: &'a mut Sender,
    encryptor: Sealer,
    /// Whether a send is in progress or was cancelled. After a cancelled send, the client could not decrypt any frame.
    has_unfinished_send: bool,
}

impl<'a> EncryptedStream<'a> {
    /// Performs the responder's side of the handshake. Also returns the fingerprint of the key that the client has
    /// proved to hold.
    pub async fn accept(
        carrier: &'a mut Channel,
        key: &StaticKey,
        prologue: String,
    ) -> Result<(Self, String), Fault> {
        let Channel { sender, receiver } = carrier;
        let mut handshake = Handshake::new(key, &prologue, false)?;
        handshake.hear(&receive_frame(receiver).await?)?;
        sender.send(&Reply::Frame(handshake.print_notice()?), &[]).await.map_err(Fault::Carrier)?;
        handshake.hear(&receive_frame(receiver).await?)?;
        let client_key = handshake.peer()?;
        let (encryptor, decryptor) = handshake.finish()?;
        let reader = StreamReader { carrier: receiver, decryptor };
        let writer = StreamWriter { carrier: sender, encryptor, has_unfinished_send: false };
        Ok((Self { reader, writer }, client_key))
    }

    /// Asks the carrier to open a direct connection to the client that made the WebRTC `offer`, and returns the
    /// carrier's WebRTC answer. The carrier then stops reading from the relay. A frame that arrives before the answer
    /// came through the relay, where only the offer is allowed, so it is an error.
    pub async fn switch_to_direct(&mut self, offer: String) -> Result<String, Fault> {
        self.writer.carrier.send(&Reply::Offer(offer), &[]).await.map_err(Fault::Carrier)?;
        match self.reader.carrier.receive().await.map_err(Fault::Carrier)?.0 {
            Remark::Answer(answer) => Ok(answer),
            _ => Err(Fault::Unfit),
        }
    }
}

async fn receive_frame(carrier: &mut Receiver) -> Result<Vec<u8>, Fault> {
    match carrier.receive().await.map_err(Fault::Carrier)?.0 {
        Remark::Frame(frame) if frame.len() <= LARGEST_FRAME => Ok(frame),
        _ => Err(Fault::Forged),
    }
}

impl StreamReader<'_> {
    pub fn set_max_message_size(&mut self, bytes: usize) {
        self.decryptor.largest = bytes;
    }

    /// Receives JSON or raw bytes. This is cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Message<T>, Fault> {
        loop {
            if let Some(message) = self.decryptor.open(&receive_frame(self.carrier).await?)? {
                return Ok(message);
            }
        }
    }

    /// Receives JSON, and treats raw bytes as a protocol error. This is cancel-safe.
    pub async fn receive_json<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        match self.receive().await? {
            Message::Json(message) => Ok(message),
            Message::Bytes(_) => Err(Fault::Unfit),
        }
    }
}

impl StreamWriter<'_> {
    pub async fn send_json(&mut self, message: &Value) -> Result<(), Fault> {
        let frames = self.encryptor.json(message)?;
        self.send_frames(frames).await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let frames = self.encryptor.bytes(bytes)?;
        self.send_frames(frames).await
    }

    /// Sends the response to the request with this id.
    pub async fn respond(&mut self, id: u32, result: Result<Value, impl Display>) -> Result<(), Fault> {
        let response = match result {
            Ok(result) => json!({"type": "answer", "id": id, "result": result}),
            Err(error) => json!({"type": "answer", "id": id, "error": error.to_string()}),
        };
        self.send_json(&response).await
    }

    async fn send_frames(&mut self, frames: Vec<Vec<u8>>) -> Result<(), Fault> {
        if self.has_unfinished_send {
            return Err(Fault::Carrier(io::ErrorKind::BrokenPipe.into()));
        }
        self.has_unfinished_send = true;
        for frame in frames {
            self.carrier.send(&Reply::Frame(frame), &[]).await.map_err(Fault::Carrier)?;
        }
        self.has_unfinished_send = false;
        Ok(())
    }
}
