//! Moves a tunnel's bytes through buffers, where there is no `splice`.

use std::io;

use tokio::net::TcpStream;

const BUFFER: usize = 32 << 10;

/// Has no pipes, and stands where they would.
#[derive(Default)]
pub struct Pipes;

impl Pipes {
    /// Carries both directions until each has ended, or either fails.
    pub async fn tunnel(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        tokio::io::copy_bidirectional_with_sizes(client, server, BUFFER, BUFFER).await.map(drop)
    }
}
