//! Outbound connections: direct to the server, or through an upstream proxy.

mod connect;
mod network;
mod stream;
mod upstream_proxy;
mod upstream_tunnel;

pub use self::connect::Egress;
pub use self::network::{NetworkIo, SystemNetwork, dial_any};
pub use self::stream::{OutboundStream, set_tcp_options};
pub use self::upstream_proxy::{InvalidProxyUrl, UpstreamProxy};
pub use self::upstream_tunnel::{UpstreamError, open_tunnel};
