//! Moves the bytes of a tunnel between two TCP sockets.

#[cfg(not(target_os = "linux"))]
mod copy;
#[cfg(target_os = "linux")]
mod splice;

#[cfg(not(target_os = "linux"))]
pub use self::copy::Relay;
#[cfg(target_os = "linux")]
pub use self::splice::Relay;
