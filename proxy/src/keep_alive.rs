//! The options of every TCP connection that the proxy carries.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;

const PROBE_EVERY: Duration = Duration::from_secs(30);

/// Sets a socket up for a stream that must not lag, and may be idle for long.
pub fn keep_alive(stream: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(stream, true)?;
    // Only a probe tells a peer that has gone from one that has merely stopped sending.
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_EVERY)?;
    Ok(sockopt::set_tcp_keepintvl(stream, PROBE_EVERY)?)
}
