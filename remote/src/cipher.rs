//! A channel's frames, for either end.
//!
//! Each frame is one Noise message, whose plaintext starts with a byte that says what it holds. Nonces count the frames and
//! are never sent, so one that is replayed, dropped, moved or altered does not decrypt, and that ends the channel.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use snow::{HandshakeState, StatelessTransportState};

use crate::fingerprint::fingerprint;
use crate::static_key::StaticKey;

const PATTERN: &str = "Noise_XX_25519_AESGCM_SHA256";
pub const LARGEST_FRAME: usize = 65_535;
const TAG: usize = 16;
const LARGEST_PIECE: usize = LARGEST_FRAME - TAG - 1;
/// The most that a handshake's message holds: two keys and two tags.
const HANDSHAKE: usize = 96;

/// JSON, or its last piece.
const JSON: u8 = 0;
/// A piece of JSON, with more to follow.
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

pub struct Handshake(HandshakeState);

impl Handshake {
    pub fn new(key: &StaticKey, prologue: &str, is_client: bool) -> Result<Self, Fault> {
        let start = || {
            let builder = snow::Builder::new(PATTERN.parse()?)
                .local_private_key(&key.private)?
                .prologue(prologue.as_bytes())?;
            if is_client { builder.build_initiator() } else { builder.build_responder() }
        };
        start().map(Self).map_err(|_: snow::Error| Fault::Handshake)
    }

    pub fn print_notice(&mut self) -> Result<Vec<u8>, Fault> {
        let mut frame = [0; HANDSHAKE + TAG];
        let size = self.0.write_message(&[], &mut frame).map_err(|_| Fault::Handshake)?;
        Ok(frame[..size].to_vec())
    }

    /// With no room for a payload, a message that has one is refused.
    pub fn hear(&mut self, frame: &[u8]) -> Result<(), Fault> {
        self.0.read_message(frame, &mut []).map(drop).map_err(|_| Fault::Handshake)
    }

    /// The fingerprint of the key that the other end has proved to hold.
    pub fn peer(&self) -> Result<String, Fault> {
        self.0.get_remote_static().map(fingerprint).ok_or(Fault::Handshake)
    }

    pub fn finish(self) -> Result<(Sealer, Opener), Fault> {
        let cipher = Arc::new(self.0.into_stateless_transport_mode().map_err(|_| Fault::Handshake)?);
        let opener = Opener { cipher: cipher.clone(), nonce: 0, pieces: Vec::new(), largest: LARGEST_PIECE };
        Ok((Sealer { cipher, nonce: 0 }, opener))
    }
}

pub struct Sealer {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sealer {
    pub fn json(&mut self, message: &Value) -> Result<Vec<Vec<u8>>, Fault> {
        self.frames(message.to_string().as_bytes(), JSON_PIECE, JSON)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
        self.frames(bytes, BYTES, BYTES)
    }

    fn frames(&mut self, whole: &[u8], kind: u8, last_kind: u8) -> Result<Vec<Vec<u8>>, Fault> {
        let count = whole.len().div_ceil(LARGEST_PIECE);
        let seal = |(index, piece): (usize, &[u8])| {
            let plaintext = [&[if index + 1 < count { kind } else { last_kind }], piece].concat();
            let mut frame = vec![0; plaintext.len() + TAG];
            let sealed = self.cipher.write_message(self.nonce, &plaintext, &mut frame);
            self.nonce += 1;
            sealed.map(|_| frame).map_err(|error| Fault::Carrier(io::Error::other(error)))
        };
        whole.chunks(LARGEST_PIECE).enumerate().map(seal).collect()
    }
}

pub struct Opener {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    pieces: Vec<u8>,
    /// Of a message. At first it is what one frame holds.
    pub largest: usize,
}

impl Opener {
    /// `None` if the message goes on in the next frame.
    pub fn open<T: DeserializeOwned>(&mut self, frame: &[u8]) -> Result<Option<Message<T>>, Fault> {
        let mut plaintext = vec![0; frame.len()];
        let size = self.cipher.read_message(self.nonce, frame, &mut plaintext).map_err(|_| Fault::Forged)?;
        self.nonce += 1;
        parse(&plaintext[..size], &mut self.pieces, self.largest)
    }
}

pub fn parse<T: DeserializeOwned>(
    plaintext: &[u8],
    pieces: &mut Vec<u8>,
    largest: usize,
) -> Result<Option<Message<T>>, Fault> {
    match plaintext.split_first() {
        Some((&JSON_PIECE, piece)) if !piece.is_empty() && pieces.len() + piece.len() < largest => {
            pieces.extend(piece);
            Ok(None)
        }
        Some((&JSON, last)) if pieces.len() + last.len() <= largest => {
            let text = [&std::mem::take(pieces), last].concat();
            serde_json::from_slice(&text)
                .map(|message| Some(Message::Json(message)))
                .map_err(|_| Fault::Unfit)
        }
        Some((&BYTES, bytes)) if pieces.is_empty() => Ok(Some(Message::Bytes(bytes.to_vec()))),
        _ => Err(Fault::Unfit),
    }
}
