//! Outbound HTTP requests and WebSockets: from a client or an uplink to a roost, and from a roost to a sign-in
//! provider.

pub mod http;
mod roost_client;
pub mod safe_url;

pub use self::roost_client::{RequestError, RoostClient};
