//! The Noise XX handshake that opens a channel.
//!
//! The handshake has three messages: client to daemon, daemon to client, and client to daemon. The client learns the
//! daemon's key from the second message, so it can verify that key before it reveals its own key in the third.

use snow::HandshakeState;

use super::cipher::{self, Decryptor, Encryptor, TAG_LEN};
use super::error::ChannelError;
use super::fingerprint::fingerprint;
use super::static_key::StaticKey;

const NOISE_PROTOCOL: &str = "Noise_XX_25519_AESGCM_SHA256";

/// The size of the largest handshake message, which has two keys and two tags.
const MAX_MESSAGE_LEN: usize = 96;

/// One end's state during the handshake. The handshake fails unless both ends have the same prologue.
pub struct Handshake(HandshakeState);

impl Handshake {
    /// Starts the client's side, which writes the first message.
    pub fn initiator(key: &StaticKey, prologue: &str) -> Result<Self, ChannelError> {
        let state = builder(key, prologue).and_then(snow::Builder::build_initiator);
        state.map(Self).map_err(|_| ChannelError::Handshake)
    }

    /// Starts the daemon's side, which reads the first message.
    pub fn responder(key: &StaticKey, prologue: &str) -> Result<Self, ChannelError> {
        let state = builder(key, prologue).and_then(snow::Builder::build_responder);
        state.map(Self).map_err(|_| ChannelError::Handshake)
    }

    /// Returns the next handshake message to send.
    pub fn write_message(&mut self) -> Result<Vec<u8>, ChannelError> {
        let mut frame = [0; MAX_MESSAGE_LEN + TAG_LEN];
        let len = self.0.write_message(&[], &mut frame).map_err(|_| ChannelError::Handshake)?;
        Ok(frame[..len].to_vec())
    }

    /// Processes a handshake message from the other end. A message that has a payload is rejected.
    pub fn read_message(&mut self, frame: &[u8]) -> Result<(), ChannelError> {
        // The payload buffer is empty, so snow fails on any payload.
        self.0.read_message(frame, &mut []).map_err(|_| ChannelError::Handshake)?;
        Ok(())
    }

    /// Returns the fingerprint of the static key that the other end has proved it holds.
    pub fn peer_fingerprint(&self) -> Result<String, ChannelError> {
        self.0.get_remote_static().map(fingerprint).ok_or(ChannelError::Handshake)
    }

    /// Ends a completed handshake, and returns the cipher for each direction.
    pub fn finish(self) -> Result<(Encryptor, Decryptor), ChannelError> {
        let state = self.0.into_stateless_transport_mode().map_err(|_| ChannelError::Handshake)?;
        Ok(cipher::split(state))
    }
}

fn builder<'a>(key: &'a StaticKey, prologue: &'a str) -> Result<snow::Builder<'a>, snow::Error> {
    snow::Builder::new(NOISE_PROTOCOL.parse()?).local_private_key(&key.private)?.prologue(prologue.as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::channel::cipher::{MAX_FRAME_LEN, Message};

    /// Runs a handshake, and returns the client's encryptor and the daemon's decryptor.
    fn connect(client_prologue: &str, daemon_prologue: &str) -> Result<(Encryptor, Decryptor), ChannelError> {
        let client_key = StaticKey::generate().unwrap();
        let daemon_key = StaticKey::generate().unwrap();
        let mut client = Handshake::initiator(&client_key, client_prologue)?;
        let mut daemon = Handshake::responder(&daemon_key, daemon_prologue)?;
        daemon.read_message(&client.write_message()?)?;
        client.read_message(&daemon.write_message()?)?;
        daemon.read_message(&client.write_message()?)?;
        assert_eq!(client.peer_fingerprint()?, daemon_key.fingerprint);
        assert_eq!(daemon.peer_fingerprint()?, client_key.fingerprint);
        Ok((client.finish()?.0, daemon.finish()?.1))
    }

    #[test]
    fn the_handshake_fails_if_the_prologues_differ() {
        assert!(matches!(connect("control", "terminal"), Err(ChannelError::Handshake)));
    }

    #[test]
    fn a_long_message_is_split_into_frames_and_reassembled() {
        let (mut encryptor, mut decryptor) = connect("control", "control").unwrap();
        decryptor.max_message_len = 2 * MAX_FRAME_LEN;
        let message = json!("x".repeat(MAX_FRAME_LEN));
        let frames = encryptor.encrypt_json(&message).unwrap();
        assert_eq!(frames.len(), 2);
        assert_eq!(frames[0].len(), MAX_FRAME_LEN);
        assert!(matches!(decryptor.decrypt::<Value>(&frames[0]), Ok(None)));
        let received = decryptor.decrypt::<Value>(&frames[1]);
        assert!(matches!(received, Ok(Some(Message::Json(value))) if value == message));
    }

    #[test]
    fn a_message_over_the_size_limit_is_rejected() {
        let (mut encryptor, mut decryptor) = connect("control", "control").unwrap();
        let frames = encryptor.encrypt_json(&json!("x".repeat(MAX_FRAME_LEN))).unwrap();
        assert!(matches!(decryptor.decrypt::<Value>(&frames[0]), Err(ChannelError::UnexpectedMessage)));
    }

    #[test]
    fn a_replayed_frame_fails_to_decrypt() {
        let (mut encryptor, mut decryptor) = connect("control", "control").unwrap();
        let frames = encryptor.encrypt_bytes(b"ls").unwrap();
        assert!(matches!(decryptor.decrypt::<Value>(&frames[0]), Ok(Some(Message::Bytes(_)))));
        assert!(matches!(decryptor.decrypt::<Value>(&frames[0]), Err(ChannelError::ForgedFrame)));
    }
}
