//! The end-to-end encrypted channel between a client, such as a browser, and the daemon.
//!
//! A channel has two layers:
//!
//! - A [`Transport`] delivers frames in order, over a WebSocket or a WebRTC data channel. The portal, the roost and the
//!   uplink work at this layer, so they see only ciphertext.
//! - The two ends authenticate their [`StaticKey`]s in a Noise [`Handshake`]. They then use an [`Encryptor`] and a
//!   [`Decryptor`] to turn messages into frames and back.

mod call;
mod cipher;
mod error;
mod fingerprint;
mod forward;
mod handshake;
mod static_key;
mod transport;
mod websocket;

pub use self::call::{MAX_CALL_LEN, PING};
pub use self::cipher::{Decryptor, Encryptor, MAX_FRAME_LEN, Message, parse_plaintext};
pub use self::error::ChannelError;
pub use self::fingerprint::{InvalidFingerprint, fingerprint, parse_fingerprint};
pub use self::forward::ForwardOutcome;
pub use self::handshake::Handshake;
pub use self::static_key::StaticKey;
pub use self::transport::{Frame, FrameReceiver, FrameSender, Transport, TransportError};
pub use self::websocket::{READ_BUFFER_SIZE, TEXT_MESSAGE_REASON};
