//! A direct connection between a client and a wing, over a WebRTC data channel.
//!
//! The two ends exchange their offer and answer inside the encrypted channel, after the client has checked the wing's
//! pinned key. So the roost, which relays that exchange, can neither read nor change it.

mod crypto;
mod driver;
mod peer;
mod sockets;
mod stun;

pub use self::peer::{Peer, PeerRole, SetupError};
