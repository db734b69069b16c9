//! The daemon's end of a channel: the Noise handshake, and the messages after it.
//!
//! Each frame is one Noise message, whose plaintext starts with a byte that says what it holds. Nonces count the frames and
//! are never sent, so one that is replayed, dropped, moved or altered does not decrypt, and that ends the channel.

use std::io;
use std::sync::Arc;

use airlock_actors::{Channel, Receiver, Sender};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use snow::StatelessTransportState;

use super::fingerprint;
use super::machine_key::MachineKey;
use crate::control::protocol::{Remark, Reply};

const PATTERN: &str = "Noise_XX_25519_AESGCM_SHA256";
const LARGEST_FRAME: usize = 65_535;
const TAG: usize = 16;
const LARGEST_PIECE: usize = LARGEST_FRAME - TAG - 1;
/// The most that a handshake's message holds: two keys and two tags.
const HANDSHAKE: usize = 96;

/// JSON, or its last piece.
const JSON: u8 = 0;
/// A piece of JSON, with more to follow. Only the daemon sends these.
const JSON_PIECE: u8 = 1;
/// Keys or output.
const BYTES: u8 = 2;

/// Why a channel ends.
#[derive(Debug)]
pub enum Fault {
    Carrier(io::Error),
    Handshake,
    /// A frame does not decrypt.
    Forged,
    /// It does, but is no message of this channel's purpose.
    Unfit,
    /// The words are for the client.
    Refused(String),
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Refused(message)
    }
}

pub enum Message<T> {
    Json(T),
    Bytes(Vec<u8>),
}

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
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

pub struct Outbound<'a> {
    carrier: &'a mut Sender,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    /// A send was given up halfway, so nothing that follows could be read.
    is_cut: bool,
}

impl<'a> Link<'a> {
    /// Returns also the fingerprint of the key that the client has proved to hold.
    pub async fn accept(
        carrier: &'a mut Channel,
        key: &MachineKey,
        prologue: String,
    ) -> Result<(Self, String), Fault> {
        let Channel { sender, receiver } = carrier;
        let start = || {
            snow::Builder::new(PATTERN.parse()?)
                .local_private_key(&key.private)?
                .prologue(prologue.as_bytes())?
                .build_responder()
        };
        let failed = |_: snow::Error| Fault::Handshake;
        let (mut noise, mut answer) = (start().map_err(failed)?, [0; HANDSHAKE + TAG]);
        // With no room for a payload, a message that has one is refused.
        noise.read_message(&frame(receiver).await?, &mut []).map_err(failed)?;
        let size = noise.write_message(&[], &mut answer).map_err(failed)?;
        sender.send(&Reply::Frame(answer[..size].to_vec()), &[]).await.map_err(Fault::Carrier)?;
        noise.read_message(&frame(receiver).await?, &mut []).map_err(failed)?;
        let client = fingerprint(noise.get_remote_static().ok_or(Fault::Handshake)?);
        let cipher = Arc::new(noise.into_stateless_transport_mode().map_err(failed)?);
        let inbound = Inbound { carrier: receiver, cipher: cipher.clone(), nonce: 0 };
        Ok((
            Self { inbound, outbound: Outbound { carrier: sender, cipher, nonce: 0, is_cut: false } },
            client,
        ))
    }
}

async fn frame(carrier: &mut Receiver) -> Result<Vec<u8>, Fault> {
    match carrier.receive().await.map_err(Fault::Carrier)?.0 {
        Remark::Frame(frame) if frame.len() <= LARGEST_FRAME => Ok(frame),
        _ => Err(Fault::Forged),
    }
}

pub fn parse<T: DeserializeOwned>(plaintext: &[u8]) -> Result<Message<T>, Fault> {
    match plaintext.split_first() {
        Some((&JSON, text)) => serde_json::from_slice(text).map(Message::Json).map_err(|_| Fault::Unfit),
        Some((&BYTES, bytes)) => Ok(Message::Bytes(bytes.to_vec())),
        _ => Err(Fault::Unfit),
    }
}

impl Inbound<'_> {
    /// Cancelling it loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Message<T>, Fault> {
        let frame = frame(self.carrier).await?;
        let mut plaintext = vec![0; frame.len()];
        let size = self.cipher.read_message(self.nonce, &frame, &mut plaintext).map_err(|_| Fault::Forged)?;
        self.nonce += 1;
        parse(&plaintext[..size])
    }

    /// The same where bytes have no place.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        if let Message::Json(message) = self.receive().await? { Ok(message) } else { Err(Fault::Unfit) }
    }
}

impl Outbound<'_> {
    pub async fn send(&mut self, message: &Value) -> Result<(), Fault> {
        self.pieces(message.to_string().as_bytes(), JSON_PIECE, JSON).await
    }

    pub async fn answer(&mut self, id: u32, result: Result<Value, String>) -> Result<(), Fault> {
        self.send(&match result {
            Ok(result) => json!({"type": "answer", "id": id, "result": result}),
            Err(error) => json!({"type": "answer", "id": id, "error": error}),
        })
        .await
    }

    pub async fn bytes(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.pieces(bytes, BYTES, BYTES).await
    }

    async fn pieces(&mut self, whole: &[u8], kind: u8, last_kind: u8) -> Result<(), Fault> {
        if std::mem::replace(&mut self.is_cut, true) {
            return Err(Fault::Carrier(io::ErrorKind::BrokenPipe.into()));
        }
        let mut pieces = whole.chunks(LARGEST_PIECE).peekable();
        while let Some(piece) = pieces.next() {
            let plaintext = [&[if pieces.peek().is_some() { kind } else { last_kind }], piece].concat();
            let mut frame = vec![0; plaintext.len() + TAG];
            let sealed = self.cipher.write_message(self.nonce, &plaintext, &mut frame);
            self.nonce += 1;
            sealed.map_err(|error| Fault::Carrier(io::Error::other(error)))?;
            self.carrier.send(&Reply::Frame(frame), &[]).await.map_err(Fault::Carrier)?;
        }
        self.is_cut = false;
        Ok(())
    }
}
