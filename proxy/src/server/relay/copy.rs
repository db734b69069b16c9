//! Relays through buffers in user space, on systems without `splice`.

use std::io;

use tokio::net::TcpStream;

const BUFFER_SIZE: usize = 32 << 10;

/// Relays the tunnels of one proxy. Unlike the Linux version, it has no state.
#[derive(Default)]
pub struct Relay {}

impl Relay {
    /// Relays both directions until both have ended or either fails.
    pub async fn run(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        tokio::io::copy_bidirectional_with_sizes(client, server, BUFFER_SIZE, BUFFER_SIZE).await.map(drop)
    }
}
