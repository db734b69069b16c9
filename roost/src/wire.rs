//! What a roost says to its wings and clients, and they to it. All of it is JSON, and unknown fields are ignored.

use airlock_control::purpose::Purpose;
use airlock_control::uplink::{Claim, HostedRelay};
use serde::{Deserialize, Serialize};

/// A change that an older wing would misread raises this.
pub const PROTOCOL: u32 = 1;
/// After so many heartbeats of silence, either end hangs up.
pub const MISSED_BEATS: u32 = 3;

/// A wing's first words. From then on it only answers each [`Order::Beat`].
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// The fingerprint of the machine's key.
    pub key: String,
    pub hosted_relay: HostedRelay,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Whom and what the wing's token stands for.
    pub user: Option<String>,
    pub name: String,
    pub heartbeat_seconds: u64,
    pub stun: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Order {
    Beat,
    /// Dial back, and carry a channel.
    Open(Opening),
    /// The roost has held a user to the wing's `hosted_relay`.
    KeptOut {
        user: String,
        purpose: Purpose,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub ticket: String,
    pub user: String,
    pub claim: Claim,
    pub origin: String,
    pub purpose: Purpose,
}

/// A wing, as one person sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    pub online: bool,
    pub owner: Option<String>,
    pub org: Option<String>,
    pub role: Claim,
    pub hosted_relay: HostedRelay,
    /// What the roost says that its key's fingerprint is. No client trusts that.
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Directory {
    pub user: String,
    pub wings: Vec<Listing>,
    pub stun: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    pub name: String,
    pub org: Option<String>,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Issued {
    pub user: String,
    pub token: String,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceCodes {
    pub device_code: String,
    pub user_code: String,
}

#[derive(Serialize, Deserialize)]
pub struct TokenRow {
    pub id: String,
    pub kind: String,
    pub label: String,
    pub created: String,
    pub expires: Option<String>,
    pub current: bool,
}

#[derive(Serialize, Deserialize)]
pub struct OrgRow {
    pub name: String,
    pub owners: Vec<String>,
    pub members: Vec<String>,
    pub invited: Vec<String>,
}

/// The same for a wing that exists, and is not for this person.
pub fn no_such_wing(name: &str) -> String {
    format!("you may use no wing called {name}; `airlock wing list` shows those that you may")
}
