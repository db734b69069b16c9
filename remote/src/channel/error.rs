//! The errors that end an encrypted channel.

use std::io;

/// Why an encrypted channel ended.
#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    /// Sending or receiving a frame failed.
    #[error(transparent)]
    Io(io::Error),
    /// The Noise handshake failed or timed out.
    #[error("the channel's handshake failed")]
    Handshake,
    /// A frame failed to decrypt: it was forged, altered, replayed or reordered.
    #[error("a frame failed to decrypt")]
    ForgedFrame,
    /// A frame decrypted, but its content is not a valid message for the channel's purpose.
    #[error("unexpected message on the channel")]
    UnexpectedMessage,
}
