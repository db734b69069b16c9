//! The JSON messages between a roost and its wings and clients. Unknown fields are ignored.
//!
//! The two ends may run different releases of Airlock, so the serialized names must not change.

use airlock_control::remote_channel::Purpose;
use airlock_control::uplink::{HostedRelay, RoleClaim};
use serde::{Deserialize, Serialize};

/// Increment this for any change that an older wing would misread.
pub const PROTOCOL_VERSION: u32 = 1;
/// Either end closes a connection on which it has received nothing for this many heartbeat intervals.
pub const MAX_MISSED_HEARTBEATS: u32 = 3;

/// The first message of a wing's uplink. Afterwards the uplink sends only one reply to each
/// [`UplinkMessage::Heartbeat`].
#[derive(Serialize, Deserialize)]
pub struct UplinkHello {
    pub protocol: u32,
    /// The fingerprint of the machine's key.
    pub key: String,
    pub hosted_relay: HostedRelay,
}

/// The roost's response to [`UplinkHello`].
#[derive(Serialize, Deserialize)]
pub struct UplinkWelcome {
    /// The user who owns the wing's token. The built-in wing of a shared roost has no owner.
    pub user: Option<String>,
    /// The name of the wing that the token was issued for.
    pub name: String,
    pub heartbeat_seconds: u64,
    /// STUN servers, each as `HOST:PORT`.
    pub stun: Vec<String>,
}

/// What the roost sends to an uplink after [`UplinkWelcome`].
#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum UplinkMessage {
    #[serde(rename = "beat")]
    Heartbeat,
    /// Asks the uplink to open another WebSocket to the roost, for one channel.
    #[serde(rename = "open")]
    OpenChannel(IncomingChannel),
    /// Notifies the wing that the roost rejected a user's channel because of the wing's `hosted_relay: deny`.
    #[serde(rename = "kept_out")]
    RelayDenied { user: String, purpose: Purpose },
}

/// A user's request for a channel to a wing.
#[derive(Serialize, Deserialize)]
pub struct IncomingChannel {
    /// A random value by which the roost matches the uplink's new WebSocket to this request.
    pub ticket: String,
    pub user: String,
    /// The user's role on the wing, according to the roost.
    pub claim: RoleClaim,
    /// The origin at which the user reached the roost.
    pub origin: String,
    pub purpose: Purpose,
}

/// A wing's entry in one user's view of the directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct WingInfo {
    pub name: String,
    pub online: bool,
    pub owner: Option<String>,
    pub org: Option<String>,
    pub role: RoleClaim,
    pub hosted_relay: HostedRelay,
    /// The fingerprint of the wing's key, according to the roost. Clients trust only the fingerprint that they pinned.
    pub key: String,
}

/// The response to `GET /api/wings`.
#[derive(Serialize, Deserialize)]
pub struct WingList {
    pub user: String,
    pub wings: Vec<WingInfo>,
    /// STUN servers, each as `HOST:PORT`.
    pub stun: Vec<String>,
}

/// The body of `POST /api/wings`.
#[derive(Serialize, Deserialize)]
pub struct EnrollRequest {
    pub name: String,
    pub org: Option<String>,
    /// The fingerprint of the machine's key.
    pub key: String,
}

/// A new token for a wing or a device, and the user who owns the token.
#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub user: String,
    pub token: String,
}

/// The response to `POST /auth/device`.
#[derive(Serialize, Deserialize)]
pub struct DeviceCodes {
    /// The secret with which the device polls for its token.
    pub device_code: String,
    /// The code that the user types into a browser.
    pub user_code: String,
}

/// One item of the response to `GET /api/tokens`.
#[derive(Serialize, Deserialize)]
pub struct TokenInfo {
    pub id: String,
    pub kind: String,
    pub label: String,
    pub created: String,
    pub expires: Option<String>,
    /// Whether the request for the list was made with this token.
    pub current: bool,
}

/// One item of the response to `GET /api/orgs`.
#[derive(Serialize, Deserialize)]
pub struct OrgInfo {
    pub name: String,
    pub owners: Vec<String>,
    pub members: Vec<String>,
    pub invited: Vec<String>,
}

/// The named wing does not exist, or the user may not use it. The message does not reveal which.
#[derive(Debug, thiserror::Error)]
#[error("you have no access to a wing called {0}; `airlock wing list` shows your wings")]
pub struct NoSuchWing(pub String);
