//! The front ends. Each adds a `serve` method to [`Proxy`](super::Proxy) for one kind of socket or protocol.

#[cfg(target_os = "linux")]
mod closed_ports;
#[cfg(target_os = "linux")]
mod containers;
#[cfg(target_os = "linux")]
mod direct;
mod dns;
mod http;
mod local_port;
mod login_callback;
mod proxy_port;
mod published;
mod socks;

#[cfg(target_os = "linux")]
pub use self::containers::ContainerSockets;
#[cfg(target_os = "linux")]
pub use self::direct::SynListener;
pub use self::login_callback::LoginCallback;
pub use self::socks::negotiate_socks;
