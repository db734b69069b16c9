//! The type of an outbound connection, and the socket options of every TCP connection that the proxy relays.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

/// An outbound connection. The TLS variant is used only for an `https://` upstream proxy.
pub type OutboundStream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Turns on `TCP_NODELAY` and keepalive probes, for a stream that needs low latency and may be idle for a long time.
pub fn set_tcp_options(socket: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    // Only a probe can distinguish a peer that is gone from a peer that has stopped sending.
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_INTERVAL)?;
    Ok(())
}
