//! Encrypts and decrypts a channel's frames after the handshake.
//!
//! Each frame is one Noise message. The first byte of its plaintext gives the kind of content. The nonce is a count of
//! the frames and is never sent, so decryption fails after a frame is replayed, dropped, reordered or altered. That
//! failure ends the channel.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use snow::StatelessTransportState;

use super::error::ChannelError;

/// The maximum size of a frame, which is the maximum size of a Noise message.
pub const MAX_FRAME_LEN: usize = 65_535;

/// The size of AES-GCM's authentication tag.
pub const TAG_LEN: usize = 16;

/// The content that fits in one frame, beside the tag and the kind byte.
const MAX_CHUNK_LEN: usize = MAX_FRAME_LEN - TAG_LEN - 1;

/// A whole JSON message, or the last chunk of one.
const KIND_JSON_FINAL: u8 = 0;
/// A chunk of a JSON message that continues in the next frame.
const KIND_JSON_PARTIAL: u8 = 1;
/// A terminal's input or output.
const KIND_BYTES: u8 = 2;

/// A decrypted message.
pub enum Message<T> {
    /// A JSON message, deserialized.
    Json(T),
    /// A terminal's input or output.
    Bytes(Vec<u8>),
}

/// Splits the state of a completed handshake by direction, so that sending and receiving can run concurrently.
pub fn split(state: StatelessTransportState) -> (Encryptor, Decryptor) {
    let cipher = Arc::new(state);
    let encryptor = Encryptor { cipher: cipher.clone(), nonce: 0 };
    let decryptor = Decryptor { cipher, nonce: 0, partial_json: Vec::new(), max_message_len: MAX_CHUNK_LEN };
    (encryptor, decryptor)
}

/// Encrypts outgoing messages. The caller must send every frame that it gets, in order.
pub struct Encryptor {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Encryptor {
    /// Encrypts a JSON message as one or more frames.
    pub fn encrypt_json(&mut self, message: &Value) -> Result<Vec<Vec<u8>>, ChannelError> {
        let json = message.to_string();
        let mut chunks = json.as_bytes().chunks(MAX_CHUNK_LEN).peekable();
        let mut frames = Vec::new();
        while let Some(chunk) = chunks.next() {
            let kind = if chunks.peek().is_some() { KIND_JSON_PARTIAL } else { KIND_JSON_FINAL };
            frames.push(self.encrypt_frame(kind, chunk)?);
        }
        Ok(frames)
    }

    /// Encrypts a terminal's input or output, in as many frames as are needed.
    pub fn encrypt_bytes(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, ChannelError> {
        bytes.chunks(MAX_CHUNK_LEN).map(|chunk| self.encrypt_frame(KIND_BYTES, chunk)).collect()
    }

    fn encrypt_frame(&mut self, kind: u8, chunk: &[u8]) -> Result<Vec<u8>, ChannelError> {
        let plaintext = [&[kind], chunk].concat();
        let mut frame = vec![0; plaintext.len() + TAG_LEN];
        let nonce = self.nonce;
        self.nonce += 1;
        self.cipher
            .write_message(nonce, &plaintext, &mut frame)
            .map_err(|error| ChannelError::Io(io::Error::other(error)))?;
        Ok(frame)
    }
}

/// Decrypts incoming frames, and reassembles JSON messages from their chunks.
pub struct Decryptor {
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    partial_json: Vec<u8>,
    /// The maximum size of a JSON message. It is initially the size that fits in one frame.
    pub max_message_len: usize,
}

impl Decryptor {
    /// Decrypts the next frame. Returns `None` if the message continues in the following frame.
    pub fn decrypt<T: DeserializeOwned>(&mut self, frame: &[u8]) -> Result<Option<Message<T>>, ChannelError> {
        let mut plaintext = vec![0; frame.len()];
        let len = self
            .cipher
            .read_message(self.nonce, frame, &mut plaintext)
            .map_err(|_| ChannelError::ForgedFrame)?;
        self.nonce += 1;
        parse_plaintext(&plaintext[..len], &mut self.partial_json, self.max_message_len)
    }
}

/// Parses one decrypted frame. `partial_json` accumulates the chunks of an unfinished JSON message.
///
/// This function is public so that it can be fuzzed without a handshake.
pub fn parse_plaintext<T: DeserializeOwned>(
    plaintext: &[u8],
    partial_json: &mut Vec<u8>,
    max_message_len: usize,
) -> Result<Option<Message<T>>, ChannelError> {
    let Some((&kind, chunk)) = plaintext.split_first() else { return Err(ChannelError::UnexpectedMessage) };
    let total_len = partial_json.len() + chunk.len();
    match kind {
        KIND_JSON_PARTIAL if !chunk.is_empty() && total_len < max_message_len => {
            partial_json.extend(chunk);
            Ok(None)
        }
        KIND_JSON_FINAL if total_len <= max_message_len => {
            let mut json = std::mem::take(partial_json);
            json.extend(chunk);
            let message = serde_json::from_slice(&json).map_err(|_| ChannelError::UnexpectedMessage)?;
            Ok(Some(Message::Json(message)))
        }
        KIND_BYTES if partial_json.is_empty() => Ok(Some(Message::Bytes(chunk.to_vec()))),
        _ => Err(ChannelError::UnexpectedMessage),
    }
}
