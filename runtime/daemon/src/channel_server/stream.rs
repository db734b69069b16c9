//! Encrypts and decrypts a channel's messages, whose frames travel on the carrier's control connection.

use std::fmt::Display;
use std::io;

use airlock_actors::{Channel, Receiver, Sender};
use airlock_control::protocol::{ClientMessage, Reply};
use airlock_remote::channel::{
    ChannelError, Decryptor, Encryptor, Handshake, MAX_FRAME_LEN, Message, StaticKey,
};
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
    decryptor: Decryptor,
}

pub struct StreamWriter<'a> {
    carrier: &'a mut Sender,
    encryptor: Encryptor,
    /// Whether a send is in progress or was cancelled. After a cancelled send, the client would be unable to decrypt
    /// any later frame.
    has_unfinished_send: bool,
}

impl<'a> EncryptedStream<'a> {
    /// Performs the responder's side of the handshake. Also returns the fingerprint of the key that the client has
    /// proved to hold.
    pub async fn accept(
        carrier: &'a mut Channel,
        key: &StaticKey,
        prologue: String,
    ) -> Result<(Self, String), ChannelError> {
        let Channel { sender, receiver } = carrier;
        let mut handshake = Handshake::responder(key, &prologue)?;
        handshake.read_message(&receive_frame(receiver).await?)?;
        sender.send(&Reply::Frame(handshake.write_message()?), &[]).await.map_err(ChannelError::Io)?;
        handshake.read_message(&receive_frame(receiver).await?)?;
        let client_key = handshake.peer_fingerprint()?;
        let (encryptor, decryptor) = handshake.finish()?;
        let reader = StreamReader { carrier: receiver, decryptor };
        let writer = StreamWriter { carrier: sender, encryptor, has_unfinished_send: false };
        Ok((Self { reader, writer }, client_key))
    }

    /// Asks the carrier to open a direct connection to the client that made the WebRTC `offer`, and returns the
    /// carrier's WebRTC answer. The carrier then stops reading from the relay. A frame that arrives before the answer
    /// came through the relay, where only the offer is allowed, so it is an error.
    pub async fn switch_to_direct(&mut self, offer: String) -> Result<String, ChannelError> {
        self.writer.carrier.send(&Reply::WebRtcOffer(offer), &[]).await.map_err(ChannelError::Io)?;
        match self.reader.carrier.receive().await.map_err(ChannelError::Io)?.0 {
            ClientMessage::WebRtcAnswer(answer) => Ok(answer),
            _ => Err(ChannelError::UnexpectedMessage),
        }
    }
}

async fn receive_frame(carrier: &mut Receiver) -> Result<Vec<u8>, ChannelError> {
    match carrier.receive().await.map_err(ChannelError::Io)?.0 {
        ClientMessage::Frame(frame) if frame.len() <= MAX_FRAME_LEN => Ok(frame),
        _ => Err(ChannelError::ForgedFrame),
    }
}

impl StreamReader<'_> {
    pub fn set_max_message_size(&mut self, bytes: usize) {
        self.decryptor.max_message_len = bytes;
    }

    /// Receives JSON or raw bytes. This is cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Message<T>, ChannelError> {
        loop {
            if let Some(message) = self.decryptor.decrypt(&receive_frame(self.carrier).await?)? {
                return Ok(message);
            }
        }
    }

    /// Receives JSON, and treats raw bytes as a protocol error. This is cancel-safe.
    pub async fn receive_json<T: DeserializeOwned>(&mut self) -> Result<T, ChannelError> {
        match self.receive().await? {
            Message::Json(message) => Ok(message),
            Message::Bytes(_) => Err(ChannelError::UnexpectedMessage),
        }
    }
}

impl StreamWriter<'_> {
    pub async fn send_json(&mut self, message: &Value) -> Result<(), ChannelError> {
        let frames = self.encryptor.encrypt_json(message)?;
        self.send_frames(frames).await
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), ChannelError> {
        let frames = self.encryptor.encrypt_bytes(bytes)?;
        self.send_frames(frames).await
    }

    /// Sends the response to the request with this id.
    pub async fn respond(
        &mut self,
        id: u32,
        result: Result<Value, impl Display>,
    ) -> Result<(), ChannelError> {
        let response = match result {
            Ok(result) => json!({"type": "answer", "id": id, "result": result}),
            Err(error) => json!({"type": "answer", "id": id, "error": error.to_string()}),
        };
        self.send_json(&response).await
    }

    async fn send_frames(&mut self, frames: Vec<Vec<u8>>) -> Result<(), ChannelError> {
        if self.has_unfinished_send {
            return Err(ChannelError::Io(io::ErrorKind::BrokenPipe.into()));
        }
        self.has_unfinished_send = true;
        for frame in frames {
            self.carrier.send(&Reply::Frame(frame), &[]).await.map_err(ChannelError::Io)?;
        }
        self.has_unfinished_send = false;
        Ok(())
    }
}
