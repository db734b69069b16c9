//! The reasons for which the roost closes a channel or an uplink's connection.

use airlock_control::remote_channel::RELAY_DENIED;
use airlock_remote::channel::{InvalidFingerprint, TransportError};
use governor::InsufficientCapacity;

use crate::limits::TooManyChannels;
use crate::mcp::WingChannelError;
use crate::server::db::DbError;
use crate::server::http_error::HttpError;
use crate::server::state::WingUnavailable;
use crate::wire::PROTOCOL_VERSION;

/// The message is sent to the peer as the WebSocket's close reason, which is cut off after 123 bytes.
#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    // Any connection.
    #[error("{0}")]
    Connection(TransportError),
    #[error(transparent)]
    Http(#[from] HttpError),

    // A user's channel.
    #[error("{RELAY_DENIED}")]
    RelayDenied,
    #[error(transparent)]
    TooManyChannels(#[from] TooManyChannels),
    #[error(transparent)]
    WingUnavailable(#[from] WingUnavailable),
    #[error("your role on this wing has changed; connect again")]
    RoleChanged,
    #[error("signalling has taken too long")]
    SignalTimeout,
    #[error("the other end has stopped responding")]
    PeerTimeout,
    #[error("the other end has disconnected")]
    PeerDisconnected,
    #[error("the channel has exceeded the size limit for its purpose")]
    SizeLimit,
    #[error(transparent)]
    FrameExceedsRateLimit(#[from] InsufficientCapacity),

    // The roost's own channel, for MCP over HTTP.
    #[error("the wing's key is not the one that it announced")]
    WrongWingKey,
    #[error(transparent)]
    WingChannel(#[from] WingChannelError),

    // An uplink's connection.
    #[error("the wing has not sent its hello in time")]
    HelloTimeout,
    #[error("this roost speaks protocol {PROTOCOL_VERSION}, and the wing {0}; upgrade the older one")]
    WrongProtocol(u32),
    #[error("{0}")]
    InvalidFingerprint(InvalidFingerprint),
    #[error("another machine has connected with this wing's token")]
    Replaced,
    #[error("the wing has stopped responding")]
    UplinkTimeout,
    #[error("unexpected message from the wing")]
    UnexpectedMessage,
}

impl From<DbError> for RelayError {
    fn from(error: DbError) -> Self {
        Self::Http(error.into())
    }
}
